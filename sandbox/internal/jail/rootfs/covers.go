package rootfs

// When the host deletes a file, or saves over it by a rename, the kernel removes every mount on it, in all
// namespaces. So a mount that hides or protects a host path has to be made again. A jail's mounts are
// slaves of its Root's, and get the new one too.

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/plan"
)

// cover is a mount that hides, replaces, protects or pins a host path.
type cover struct {
	plan.Mount
	// inGrant is true if the command can write the folder that it is in.
	inGrant bool
	// isGone is true while there is nothing at its path.
	isGone bool
	// lapsed is when it was last found to be removed, or zero.
	lapsed time.Time
}

type covers struct {
	sync.Mutex
	// list has parents first.
	list []cover
}

// noteCover keeps a mount of the plan, if it restricts the host's own tree above it.
func (r *Root) noteCover(m plan.Mount) {
	above := r.plan.MountAt(filepath.Dir(m.Path)).Kind
	inGrant := above == plan.Writable
	switch m.Kind {
	case plan.Hidden, plan.File:
	case plan.Private, plan.Workspace, plan.Cache: // guard: a private folder is covered again
		m.Kind = plan.Hidden // its layers cannot be mounted twice
	default:
		if !inGrant || m.Kind != plan.ReadOnly && m.Kind != plan.Writable {
			return
		}
	}
	if m.Required = m.Required && inGrant; m.Required || (inGrant || above == plan.ReadOnly) && r.has(m.Path) {
		r.covers.list = append(r.covers.list, cover{Mount: m, inGrant: inGrant})
	}
}

// RestoreCovers makes the covers again that the host has removed. It returns the paths of all that have lapsed since some time.
func (r *Root) RestoreCovers(since time.Time) (paths []string, err error) {
	r.covers.Lock()
	defer r.covers.Unlock()
	if r.fd < 0 {
		return nil, nil
	}
	for i := range r.covers.list {
		c := &r.covers.list[i]
		if err = errors.Join(err, r.restore(c)); c.lapsed.After(since) && c.Kind != plan.Writable {
			paths = append(paths, c.Path)
		}
	}
	return paths, err
}

func (r *Root) restore(c *cover) (err error) {
	var stat unix.Statx_t
	unseen := unix.Statx(r.fd, c.Path[1:], unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &stat)
	wasGone := c.isGone
	// The command itself may have moved the host's new file away.
	if c.isGone = errors.Is(unseen, unix.ENOENT); c.isGone && !wasGone && c.inGrant { // guard: a path that is gone has lapsed
		c.lapsed = time.Now()
	}
	switch {
	case c.isGone && c.Required: // guard: a command cannot make box's own files anew
		return fmt.Errorf("%s was deleted, and a command could now make it; create it again", c.Path)
	case unseen != nil || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0:
		return nil
	case c.Kind == plan.Hidden || c.Kind == plan.File:
		err = r.mount(plan.Mount{Kind: c.Kind, Path: c.Path, Text: c.Text})
	case stat.Mode&unix.S_IFMT == unix.S_IFLNK: // guard: a link in a protected path's place
		err = errors.New("it is now a link")
	default:
		err = r.bindOntoItself(c.Path, c.Kind == plan.ReadOnly)
	}
	// The host may have deleted it again.
	if c.lapsed = time.Now(); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("%s was replaced, and only a new jail can hide or protect it again: %w", c.Path, err)
	}
	return nil
}

// Pin makes a path in the jail a mount point, which cannot be renamed or removed, and with frozen also read-only.
func (r *Root) Pin(path string, frozen bool) error {
	if err := r.bindOntoItself(path, frozen); err != nil {
		return fmt.Errorf("protect %s: %w", path, err)
	}
	pin := plan.Mount{Kind: plan.Writable, Path: path}
	if frozen {
		pin.Kind = plan.ReadOnly
	}
	r.noteCover(pin)
	return nil
}

// bindOntoItself exposes nothing new.
func (r *Root) bindOntoItself(path string, frozen bool) error {
	attributes := uint64(writable)
	if frozen {
		attributes = readOnly
	}
	source, err := clone(r.Path+path, attributes)
	if err != nil {
		return err
	}
	return r.attach(source, plan.Mount{Path: path})
}
