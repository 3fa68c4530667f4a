package audit

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/monitor/peek"
	"box/sandbox/internal/plan"
)

// optionalSockets are those that the C library tries by itself, for names and for the log, and does without.
var optionalSockets = []string{"/run/nscd", "/run/systemd/userdb", "/run/systemd/resolve", "/run/systemd/journal", "/run/avahi-daemon", "/var/lib/sss", "/run/samba/winbindd", "/run/nslcd"}

// MissesSocket reports whether a process that connects to a path would reach a Unix socket on the host, and does not in its jail.
// It connects to nothing.
func MissesSocket(pl *plan.Plan, pid int, path string) bool {
	if !filepath.IsAbs(path) || plan.IsKernelPath(filepath.Clean(path)) {
		return false
	}
	var host, inJail unix.Stat_t
	if unix.Stat(path, &host) != nil || host.Mode&unix.S_IFMT != unix.S_IFSOCK || unix.Access(path, unix.W_OK) != nil {
		return false
	}
	target := plan.Destination(path)
	if slices.ContainsFunc(optionalSockets, func(dir string) bool { return plan.Within(target, dir) }) {
		return false
	}
	fd, err := peek.Open(pid, path, 0)
	if err != nil {
		return errors.Is(err, unix.ENOENT) && pl.Lacks(filepath.Clean(path))
	}
	defer unix.Close(fd)
	// An overlay shows the host's socket with its times, but leads no connection to it. One that the command made is newer.
	var fs, hostFS unix.Statfs_t
	if unix.Fstatfs(fd, &fs) != nil || unix.Fstat(fd, &inJail) != nil || unix.Statfs(path, &hostFS) != nil {
		return false
	}
	return fs.Type == unix.OVERLAYFS_SUPER_MAGIC && inJail.Ctim == host.Ctim && (hostFS.Type != fs.Type || hostFS.Fsid != fs.Fsid)
}

// SocketHint returns what would grant a socket. In the workspace that takes --write, since --read leaves the overlay in place.
func SocketHint(pl *plan.Plan, path string) string {
	hint := pl.Hint("--read", path)
	if target := plan.Destination(path); strings.HasPrefix(hint, "--read ") && plan.Within(target, pl.Workspace) {
		return "--write " + target
	}
	return hint
}

// NoteSocket records a socket that was missed, as one denial with any look at the same path.
func (a *Auditor) NoteSocket(path string) { a.deny("path", path, SocketHint(a.Plan, path)) }
