package sandbox

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/jail/host"
	"box/sandbox/internal/monitor/limits"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/verdict"
)

// Health is the result of one check.
type Health string

// The values of Health. With any Failed check, box will not run commands.
// Absent is for an optional feature, such as gVisor, that this host lacks.
const (
	Good     Health = "ok"
	Degraded Health = "degraded"
	Failed   Health = "failed"
	Absent   Health = "absent"
)

// Check is one thing that a host can or cannot enforce.
type Check struct {
	Name   string `json:"name"`
	Status Health `json:"status"`
	Detail string `json:"detail"`
	// Fix says how to close the gap, if there is one.
	Fix string `json:"fix"`
}

const cgroupFix = "use a host with cgroup v2 and a systemd login session (over sudo or cron: loginctl enable-linger; " +
	"for cpus: Delegate=cpu memory pids in user@.service), or run box alone in a delegated cgroup"

// Doctor finds what this host can enforce, by running a real jail.
func Doctor(ctx context.Context) []Check {
	workspace, err := os.MkdirTemp("", "box-doctor-")
	if err != nil {
		return []Check{{"jail", Failed, err.Error(), "point TMPDIR at a writable folder"}}
	}
	defer os.RemoveAll(workspace)
	p := policy.Default()
	p.Limits.CPUs, p.Syscalls.Deny = 1, []string{"sync"}
	probe, err := runProbe(ctx, p, workspace, ": >probe; sync; cat /proc/self/status /proc/net/dev")
	if err != nil || probe.receipt.ExitCode != 0 {
		return []Check{failedJail(probe.receipt, err)}
	}
	return slices.Concat(probe.checkIsolation(workspace), probe.checkLimits(), checkOptional(ctx, workspace))
}

func runProbe(ctx context.Context, p *policy.Policy, workspace, script string) (*run, error) {
	p.Filesystem.Changes = policy.Discard
	return runInternal(ctx, p, Command{Args: []string{"/bin/sh", "-c", script}, Dir: workspace, Capture: true})
}

func failedJail(r *receipt.Receipt, err error) Check {
	if refused, ok := errors.AsType[verdict.HostRefusal](err); ok {
		return Check{"jail", Failed, refused.Cause, refused.Fix}
	}
	// Box's messages end in their fix, where there is one.
	cause, fix, _ := strings.Cut(r.Message, "; ")
	return Check{"jail", Failed, cause, fix}
}

// absent is for an optional feature whose probe failed.
func absent(name string, r *receipt.Receipt, err error) Check {
	check := failedJail(r, err)
	check.Name, check.Status = name, Absent
	return check
}

func require(name string, holds bool, detail string) Check {
	if !holds {
		return Check{name, Failed, "not seen in a test jail: " + detail, "do not rely on box here, and report this as a bug"}
	}
	return Check{Name: name, Status: Good, Detail: detail}
}

func (r *run) checkIsolation(workspace string) []Check {
	seen := *r.receipt.Output.Stdout.Text
	_, interfaces, _ := strings.Cut(seen, "Inter-|")
	_, onHost := os.Lstat(filepath.Join(workspace, "probe"))
	checks := []Check{
		require("jail", strings.Contains(seen, "CapBnd:\t0000000000000000\n") && strings.Contains(seen, "NoNewPrivs:\t1\n"),
			"new namespaces and no capabilities, on Linux "+host.Kernel()),
		require("seccomp", strings.Contains(seen, "Seccomp:\t2\n"), "the system call filter is in force"),
		require("network", strings.Contains(interfaces, "lo:") && !strings.Contains(interfaces, "eth"), "loopback only"),
		require("overlay", r.receipt.Changes.Total == 1 && onHost != nil, "a write is listed and does not reach the host"),
	}
	if !helper.CanLimitFiles() {
		checks = append(checks, Check{"landlock", Absent, "box's worker, which reads the command's files, is not kept from your others", "use Linux 5.19 or later, with landlock in its lsm= list"})
	}
	if r.receipt.DeniedTotal == 0 {
		checks = append(checks, Check{"denials", Degraded, "refused system calls are not listed in receipts", "run box outside the sandbox that holds the seccomp listener"})
	}
	if r.outcome.RunsAsRoot {
		checks = append(checks, Check{
			"root", Degraded, "no ID-mapped mounts here, so each start searches the system for files that only root may read",
			"run box as an ordinary user",
		})
	}
	return checks
}

func (r *run) checkLimits() []Check {
	var checks []Check
	for _, name := range []string{limits.Memory, limits.Pids, limits.CPUs} {
		check := Check{Name: name, Status: Good, Detail: "enforced by " + string(r.receipt.Limits[name].EnforcedBy)}
		if r.receipt.Limits[name].EnforcedBy != receipt.ByCgroup {
			check.Status, check.Detail, check.Fix = Degraded, check.Detail+", and --strict refuses: "+r.outcome.NoCgroup, cgroupFix
		}
		checks = append(checks, check)
	}
	return checks
}

// checkOptional tries an image and the other backends. The image is empty, so "command not found" proves that it became the root.
func checkOptional(ctx context.Context, workspace string) []Check {
	try := func(name, detail string, p *policy.Policy, wantCode int) Check {
		if probe, err := runProbe(ctx, p, workspace, "test -e /proc/sentry-meminfo"); err != nil || probe.receipt.ExitCode != wantCode {
			return absent(name, probe.receipt, err)
		}
		return Check{Name: name, Status: Good, Detail: detail}
	}
	inImage, onGVisor := policy.Default(), policy.Default()
	inImage.Image, onGVisor.Isolation = workspace, policy.GVisor
	// At a fixed path, repeated checks share one cached image. If the folder cannot be made, the probe reports that.
	if cache, err := store.OpenCache(); err == nil {
		inImage.Image = cache + "/empty"
		_ = os.MkdirAll(inImage.Image+"/bin", 0o755)
	}
	withUsers := inImage.Clone()
	withUsers.MultiUser = true
	return []Check{
		try("image", "an image is unpacked and becomes the root", inImage, receipt.ExitNotFound),
		try("users", "an image can have many users, through subordinate ids", withUsers, receipt.ExitNotFound),
		try("gvisor", "a command runs on gVisor's kernel", onGVisor, 0),
		checkMachine(ctx, workspace),
		checkWasm(ctx, workspace),
	}
}

// AppArmorProfile returns a profile that lets this binary, and no other, use
// user namespaces on a host that restricts them, as Ubuntu 24.04 does.
func AppArmorProfile() (string, error) {
	executable, err := os.Executable()
	return host.AppArmorProfile(executable), err
}
