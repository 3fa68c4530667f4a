// Package gvisor boots gVisor's kernel inside a jail, with box's PID 1 on it. The
// jail's mounts, cgroup and network stay as they are, and stand behind that kernel.
package gvisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"

	"box/policy"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/plan"
)

// InstallHint says how to get runsc.
const InstallHint = "install it with `sudo apt install runsc`, or as gvisor.dev says"

// Refuse names the first thing in a policy that gVisor cannot enforce on any host.
func Refuse(p *policy.Policy) error {
	const unseen = "box does not see the system calls under gVisor"
	for _, option := range []struct {
		set          bool
		name, reason string
	}{
		{p.Audit, "audit", unseen},
		{len(p.Commands.Deny) > 0, "commands.deny", unseen},
		{len(p.Commands.Ask) > 0, "commands.ask", unseen},
		{p.Limits.Strict && p.Limits.Pids != policy.None, "limits.strict", "no cgroup can count the tasks under gVisor, so limits.pids has to be none"},
	} {
		if option.set {
			return Cannot(option.name, option.reason)
		}
	}
	return nil
}

// Cannot refuses an option.
func Cannot(name, reason string) error {
	return fmt.Errorf("isolation gvisor cannot enforce %s: %s; leave one of the two out", name, reason)
}

// Programs returns the paths of runsc and of box, which the jail must show.
func Programs() ([]string, error) {
	runsc, err := exec.LookPath("runsc")
	if err != nil {
		return nil, errors.New("isolation gvisor needs runsc, which is not on PATH; " + InstallHint) // guard: a missing runsc is refused
	}
	self, err := os.Executable()
	if err == nil {
		_, err = os.Stat(self)
	}
	if err != nil {
		return nil, fmt.Errorf("isolation gvisor needs box's own file: %w", err)
	}
	return []string{plan.Destination(runsc), self}, nil
}

// Boot describes one start.
type Boot struct {
	// Top is where the supervisor sees the jail's outer root.
	Top      string
	Programs []string
	// Terminal is true if runsc's streams are one.
	Terminal bool
	// SharesNetwork has gVisor use the jail's network, where the gateway is, in place of its own.
	SharesNetwork bool
}

// Prepare writes the bundle into PrivateDir, and returns runsc's command line.
func (b Boot) Prepare() ([]string, error) {
	config, err := json.Marshal(b.spec())
	if err == nil {
		err = os.WriteFile(b.Top+pid1.PrivateDir+"/config.json", config, 0o644)
	}
	network := "none"
	if b.SharesNetwork {
		network = "host"
	}
	return []string{
		b.Programs[0], "--root=" + pid1.PrivateDir + "/state", "--rootless", "--ignore-cgroups", "--network=" + network,
		// Writes must reach the jail's own overlays, and PID 1 the supervisor's socket.
		"--overlay2=none", "--host-uds=open",
		"run", "--bundle=" + pid1.PrivateDir, "box",
	}, err
}

func (b Boot) spec() specs.Spec {
	// PID 1 needs these to make devices, to take the resolver's port, to confine and shield itself, to map uid 0, and to drop them all.
	forLaunch := []string{"CAP_MKNOD", "CAP_NET_BIND_SERVICE", "CAP_SYS_CHROOT", "CAP_SETUID", "CAP_SETFCAP", "CAP_SETPCAP"}
	bind := func(path string) specs.Mount {
		return specs.Mount{Type: "bind", Source: path, Destination: path, Options: []string{"rbind"}}
	}
	own := func(kind, path string) specs.Mount {
		return specs.Mount{Type: kind, Source: kind, Destination: pid1.InnerRoot + path}
	}
	mounts := []specs.Mount{
		bind(pid1.Line), bind(pid1.InnerRoot),
		own("proc", "/proc"), own("sysfs", "/sys"), own("tmpfs", "/dev"), own("devpts", "/dev/pts"),
	}
	for _, path := range []string{"/dev/shm", plan.OwnFiles} {
		if _, err := os.Stat(filepath.Join(b.Top, pid1.InnerRoot, path)); err == nil {
			mounts = append(mounts, bind(pid1.InnerRoot+path))
		}
	}
	return specs.Spec{
		Version: "1.0.0", Hostname: plan.Hostname, Mounts: mounts, Linux: &specs.Linux{},
		// runsc cannot remount it read-only, since it would drop nosuid. The host's files in it already are.
		Root: &specs.Root{Path: pid1.GuestRoot},
		Process: &specs.Process{
			Args: b.Programs[1:], Env: pid1.GuestEnv, Cwd: "/", Terminal: b.Terminal, NoNewPrivileges: true,
			Capabilities: &specs.LinuxCapabilities{Bounding: forLaunch, Effective: forLaunch, Permitted: forLaunch},
		},
	}
}
