package plan

import (
	"fmt"
	"slices"
	"strings"
)

// Hostname is the jail's name for itself.
const Hostname = "box"

// systemPaths hold the system's programs and libraries and what they read.
var systemPaths = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc",
	"/nix/store", "/gnu/store",
	// Programs and data that packages keep outside /usr.
	"/opt/google/chrome", "/var/lib/alternatives", "/var/lib/gems", "/var/lib/ghc", "/var/lib/texmf", "/var/cache/fontconfig",
}

// hardwarePaths are the parts of /sys by which runtimes size their thread pools and heaps.
var hardwarePaths = []string{"/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm/transparent_hugepage"}

// systemCredentials can hold secrets and are often readable by every user, or
// by a group that the caller is in. addSettings gives back the harmless part of some.
var systemCredentials = []string{
	"/etc/environment", "/etc/gitconfig", "/etc/npmrc", "/etc/pip.conf", "/etc/netrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc",
	"/etc/apt/auth.conf", "/etc/apt/auth.conf.d", "/etc/ssl/private", "/etc/krb5.keytab",
	"/etc/docker", "/etc/kubernetes", "/etc/rancher",
}

var devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}

var deviceLinks = map[string]string{
	"/dev/fd": "/proc/self/fd", "/dev/ptmx": "pts/ptmx",
	"/dev/stdin": "/proc/self/fd/0", "/dev/stdout": "/proc/self/fd/1", "/dev/stderr": "/proc/self/fd/2",
}

func (pl *planner) addReadOnly(paths []string) {
	for _, path := range paths {
		if target, err := pl.follow(path); err == nil {
			pl.add(ReadOnly, target, rankSystem)
		}
	}
}

// addKernelsFiles adds /sys, /dev and the network's files, which every jail has, with or without an image.
func (pl *planner) addKernelsFiles() {
	pl.addReadOnly(hardwarePaths)
	for _, path := range devices {
		pl.add(Device, path, rankOwn)
	}
	for path, text := range deviceLinks {
		pl.wanted = append(pl.wanted, Mount{Kind: Link, Path: path, Text: text, rank: rankOwn})
	}
	pl.add(Memory, "/dev/shm", rankOwn)
	if pl.addFile(Marker, ""); len(pl.caller.Programs) > 0 {
		pl.addFile(GuestMarker, "")
	}
	pl.addFile("/etc/hosts", "127.0.0.1 localhost "+Hostname+"\n::1 localhost ip6-localhost\n")
	pl.addFile("/etc/resolv.conf", "nameserver 127.0.0.1\n")
}

func (pl *planner) addSystem() {
	pl.addReadOnly(systemPaths)
	for _, path := range systemCredentials { // guard: the system's holders of tokens
		pl.hide(path)
	}
	pl.add(Private, "/tmp", rankOwn)
	pl.add(Private, "/var/tmp", rankOwn)
	pl.addIdentity()
}

// hide covers a host path, in case some other mount shows it.
func (pl *planner) hide(path string) {
	if target, _, err := resolve(path); err == nil && !Within(pl.Workspace, target) {
		pl.add(Hidden, target, rankMask)
	}
}

func inSystem(path string) bool {
	return slices.ContainsFunc(systemPaths, func(dir string) bool { return Within(path, dir) })
}

// addIdentity replaces the files that name the host's users. It
// also serves callers whose account lives in a directory service, which the
// jail cannot ask.
func (pl *planner) addIdentity() {
	c := pl.caller
	field := strings.NewReplacer(":", "_", "\n", "_").Replace
	passwd := fmt.Sprintf("%s:x:%d:%d::%s:/bin/sh\n", field(c.User), c.UID, c.GID, field(pl.SpelledHome))
	group := fmt.Sprintf("%s:x:%d:\n", field(c.Group), c.GID)
	if c.UID != 0 {
		passwd += "root:x:0:0::/root:/bin/sh\n"
	}
	if c.GID != 0 {
		group += "root:x:0:\n"
	}
	pl.addFile("/etc/passwd", passwd+"nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin\n")
	pl.addFile("/etc/group", group+"nogroup:x:65534:\n")
}
