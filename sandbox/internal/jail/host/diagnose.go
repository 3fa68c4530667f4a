package host

import (
	"fmt"
	"os"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Facts are the settings that keep a host from making a jail.
type Facts struct {
	Root bool
	// NamespacesOff is the sysctl that forbids user namespaces, or "".
	NamespacesOff      string
	AppArmorRestricted bool
	// Filtered is true under a seccomp filter, such as a container's.
	Filtered bool
	// ProcCovered is true when mounts hide parts of /proc, as in a container.
	ProcCovered bool
}

// Gather reads the facts. It is called only after a failure, so it costs a normal start nothing.
func Gather() Facts {
	facts := Facts{Root: CanMount(), AppArmorRestricted: sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1"}
	if sysctl("user.max_user_namespaces") == "0" {
		facts.NamespacesOff = "user.max_user_namespaces=15000"
	} else if sysctl("kernel.unprivileged_userns_clone") == "0" && !facts.Root {
		facts.NamespacesOff = "kernel.unprivileged_userns_clone=1"
	}
	mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	facts.Filtered = mode == unix.SECCOMP_MODE_FILTER
	covers, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !strings.HasPrefix(m.Mountpoint, "/proc/") || strings.HasPrefix(m.Mountpoint, "/proc/sys/fs/binfmt_misc"), false
	})
	facts.ProcCovered = len(covers) > 0
	return facts
}

func sysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	return strings.TrimSpace(string(value))
}

// Diagnosis is why a host made no jail, and what to do about it.
type Diagnosis struct{ Cause, Fix string }

const containerOptions = "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"

// Diagnose explains a failure to build the jail, and reports false if the host's settings
// are not the cause. It matches text, because libcontainer's errors cross processes as text.
func (f Facts) Diagnose(failure string) (Diagnosis, bool) {
	says := func(errno unix.Errno) bool { return strings.Contains(strings.ToLower(failure), errno.Error()) }
	denied := says(unix.EPERM) || says(unix.EACCES)
	switch {
	case !strings.Contains(failure, "namespace") && !strings.Contains(failure, "start the jail"):
		return Diagnosis{}, false // such as a file that the user may not read
	case f.NamespacesOff != "" && (denied || says(unix.ENOSPC)):
		return Diagnosis{"this host has user namespaces turned off", "turn them on with `sudo sysctl -w " + f.NamespacesOff + "`"}, true
	case !denied:
		return Diagnosis{}, false
	case f.ProcCovered && strings.Contains(failure, `"proc"`):
		return Diagnosis{
			"parts of /proc are covered, as in a container, so the kernel refuses the jail a /proc of its own",
			"start the container with --security-opt systempaths=unconfined (Podman: --security-opt unmask=ALL; Kubernetes: procMount: Unmasked)",
		}, true
	case f.Filtered:
		return Diagnosis{
			"a seccomp filter around box, such as a container's or another sandbox's, forbids new namespaces or mounts",
			"run box outside it, or start the container with " + containerOptions,
		}, true
	case f.AppArmorRestricted && !f.Root:
		return Diagnosis{
			"AppArmor lets only programs with a profile use user namespaces (kernel.apparmor_restrict_unprivileged_userns)",
			"give this one binary a profile with `box doctor --apparmor-profile | sudo tee /etc/apparmor.d/box && sudo apparmor_parser -r /etc/apparmor.d/box`",
		}, true
	case f.ProcCovered:
		return Diagnosis{"this container forbids new namespaces or mounts", "start it with " + containerOptions}, true
	}
	return Diagnosis{}, false
}

// AppArmorProfile lets the binary at one path, and no other, use user namespaces.
func AppArmorProfile(executable string) string {
	var literal strings.Builder
	for _, b := range []byte(executable) {
		// AppArmor reads a path as a pattern, even in quotes.
		if b < ' ' || strings.IndexByte(`\"*?[]{}^@`, b) >= 0 {
			fmt.Fprintf(&literal, `\%03o`, b)
		} else {
			literal.WriteByte(b)
		}
	}
	return fmt.Sprintf("abi <abi/4.0>,\n\nprofile box \"%s\" flags=(unconfined) {\n  userns,\n}\n", literal.String())
}
