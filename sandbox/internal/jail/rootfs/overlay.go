package rootfs

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/plan"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/tree"
)

// Layer is one overlay.
type Layer struct {
	// Path is where the jail has it. Host differs only for a workspace that is not the host's.
	Path, Host string
	// Upper is the folder that takes the changes.
	Upper string
	// Frozen lists the read-only layers between Upper and Host, the newest first.
	Frozen []string
	// Below lists the read-only layers under Host, likewise.
	Below []string
	// Merged is where the overlay is mounted, below StagePath.
	Merged string
	// Masks is the folder among Frozen that hides files, or "".
	Masks string
	// Copied is when a copy of the host's files was begun, if the overlay lies over one.
	Copied time.Time
}

func (r *Root) newLayer(m plan.Mount) Layer {
	layer := Layer{Path: m.Path, Host: m.OnHost(), Upper: filepath.Join(cmp.Or(r.options.Top, r.options.Folder), m.Slot())}
	for _, frozen := range r.options.Frozen {
		if slot := filepath.Join(frozen, m.Slot()); unix.Access(slot, unix.F_OK) == nil {
			layer.Frozen = append(layer.Frozen, slot)
		}
	}
	return layer
}

// isStacked is true in a named box, and in a job that starts from one.
func (r *Root) isStacked() bool { return r.options.Top != "" || len(r.options.Frozen) > 0 }

// makeUpper copies a lower folder's owner, mode and times, which the overlay will show.
func (r *Root) makeUpper(lower, upper string) error {
	var stat unix.Stat_t
	if err := unix.Stat(lower, &stat); err != nil {
		return err
	}
	if err := r.makeOwnFolder(unix.AT_FDCWD, upper, stat.Mode&0o7777); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("create %s: %w", upper, err)
	}
	return errors.Join(r.chown(unix.AT_FDCWD, upper, r.Owner.like(stat.Uid, stat.Gid)), unix.UtimesNano(upper, []unix.Timespec{stat.Atim, stat.Mtim}))
}

// inheritGroupAndACL copies a folder's setgid bit and default ACL to the top of an upper layer, so that new files inherit them.
// In an ordinary user's namespace, ACL entries for other users cannot be set. The host's folder adds those at the apply.
func inheritGroupAndACL(lower, upper string) {
	var stat unix.Stat_t
	if unix.Stat(lower, &stat) == nil && stat.Mode&unix.S_ISGID != 0 {
		_ = unix.Chmod(upper, stat.Mode&0o7777) // mkdir leaves the bit out
	}
	const header, entrySize, noID = 4, 8, "\xff\xff\xff\xff"
	acl := make([]byte, 4096)
	n, _ := unix.Getxattr(lower, tree.DefaultACL, acl)
	if n < header || unix.Setxattr(upper, tree.DefaultACL, acl[:n], 0) == nil {
		return
	}
	// Set the ACL without those entries: it still overrides the umask.
	const namedUser, namedGroup = 2, 8
	kept := slices.Clone(acl[:header])
	for entry := range slices.Chunk(acl[header:n], entrySize) {
		if entry[0] != namedUser && entry[0] != namedGroup || string(entry[header:]) != noID {
			kept = append(kept, entry...)
		}
	}
	_ = unix.Setxattr(upper, tree.DefaultACL, kept, 0) // the store's filesystem may have no ACLs
}

// overlay mounts a layer over the host's folder, or with a nil host over nothing,
// and returns the mount's path.
func (r *Root) overlay(layer Layer, host *plan.Mount) (string, error) {
	merged, work := r.uniqueName(r.scratch+"/layer"), r.uniqueName(r.options.Folder+"/work")
	if err := errors.Join(os.Mkdir(merged, 0o755), os.Mkdir(work, 0o700)); err != nil {
		return "", err
	}
	lower := layer.Frozen
	if host != nil {
		if err := r.mountLower(*host, merged); err != nil {
			return "", err
		}
		lower = append(slices.Clip(lower), merged)
	}
	if err := layers.Mount(merged, layer.Upper, work, slices.Concat(lower, layer.Below)); err != nil {
		return "", err
	}
	return merged, nil
}

// mountLower binds a host folder, read-only, at a path outside the root.
func (r *Root) mountLower(host plan.Mount, place string) error {
	tree, err := r.hostTree(host, readOnly)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	if err := unix.MoveMount(tree, "", unix.AT_FDCWD, place, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("mount the lower layer: %w", err)
	}
	return nil
}
