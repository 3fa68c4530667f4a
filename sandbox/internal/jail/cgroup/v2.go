package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fs2"
	"github.com/opencontainers/cgroups/systemd"
	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/scope"
)

// placeV2 tries the places where a cgroup may go, nearest to the caller first.
func (g *Group) placeV2(request Request) error {
	own, err := ownV2()
	if err != nil {
		return err
	}
	hasSystemd := systemd.IsRunningSystemd()
	if g.placeBelow(own, request, hasSystemd) == nil {
		return g.missingControllers()
	}
	if hasSystemd {
		if own, err = enterScope(request); err != nil {
			return err
		}
		// systemd removes the whole scope, with the leaf that this process is in.
		err = errors.Join(g.placeBelow(own, request, false), request.Note(g.folders()))
		g.moveBack = nil
	} else {
		err = g.placeBeside(own, request)
	}
	if err != nil {
		return err
	}
	return g.missingControllers()
}

// enterScope returns the scope's folder. The scope is noted only while systemd is asked, for a sweep
// after a kill. If the note stayed, this process would stop its own scope when it cleans up.
func enterScope(request Request) (string, error) {
	unit := scope.Named(request.Name, request.RuntimeDir)
	err := request.Note([]string{string(unit)})
	if err == nil {
		err = unit.Enter()
	}
	if err := errors.Join(err, request.Note(nil)); err != nil {
		return "", err
	}
	return ownV2()
}

func ownV2() (string, error) {
	own, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	return filepath.Join(fs2.UnifiedMountpoint, own[""]), err
}

func words(dir, file string) []string {
	text, _ := cgroups.ReadFile(dir, file) // a missing file lists nothing
	return strings.Fields(text)
}

func (g *Group) wantedV2() []string {
	if g.limits.CPUs == policy.None {
		return []string{Memory, Pids}
	}
	return []string{Memory, Pids, CPU}
}

func (g *Group) missingControllers() error {
	if missing := slices.DeleteFunc(g.wantedV2(), g.Has); len(missing) > 0 {
		return fmt.Errorf("the %s controller is not delegated to the caller", strings.Join(missing, " and "))
	}
	return nil
}

// placeBelow makes the group inside the caller's own cgroup. The kernel enables controllers for a cgroup's children
// only while it holds no processes. So this works in the root cgroup, or if box is alone there and can
// move to a leaf. shared is true if systemd also manages that cgroup.
func (g *Group) placeBelow(own string, request Request, shared bool) error {
	offered := words(own, "cgroup.controllers")
	wanted := slices.DeleteFunc(g.wantedV2(), func(c string) bool { return !slices.Contains(offered, c) })
	if len(wanted) == 0 || unix.Access(own, unix.W_OK) != nil {
		return errors.New("the caller's cgroup is not delegated")
	}
	var helpers []string
	// Only the root cgroup has no type.
	if len(words(own, "cgroup.type")) > 0 {
		helpers = []string{filepath.Join(own, request.Name+"-supervisor")}
		if err := errors.Join(request.Note(helpers), g.moveToLeaf(own, helpers[0], wanted)); err != nil {
			return err
		}
	}
	enable := "+" + strings.Join(wanted, " +")
	if err := cgroups.WriteFile(own, "cgroup.subtree_control", enable); err != nil {
		return err
	}
	if shared {
		// On a reload, systemd disables the controllers of a unit that is not delegated, which would lift
		// the limits. The kernel refuses that while a child cgroup has them enabled for its own children.
		g.pin = filepath.Join(own, request.Name+"-pin")
		helpers = append(helpers, g.pin)
		if err := errors.Join(request.Note(helpers), os.Mkdir(g.pin, 0o755), cgroups.WriteFile(g.pin, "cgroup.subtree_control", enable)); err != nil {
			return err
		}
	}
	return g.makeV2(own, request, helpers...)
}

// moveToLeaf moves box's two processes into a leaf, if they are the only ones.
func (g *Group) moveToLeaf(own, leaf string, controllers []string) error {
	isOthers := func(pid int) bool { return pid != os.Getpid() && pid != os.Getppid() }
	pids, err := cgroups.GetPids(own)
	if err != nil || slices.ContainsFunc(pids, isOthers) {
		return errors.New("the caller's cgroup holds other processes")
	}
	if err := os.Mkdir(leaf, 0o755); err != nil {
		return err
	}
	g.moveBack = func() {
		// Another run of the same caller may depend on the controllers by now.
		if all, err := cgroups.GetAllPids(own); err != nil || slices.ContainsFunc(all, isOthers) {
			return
		}
		_ = cgroups.WriteFile(own, "cgroup.subtree_control", "-"+strings.Join(controllers, " -"))
		for _, pid := range pids {
			_ = cgroups.WriteCgroupProc(own, pid) // on failure, a later run removes the leaf
		}
	}
	for _, pid := range pids {
		if err := cgroups.WriteCgroupProc(leaf, pid); err != nil {
			return err
		}
	}
	return nil
}

// placeBeside makes the group next to the caller's, in a delegated tree that keeps its processes in a leaf.
// It refuses if that leaf has limits, which the command would escape.
func (g *Group) placeBeside(own string, request Request) error {
	parent := filepath.Dir(own)
	if own == fs2.UnifiedMountpoint || unix.Access(filepath.Join(parent, "cgroup.procs"), unix.W_OK) != nil {
		return errors.New("this host has no systemd, and no cgroup is delegated to the caller")
	}
	for _, file := range []string{"memory.max", "memory.high", "pids.max", "cpu.max", "io.max"} {
		if limit := words(own, file); len(limit) > 0 && limit[0] != "max" {
			return errors.New("the caller's cgroup has limits and holds other processes, so no cgroup can go below or beside it")
		}
	}
	return g.makeV2(parent, request)
}

func (g *Group) makeV2(parent string, request Request, others ...string) error {
	dir := filepath.Join(parent, request.Name)
	dirs := map[string]string{CPUTime: dir}
	for _, controller := range words(parent, "cgroup.subtree_control") {
		if slices.Contains(g.wantedV2(), controller) {
			dirs[controller] = dir
		}
	}
	g.mounts = []string{fs2.UnifiedMountpoint}
	return g.make(request, dirs, others...)
}
