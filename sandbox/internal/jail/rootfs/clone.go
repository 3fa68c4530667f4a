package rootfs

import (
	"cmp"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/plan"
)

// FillTemplate mounts what all clones share, and makes the mount points for the rest.
func (r *Root) FillTemplate() error {
	if r.plan.Outer != nil {
		return r.fillOuter()
	}
	shared, tops, _ := r.plan.Split()
	err := r.mountAll(shared)
	for _, m := range tops {
		err = cmp.Or(err, r.makeFolder(m.Path))
	}
	if err != nil {
		return err
	}
	return r.hideRootOnlyFiles(shared)
}

// FillClone mounts what one clone has of its own. then may add more mounts. It returns
// them detached, each file named for its mount point in the template's root.
func (r *Root) FillClone(then func() error) (trees []*os.File, err error) {
	tops, err := r.mountCloneOwn()
	if err := errors.Join(err, then()); err != nil {
		return nil, err
	}
	// A restored cover reaches the clone through this. Most have none, and are spared the cost.
	if len(r.covers.list) > 0 {
		if err := unix.Mount("", r.scratch, "", unix.MS_SHARED|unix.MS_REC, ""); err != nil {
			return nil, err
		}
	}
	for _, m := range tops {
		fd, err := cloneAs(r.Top+m.Path, unix.MountAttr{Propagation: unix.MS_SLAVE})
		if err != nil {
			return trees, err
		}
		trees = append(trees, os.NewFile(uintptr(fd), m.Path))
	}
	return trees, nil
}

func (r *Root) mountCloneOwn() ([]plan.Mount, error) {
	if r.plan.Outer != nil {
		if err := errors.Join(os.Mkdir(r.Top+pid1.PrivateDir, 0o755), r.makeInner()); err != nil {
			return nil, err
		}
		return []plan.Mount{{Path: pid1.PrivateDir}}, r.fillMounts()
	}
	_, tops, below := r.plan.Split()
	for i := range tops {
		tops[i].Create = true
	}
	err := r.mountAll(slices.Concat(tops, below))
	if err == nil {
		r.mountKeptCaches()
	}
	return tops, err
}
