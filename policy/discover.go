package policy

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Project is what Discover finds around a folder.
type Project struct {
	// File is the nearest sandbox.toml, or "".
	File string
	// Repository is the top of the enclosing git repository, or "".
	Repository string
}

// Discover looks for a policy from dir, an absolute path, up to the top of the
// repository. It never climbs into home, the root or a shared folder such as
// /tmp, since a stray file there would make all of it the workspace.
func Discover(dir string) (Project, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return Project{}, err
	}
	var project Project
	for {
		file := filepath.Join(dir, FileName)
		if project.File == "" && exists(file) {
			if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
				return Project{}, fmt.Errorf("%s is not a regular file; remove it or name a policy with --policy", file)
			}
			project.File = file
		}
		if exists(filepath.Join(dir, ".git")) {
			project.Repository = dir
			return project, nil
		}
		if isBoundary(filepath.Dir(dir)) || isBoundary(dir) {
			return project, nil
		}
		dir = filepath.Dir(dir)
	}
}

// Workspace is the policy's folder, else the repository's top, else here.
func (p Project) Workspace(here string) string {
	if p.File != "" {
		return filepath.Dir(p.File)
	}
	return cmp.Or(p.Repository, here)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func isBoundary(dir string) bool {
	info, err := os.Stat(dir)
	if err != nil || dir == "/" || info.Mode()&fs.ModeSticky != 0 {
		return true
	}
	home, err := os.Stat(os.Getenv("HOME"))
	return err == nil && os.SameFile(info, home)
}
