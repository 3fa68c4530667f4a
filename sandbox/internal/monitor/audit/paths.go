package audit

import (
	"errors"
	"path/filepath"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/monitor/peek"
	"box/sandbox/internal/plan"
)

// Use is what a call does with a path.
type Use int

// The values of Use. Create is for a path that must not exist yet; Write is for one that may.
const (
	Look Use = iota
	Write
	Create
)

// NotePath records a path that the jail refuses and the host would not.
func (a *Auditor) NotePath(pid int, operand peek.Operand, use Use) { a.touch(operand.Path(pid), use) }

func (a *Auditor) touch(path string, use Use) {
	if !a.Policy.Audit || !filepath.IsAbs(path) || plan.IsKernelPath(filepath.Clean(path)) {
		return
	}
	if use == Look {
		a.look(path)
		return
	}
	exists, readOnly := a.inJail(path)
	if path = filepath.Clean(path); exists {
		if use == Write && readOnly && unix.Access(path, unix.W_OK) == nil {
			a.denyPath(path, "--write", path)
		}
		return
	}
	parent := filepath.Dir(path)
	if exists, readOnly = a.inJail(parent); unix.Access(parent, unix.W_OK) == nil && (readOnly || !exists && a.Plan.Lacks(parent)) {
		a.denyPath(path, "--write", parent)
	}
}

// look has the cheapest test first, since a compiler asks for thousands of paths.
func (a *Auditor) look(spelled string) {
	path := filepath.Clean(spelled)
	if unix.Access(path, unix.R_OK) != nil {
		return
	}
	fd, err := a.open(spelled)
	if err == nil {
		_ = unix.Close(fd)
	}
	if (errors.Is(err, unix.ENOENT) || a.Plan.Masks(path)) && a.Plan.Lacks(path) {
		a.denyPath(path, "--read", path)
	}
}

func (a *Auditor) inJail(path string) (exists, readOnly bool) {
	fd, err := a.open(path)
	if err != nil {
		return !errors.Is(err, unix.ENOENT), false
	}
	defer unix.Close(fd)
	var fs unix.Statfs_t
	return true, unix.Fstatfs(fd, &fs) == nil && fs.Flags&unix.ST_RDONLY != 0
}

func (a *Auditor) denyPath(path, flag, grant string) { a.deny("path", path, a.Plan.Hint(flag, grant)) }
