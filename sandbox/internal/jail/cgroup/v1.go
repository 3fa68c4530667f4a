package cgroup

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"

	"box/policy"
)

var usedOnV1 = []string{Memory, Pids, CPUTime, CPU}

// placeV1 makes a folder below the caller's own in each hierarchy, so that the
// caller's limits still hold.
func (g *Group) placeV1(request Request) error {
	wanted := slices.DeleteFunc(slices.Clone(usedOnV1), func(c string) bool { return c == CPU && request.Limits.CPUs == policy.None })
	own, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	if err != nil {
		return err
	}
	mounts, err := cgroups.GetCgroupMounts(false)
	if err != nil {
		return err
	}
	dirs := map[string]string{}
	for _, mount := range mounts {
		for _, controller := range mount.Subsystems {
			below, err := filepath.Rel(mount.Root, own[controller])
			parent := filepath.Join(mount.Mountpoint, below)
			if !slices.Contains(usedOnV1, controller) || err != nil || !filepath.IsLocal(below) || unix.Access(parent, unix.W_OK) != nil { // guard: a sweep reaches each hierarchy
				continue
			}
			// Even a hierarchy that this run does not use must stay writable, to remove what a killed run left there.
			g.mounts = append(g.mounts, mount.Mountpoint)
			if slices.Contains(wanted, controller) {
				dirs[controller] = filepath.Join(parent, request.Name)
			}
		}
	}
	if err := g.make(request, dirs); err != nil {
		return err
	}
	if len(dirs) < len(wanted) {
		return errors.New("this host has cgroup v1, and the caller's cgroups are not writable")
	}
	return nil
}

// make creates the folder of each controller in dirs. It first passes them, and others, to request.Note.
func (g *Group) make(request Request, dirs map[string]string, others ...string) error {
	if len(dirs) == 0 {
		return nil
	}
	if err := request.Note(slices.AppendSeq(others, maps.Values(dirs))); err != nil {
		return err
	}
	for controller, dir := range dirs {
		// Controllers can share a folder.
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		g.dirs[controller] = dir
	}
	return nil
}
