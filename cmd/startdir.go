package cmd

// An agent's workspace and policy are found anew for each command, from the folder that
// it began in. If that is a subfolder, its commands can write on the way of the search.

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

// protectStartDir keeps a new repository from ending the search below the policy.
func (p *project) protectStartDir(dir string) {
	dir, _ = filepath.EvalSymlinks(dir) // the search did this just now
	at, err := filepath.Rel(p.workspace, dir)
	for ; p.discovered && err == nil && at != "."; at = filepath.Dir(at) {
		// As a glob, it gets no warning for naming nothing yet.
		p.policy.Filesystem.Protect = append(p.policy.Filesystem.Protect, "/"+policy.EscapeGlob(at)+"/.gi[t]")
	}
}
