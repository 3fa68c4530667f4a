package plan

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
)

// Agent is what a coding agent's box has of the user's set-up; see package sandbox. Named boxes store it, by field name.
type Agent struct {
	Name, Folder          string
	Files                 map[string]string
	LoginFile, LoginText  string
	Shown, Linked, Hidden []string
	Variables             []string
}

// addAgent gives the agent a folder of the box's own, at the place of the host's.
func (pl *planner) addAgent() error {
	a := pl.caller.Agent
	if a == nil {
		return nil
	}
	first := len(pl.wanted)
	folder, err := pl.follow(a.Folder)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case pl.Image != nil:
		return errors.New("an agent's client is one of your own tools, so its box can have no image")
	case len(pl.Homes) > 0 || Within(pl.Workspace, folder) || Within(folder, pl.Workspace) || pl.tooWide(folder): // guard: an agent's folder is no part of the workspace
		return fmt.Errorf("the agent's folder %s must be apart from the workspace %s; name another --workspace, or use `box hook install`", folder, pl.Workspace)
	}
	// It outranks a grant of the same folder, which would let the agent plant settings that the host later runs.
	pl.wanted = append(pl.wanted, Mount{Kind: Private, Path: folder, Files: a.Files, SlotName: "agent", rank: rankProtected}) // guard: an agent's folder is the box's own
	for _, path := range slices.Concat(a.Shown, a.Linked) {
		target, found := pl.followForToolchain(path)
		if !found || pl.inWorkspace(target) || Within(folder, target) {
			continue
		}
		kind := ReadOnly
		if isDir(target) && slices.Contains(a.Shown, path) {
			kind = Cache
		}
		pl.wanted = append(pl.wanted, Mount{Kind: kind, Path: target, Callers: true, rank: rankToolchain})
	}
	// The user may have turned a folder into a link, or the reverse, since the box last started.
	for i := first; i < len(pl.wanted); i++ {
		pl.wanted[i].Replaces = true
	}
	return nil
}

// coverLogin follows arrange. It mounts the login's stand-in read-only, so that the box keeps neither an old one, nor a real login made inside.
func (pl *planner) coverLogin() {
	if a := pl.caller.Agent; a != nil && a.LoginFile != "" {
		file := filepath.Join(Destination(a.Folder), a.LoginFile)
		pl.Mounts = slices.Concat(pl.Mounts, []Mount{{Kind: File, Path: file, Create: true}, {Kind: File, Path: file, Text: a.LoginText}})
	}
}
