// Package gvisor boots gVisor's kernel inside a jail, with box's PID 1 on it. The
// jail's mounts, cgroup and network stay as they are, as a second wall behind that kernel.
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
	"box/sandbox/internal/backend"
	"box/sandbox/internal/backend/guest"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/jail/seccomp"
	"box/sandbox/internal/plan"
)

// InstallHint says how to get runsc.
const InstallHint = "install it with `sudo apt install runsc`, or as gvisor.dev says"

// Backend is the isolation "gvisor".
type Backend struct{}

// Traits lacks CPUsByPausing because stopping gVisor's processes from outside would break it.
func (Backend) Traits() backend.Traits {
	const unseen = "box does not see the system calls under gVisor"
	return backend.Traits{
		Guest: true, Features: backend.OfLinux | backend.DirectChanges | backend.NamedBoxes,
		Why: map[backend.Feature]string{
			backend.Audit: unseen, backend.CommandRules: unseen,
			backend.MultiUser:    "gVisor's file server has only one user",
			backend.PidsByCgroup: "no cgroup can count the tasks under gVisor, so limits.pids has to be none",
		},
	}
}

// Programs returns the paths of runsc and of box.
func (Backend) Programs() ([]string, error) {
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

// Filters returns one that gVisor applies itself, and one that shows the supervisor gVisor's renames, reservations and connections.
func (Backend) Filters(p *policy.Policy, assisted bool) (command, kernel []byte, err error) {
	if command, err = seccomp.CompileForGuest(p); err == nil {
		kernel, err = seccomp.CompileForKernel(assisted)
	}
	return command, kernel, err
}

// Start writes runsc's bundle into the jail, and runs it.
func (Backend) Start(j backend.Jail) (backend.Kernel, error) {
	config, _ := json.Marshal(spec(j)) // it holds only plain values
	if err := os.WriteFile(j.Top+pid1.PrivateDir+"/config.json", config, 0o644); err != nil {
		return nil, err
	}
	boot := guest.Boot{Name: "gVisor", Warnings: []string{"under gVisor, refused system calls are not listed, nor are the host's sockets that the command missed"}}
	// Writes must reach the jail's own overlays, and the relay must reach the supervisor's socket.
	boot.Args = []string{j.Programs[0], "--root=" + pid1.PrivateDir + "/state", "--rootless", "--ignore-cgroups", "--overlay2=none", "--host-uds=open"}
	network := "none"
	if j.SharesNetwork {
		network = "host"
		boot.Warnings = append(boot.Warnings, "to reach the gateway, gVisor passes TCP and UDP to the host's kernel, in the jail's own network namespace")
	}
	if j.Named {
		// gVisor keeps each cached file open, and an overlay cannot show the host's new version of an open file.
		boot.Args = append(boot.Args, "--dcache=0") // guard: fresh reads in a named box under gVisor
	}
	boot.Args = append(boot.Args, "--network="+network, "run", "--bundle="+pid1.PrivateDir, "box")
	return boot.Start(j)
}

func spec(j backend.Jail) specs.Spec {
	// Box needs these to make devices, to take the resolver's port, to shield itself and to map uid 0.
	forLaunch := []string{"CAP_MKNOD", "CAP_NET_BIND_SERVICE", "CAP_SETUID", "CAP_SETFCAP"}
	bind := func(path string) specs.Mount {
		return specs.Mount{Type: "bind", Source: path, Destination: path, Options: []string{"rbind"}}
	}
	own := func(kind, path string) specs.Mount {
		return specs.Mount{Type: kind, Source: kind, Destination: pid1.InnerRoot + path}
	}
	mounts := []specs.Mount{
		bind(pid1.GuestSocket), bind(pid1.InnerRoot),
		own("proc", "/proc"), own("sysfs", "/sys"), own("tmpfs", "/dev"), own("devpts", "/dev/pts"),
	}
	for _, path := range []string{"/dev/shm", plan.OwnFiles} {
		if _, err := os.Stat(filepath.Join(j.Top, pid1.InnerRoot, path)); err == nil {
			mounts = append(mounts, bind(pid1.InnerRoot+path))
		}
	}
	return specs.Spec{
		Version: "1.0.0", Hostname: plan.Hostname, Mounts: mounts, Linux: &specs.Linux{},
		// runsc cannot remount it read-only, since it would drop nosuid. The host's files in it already are.
		Root: &specs.Root{Path: pid1.GuestRoot},
		Process: &specs.Process{
			Args: j.Programs[1:], Env: pid1.GuestEnv, Cwd: "/", Terminal: j.Console != nil, NoNewPrivileges: true,
			Capabilities: &specs.LinuxCapabilities{Bounding: forLaunch, Effective: forLaunch, Permitted: forLaunch},
		},
	}
}
