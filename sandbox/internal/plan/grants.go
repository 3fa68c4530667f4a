package plan

import (
	"errors"
	"fmt"
	"io/fs"
)

// expandGrants comes first, so that all the planning has the same matches.
func (pl *planner) expandGrants() (err error) {
	expanded := *pl.policy
	expanded.Filesystem, pl.Warnings, err = expanded.Filesystem.ExpandGrants()
	pl.policy = &expanded
	return err
}

func (pl *planner) addGrants() error {
	// Writes come first, so that they win where a path is in both lists.
	for _, path := range pl.policy.Filesystem.Write {
		if err := pl.addGrant(Writable, path); err != nil {
			return fmt.Errorf("filesystem.write (--write) %s: %w", path, err)
		}
	}
	for _, path := range pl.policy.Filesystem.Read {
		if err := pl.addGrant(ReadOnly, path); err != nil {
			return fmt.Errorf("filesystem.read (--read) %s: %w", path, err)
		}
	}
	return nil
}

func (pl *planner) addGrant(kind Kind, path string) error {
	target, err := pl.follow(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && exists(path):
		pl.Warnings = append(pl.Warnings, path+" is a link to nothing, so it grants nothing")
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("it does not exist; create it, leave it out, or make it an optional grant")
	case err != nil:
		return err
	case target == "/" || IsKernelPath(target):
		return errors.New("the jail has its own /, /proc, /sys and /dev; name the folders that the command needs")
	case kind == Writable && target == pl.Workspace:
		return errors.New("that is the workspace; use --changes direct to write to it")
	}
	if pl.add(kind, target, rankGrant); pl.Grants == nil {
		pl.Grants = map[string]string{}
	}
	pl.Grants[path], pl.Grants[target] = target, target
	return nil
}
