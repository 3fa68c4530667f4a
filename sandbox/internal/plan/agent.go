package plan

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Agent is what a coding agent's box has of the user's set-up; see package sandbox. Named boxes store it, by field name.
type Agent struct {
	Name, Folder         string
	Files                map[string]string
	LoginFile, LoginText string
	Shown, Hidden        []string
}

// addAgent gives the agent a folder of the box's own, at the place of the host's.
func (pl *planner) addAgent() error {
	a := pl.caller.Agent
	if a == nil {
		return nil
	}
	folder, err := pl.follow(a.Folder)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case pl.Image != nil:
		return errors.New("an agent's client is one of your own tools, so its box can have no image")
	case len(pl.Homes) > 0 || Within(pl.Workspace, folder) || pl.tooWide(folder):
		return fmt.Errorf("%s cannot be kept apart from the workspace %s or from home; start in a project's folder", folder, pl.Workspace)
	}
	// It outranks a grant of the same folder, which would let the agent plant settings that the host later runs.
	pl.wanted = append(pl.wanted, Mount{Kind: Private, Path: folder, Files: a.Files, rank: rankProtected}) // guard: an agent's folder is the box's own
	for _, path := range a.Shown {
		pl.addAgentsPart(path)
	}
	return nil
}

// addAgentsPart shows a file read-only, or a folder copy-on-write with what its links lead to: people link their skills in from elsewhere.
func (pl *planner) addAgentsPart(path string) {
	target, found := pl.followForToolchain(path)
	if !found || pl.inWorkspace(target) {
		return
	}
	kind := ReadOnly
	if isDir(target) {
		kind = Cache
	}
	pl.wanted = append(pl.wanted, Mount{Kind: kind, Path: target, Callers: true, rank: rankToolchain})
	entries, _ := os.ReadDir(target) // a file has none
	for _, entry := range entries {
		if entry.Type() != fs.ModeSymlink {
			continue
		}
		if linked, found := pl.followForToolchain(filepath.Join(target, entry.Name())); found && !Within(Destination(pl.caller.Agent.Folder), linked) {
			pl.wanted = append(pl.wanted, Mount{Kind: ReadOnly, Path: linked, Callers: true, rank: rankToolchain})
		}
	}
}

// coverLogin follows arrange. It mounts the login's stand-in read-only, so that the box keeps neither an old one, nor a real login made inside.
func (pl *planner) coverLogin() {
	if a := pl.caller.Agent; a != nil && a.LoginFile != "" {
		file := filepath.Join(Destination(a.Folder), a.LoginFile)
		pl.Mounts = slices.Concat(pl.Mounts, []Mount{{Kind: File, Path: file, Create: true}, {Kind: File, Path: file, Text: a.LoginText}})
	}
}
