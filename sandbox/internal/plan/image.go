package plan

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// loaderPaths hold what the dynamic loader needs to start box.
var loaderPaths = []string{"/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/nix/store", "/gnu/store"}

// OwnWorkspace is a workspace that is not the host's.
type OwnWorkspace struct {
	// Folder has its files. Inside is where the jail shows it, and Dir where the command starts.
	Folder, Inside, Dir string
	// Account, unless it is "", is the name of the jail's user, whose home the workspace is.
	Account string
	// Unmounted leaves it out, so that all that the command writes is in the image's root.
	Unmounted bool
}

func (pl *planner) addOwnWorkspace() error {
	own := pl.caller.Own
	if own.Inside == "/" || IsKernelPath(own.Inside) {
		return fmt.Errorf("%s cannot be the workspace; name a folder of the image, such as /app", own.Inside)
	}
	pl.Workspace, pl.Inside, pl.Dir, pl.IsEmpty = own.Folder, own.Inside, own.Dir, pl.policy.Filesystem.NoWorkspace
	if !own.Unmounted {
		pl.wanted = append(pl.wanted, Mount{Kind: Workspace, Path: own.Inside, Source: own.Folder, SlotName: "own", Callers: true, rank: rankWorkspace})
	}
	return nil
}

// nameAccount leaves the caller's tools where they are, so only the names that programs see change.
func (pl *planner) nameAccount() {
	own := pl.caller.Own
	if own == nil || own.Account == "" {
		return
	}
	pl.User, pl.SpelledHome, pl.caller.User, pl.caller.Group = own.Account, own.Inside, own.Account, own.Account
	pl.wanted = slices.DeleteFunc(pl.wanted, func(m Mount) bool { return m.Path == "/etc/passwd" || m.Path == "/etc/group" })
	pl.addIdentity()
	// The host's would reset PATH in each login shell.
	pl.addFile("/etc/profile", "[ -z \"$BASH\" ] || [ -z \"$PS1\" ] || PS1='\\u@\\h:\\w\\$ '\n")
}

func (pl *planner) addImage() {
	// The host's /lib may be a link, which must not cover the image's own /lib.
	pl.wanted = slices.DeleteFunc(pl.wanted, func(m Mount) bool { return m.Kind == Link && filepath.Dir(m.Path) == "/" && inSystem(m.Path) })
	pl.add(Image, "/", rankSystem)
	if pl.caller.SharesTmp {
		pl.add(Private, "/tmp", rankOwn)
	}
	user := pl.Image.User
	pl.UID, pl.GID, pl.User, pl.SpelledHome = user.UID, user.GID, user.Name, user.Home
	for _, entry := range pl.Image.Env {
		if name, value, ok := strings.Cut(entry, "="); ok && name != "" && !strings.ContainsRune(entry, 0) {
			pl.Fallbacks[name] = value
		}
	}
	if home := pl.Fallbacks["HOME"]; filepath.IsAbs(home) {
		pl.SpelledHome = home
	}
	// With only one user in the jail, apt cannot switch to _apt.
	if !pl.Image.Owners.Many() {
		pl.addOwnFallback("apt.conf", "APT::Sandbox::User \"root\";\n", "APT_CONFIG")
	}
	pl.Warnings = append(pl.Warnings, pl.Image.Warnings...)
}

func (pl *planner) addOwnFallback(name, text, variable string) {
	pl.addFile(OwnFiles+"/"+name, text)
	if _, taken := pl.Fallbacks[variable]; !taken {
		pl.Fallbacks[variable] = OwnFiles + "/" + name
	}
}

// addOuter plans the root in which PID 1 starts. It has the host's libraries, because
// an image's may not fit box, and their code would run before the jail is locked down.
func (pl *planner) addOuter() {
	if pl.Image == nil && len(pl.caller.Programs) == 0 {
		return
	}
	outer := &planner{}
	outer.addReadOnly(loaderPaths)
	outer.addReadOnly(pl.caller.Programs)
	outer.add(Device, "/dev/null", rankOwn)
	outer.arrange(outer.wanted)
	pl.Outer, pl.Programs = outer.Mounts, pl.caller.Programs
}

// LeavesToImage reports whether a path is part of the system that an image replaces.
func (pl *Plan) LeavesToImage(path string) bool { return pl.Image != nil && inSystem(path) }
