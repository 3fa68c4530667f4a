package plan

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"box/policy"
	"box/sandbox/internal/workspace/git"
)

// Hides reports whether a path, relative to the workspace, is or is inside one
// that filesystem.hide took away.
func (pl *Plan) Hides(at string) bool {
	for ; len(pl.Hidden) > 0 && at != "."; at = path.Dir(at) {
		if _, found := slices.BinarySearch(pl.Hidden, at); found {
			return true
		}
	}
	return false
}

func (pl *planner) direct() bool { return pl.policy.Filesystem.Changes == policy.Direct }

func (pl *planner) findHidden() error {
	hidden, err := pl.matchHidden()
	pl.findUnmatched(hidden)
	for _, spelled := range pl.caller.Sealed {
		if file := Destination(spelled); pl.inWorkspace(file) && exists(file) {
			hidden = append(hidden, pl.relative(file))
		}
	}
	for _, file := range pl.caller.Hidden {
		if pl.inWorkspace(file) {
			hidden = append(hidden, pl.relative(file))
		}
	}
	slices.Sort(hidden)
	for _, at := range hidden {
		if !pl.Hides(at) {
			pl.Hidden = append(pl.Hidden, at)
			pl.pinHidden(at) // guard: the folder of a hidden path
		}
		if pl.direct() { // guard: filesystem.hide in direct mode
			pl.add(Hidden, filepath.Join(pl.Workspace, at), rankOwn)
		}
	}
	return err
}

// pinHidden keeps the folders above a hidden path from being renamed in direct mode, unless its rule would still match afterwards.
func (pl *planner) pinHidden(at string) {
	if !pl.direct() || pl.Rules.Hides("elsewhere/"+path.Base(at)) {
		return
	}
	for dir := path.Dir(at); dir != "."; dir = path.Dir(dir) {
		pl.add(Writable, filepath.Join(pl.Workspace, dir), rankGrant)
	}
}

// matchHidden walks the workspace, which only a policy that hides something pays for.
func (pl *planner) matchHidden() (hidden []string, err error) {
	if len(pl.policy.Filesystem.Hide) == 0 {
		return nil, nil
	}
	walk(pl.Workspace, func(file string, unread error) bool {
		switch at := pl.relative(file); {
		case at == ".":
			err = unread
			return err == nil
		case IsHomeDotEntry(pl.Homes, at) || strings.HasSuffix(file, "/.git/objects"):
		// A folder that box cannot list is hidden too, since the command could chmod it and look in.
		case unread != nil || pl.Rules.Hides(at):
			hidden = append(hidden, at)
			if target := Destination(file); target != file && target != pl.Workspace && pl.inWorkspace(target) && exists(target) {
				hidden = append(hidden, pl.relative(target))
			}
		default:
			return true
		}
		return false
	})
	if err != nil {
		return nil, fmt.Errorf("look for the paths to hide: %w", err)
	}
	return hidden, nil
}

// addInnerMounts gives each filesystem inside the workspace an overlay of its
// own, since one cannot span two.
func (pl *planner) addInnerMounts() error {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(pl.Workspace))
	for _, m := range mounts {
		if m.Mountpoint == pl.Workspace {
			continue
		}
		pl.InnerMounts = append(pl.InnerMounts, m.Mountpoint)
		if !pl.direct() && pl.inWorkspace(m.Mountpoint) && !pl.Hides(pl.relative(m.Mountpoint)) && isDir(m.Mountpoint) {
			pl.addCallers(Workspace, m.Mountpoint)
		}
	}
	return err
}

// addCallers shows files of the caller's that belong with the workspace, though no grant names them.
func (pl *planner) addCallers(kind Kind, path string) {
	pl.wanted = append(pl.wanted, Mount{Kind: kind, Path: path, Callers: true, rank: rankOwn})
}

// addRepository shows the git folder of a linked worktree, a submodule, or the
// repository that the workspace is a part of. The other files stay out of sight.
func (pl *planner) addRepository() {
	project, _ := policy.Discover(pl.Workspace) // a bad policy file is reported elsewhere
	repository := git.Open(project.Repository)
	if repository == nil || len(pl.Homes) > 0 {
		return
	}
	pl.Repository = repository
	isPart := repository.Top != pl.Workspace
	switch {
	case Within(repository.Common, pl.Workspace):
		return
	case !pl.direct():
		pl.addCallers(Workspace, repository.Common)
	case !isPart:
		pl.addCallers(ReadOnly, repository.Common)
	default:
		return // without an overlay for a masked index, git would take the files outside the workspace for deleted
	}
	if isPart {
		pl.Fallbacks["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1" // each overlay is a filesystem
	}
	if link, _ := os.ReadFile(repository.Top + "/.git"); filepath.IsAbs(git.LinkTarget(link)) {
		_, _ = pl.follow(git.LinkTarget(link)) // it resolved just now
	}
	for dir := pl.Workspace; dir != repository.Top; {
		dir = filepath.Dir(dir)
		for _, name := range []string{".git", ".gitignore", ".gitattributes"} {
			if info, err := os.Lstat(dir + "/" + name); err == nil && info.Mode().IsRegular() {
				pl.addCallers(ReadOnly, dir+"/"+name)
			}
		}
	}
}
