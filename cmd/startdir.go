package cmd

// For each of an agent's commands, box searches for the policy upwards from the folder that the agent was started in.
// If that is a subfolder of the workspace, a command could plant a link or a .git on the way up, and so escape the policy.

import (
	"fmt"
	"os"
	"path/filepath"

	"box/policy"
)

// checkStartDir refuses a folder that is reached through a link which a command could have made.
func checkStartDir(dir string) error {
	home, _ := filepath.EvalSymlinks(os.Getenv("HOME"))
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Readlink(dir); err != nil {
			continue
		}
		around, err := policy.Discover(filepath.Dir(dir))
		if err != nil {
			return err
		}
		if top := around.Workspace(""); top != "" && top != home {
			return fmt.Errorf("%s is a link inside the project %s, so a command may have made it; the user has to start the agent in a real folder", dir, top)
		}
	}
	return nil
}

// protectStartDir protects .git in each folder between dir and the policy, since the search stops at a repository's top.
func (p *project) protectStartDir(dir string) {
	dir, _ = filepath.EvalSymlinks(dir) // the search did this just now
	at, err := filepath.Rel(p.workspace, dir)
	for ; p.discovered && err == nil && at != "."; at = filepath.Dir(at) {
		// Written as a glob, the rule gets no warning for matching nothing yet.
		p.policy.Filesystem.Protect = append(p.policy.Filesystem.Protect, "/"+policy.EscapeGlob(at)+"/.gi[t]")
	}
}
