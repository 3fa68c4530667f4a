package rootfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/plan"
	"box/sandbox/internal/workspace/tree"
)

// maxCopiedBytes bounds the copy of a workspace that can have no overlay itself.
const maxCopiedBytes = 2 << 30

func (r *Root) workspace(m plan.Mount) (int, error) {
	layer := r.newLayer(m)
	if err := r.prepareLayers(&layer); err != nil {
		return -1, err
	}
	merged, err := r.overlayOrCopy(m, &layer)
	if err != nil && slices.Contains(r.plan.InnerMounts, m.Path) {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%s looks empty to the command, because it can have no overlay: %v", m.Path, err))
		return clone(emptyFolder, readOnly)
	}
	if err != nil {
		return -1, err
	}
	layer.Merged = merged
	r.Layers = append(r.Layers, layer)
	if m.Source == "" {
		r.warnOfForeignOwner(m.Path)
	}
	return clone(merged, writable)
}

// overlayOrCopy mounts the workspace's overlay. If the folder has mounts inside, the kernel refuses it as
// an ordinary user's lower layer, since that would reveal what they cover. A copy without them is used then.
func (r *Root) overlayOrCopy(m plan.Mount, layer *Layer) (merged string, err error) {
	inner := slices.DeleteFunc(slices.Clone(r.plan.InnerMounts), func(path string) bool { return path == m.Path || !plan.Within(path, m.Path) })
	// An overlay would show the file that a mounted file covers, so that case needs the copy even for root.
	hasFile := slices.ContainsFunc(inner, func(path string) bool { info, err := os.Stat(path); return err == nil && !info.IsDir() })
	if !hasFile {
		merged, err = r.overlay(*layer, &m)
	}
	if hasFile || err != nil && len(inner) > 0 {
		layer.Copied = tree.Now()
		if m.Path, err = r.copyWithoutMounts(m.Path); err != nil {
			return "", fmt.Errorf("another filesystem is mounted at %s, so box has to copy the rest, but: %w; "+
				"choose a narrower --workspace, or --changes direct", inner[0], err)
		}
		merged, err = r.overlay(*layer, &m)
	}
	if err != nil && r.stateSupportsOverlays() {
		return "", fmt.Errorf("%w; the workspace's filesystem cannot lie under one, as when it is on two overlays already; "+
			"move the workspace to a volume, or use --changes direct", err)
	} else if err != nil {
		return "", r.explainStateFolder(err)
	}
	return merged, nil
}

// stateSupportsOverlays mounts one wholly in the state folder, to tell whether that or the workspace is at fault.
func (r *Root) stateSupportsOverlays() bool {
	upper, lower := r.uniqueName(r.options.Folder+"/trial"), r.uniqueName(r.options.Folder+"/trial")
	if errors.Join(os.Mkdir(upper, 0o700), os.Mkdir(lower, 0o700)) != nil {
		return false
	}
	_, err := r.overlay(Layer{Upper: upper, Frozen: []string{lower}}, nil)
	return err == nil
}

func (r *Root) explainStateFolder(err error) error {
	return fmt.Errorf("%w; changes are kept in %s, which must be on a local filesystem such as ext4, XFS or Btrfs, "+
		"not on NFS or another overlay; point XDG_STATE_HOME at one", err, filepath.Dir(filepath.Dir(r.options.Folder)))
}

func (r *Root) copyWithoutMounts(host string) (string, error) {
	from, err := tree.Open(host)
	if err != nil {
		return "", err
	}
	defer from.Close()
	to, err := tree.Open(r.options.Folder)
	if err != nil {
		return "", err
	}
	defer to.Close()
	top, err := from.Lookup(".")
	if top == nil {
		return "", errors.Join(err, os.ErrNotExist)
	}
	var copied int64
	copier := tree.Copier{Visit: func(e *tree.Entry) (bool, error) {
		if copied += e.Allocated(); copied > maxCopiedBytes {
			return false, errors.New("it is larger than 2 GB")
		}
		path := filepath.Join(host, e.Path)
		return e.IsDir() && (path == host || !slices.Contains(r.plan.InnerMounts, path)) && r.plan.Shows(path), nil
	}}
	defer copier.Close()
	name := r.uniqueName("copy")
	return filepath.Join(r.options.Folder, name), copier.Copy(top, to, name)
}

func (r *Root) warnOfForeignOwner(workspace string) {
	var stat unix.Stat_t
	if !r.Owner.StandIn && unix.Stat(workspace, &stat) == nil && (int(stat.Uid) != r.Owner.UID || int(stat.Gid) != r.Owner.GID) {
		r.Warnings = append(r.Warnings, workspace+" has another owner or group than yours, and an overlay cannot "+
			"change such files (EOVERFLOW or EACCES); --changes direct can")
	}
}

func (r *Root) prepareLayers(layer *Layer) error {
	if unix.Access(layer.Upper, unix.F_OK) != nil {
		model := append(slices.Clone(layer.Frozen), layer.Host)[0]
		if err := r.makeUpper(model, layer.Upper); err != nil {
			return err
		}
		if r.plan.IsEmpty && model == layer.Host {
			if err := r.chown(unix.AT_FDCWD, layer.Upper, r.Owner.OnHost(r.options.User)); err != nil {
				return err
			}
		}
		inheritGroupAndACL(model, layer.Upper)
	}
	// The masks must hide only the host's files. Where there are other layers, they get a layer of their own, below those.
	masks := *layer
	if r.isStacked() || len(r.options.Given) > 0 {
		masks.Upper = r.uniqueName(r.scratch + "/masks")
	}
	if err := errors.Join(r.mask(masks), r.addGivenLayer(layer, append(slices.Clone(layer.Frozen), layer.Host))); err != nil {
		return err
	}
	if masks.Upper != layer.Upper && unix.Access(masks.Upper, unix.F_OK) == nil {
		layer.Frozen, layer.Masks = append(layer.Frozen, masks.Upper), masks.Upper
	}
	return nil
}

// mask writes a whiteout for each path that the command may not see, before the overlay is
// mounted. The command can make its own files at those paths.
func (r *Root) mask(layer Layer) error {
	hidden := slices.Clone(r.plan.Hidden) // guard: filesystem.hide
	for _, home := range r.plan.Homes {   // guard: home's dot-entries in the workspace
		entries, err := plan.DotEntries(filepath.Join(r.plan.Workspace, home))
		if err != nil {
			return err
		}
		for _, entry := range entries {
			hidden = append(hidden, filepath.Join(home, entry.Name()))
		}
	}
	for _, at := range hidden {
		if err := r.inUpper(layer, filepath.Join(r.plan.Workspace, at), func(path string) error { return unix.Mknod(path, unix.S_IFCHR, 0) }); err != nil {
			return fmt.Errorf("hide %s: %w", at, err)
		}
	}
	for host, content := range r.options.Replace {
		if err := r.inUpper(layer, host, func(path string) error { return r.writeLikeHost(host, path, content) }); err != nil {
			return err
		}
	}
	return nil
}

// inUpper calls create with a host path's counterpart in the upper layer, if the path is in this overlay.
func (r *Root) inUpper(layer Layer, host string, create func(path string) error) error {
	at, inside := strings.CutPrefix(host, layer.Host+"/")
	if !inside {
		return nil
	}
	// The host may have removed the folder since a pool's plan was made.
	if folder, err := os.Stat(filepath.Dir(host)); errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || err == nil && !folder.IsDir() {
		return nil
	}
	makeParents := func() error {
		var folder string
		for part := range strings.SplitSeq("./"+filepath.Dir(at), "/") {
			folder = filepath.Join(folder, part)
			if err := r.makeUpper(filepath.Join(layer.Host, folder), filepath.Join(layer.Upper, folder)); err != nil {
				return err
			}
		}
		return nil
	}
	if err := makeParents(); err != nil {
		return err
	}
	// create changes the parents' times, and the second makeParents restores them.
	return errors.Join(create(filepath.Join(layer.Upper, at)), makeParents())
}

func (r *Root) writeLikeHost(host, path string, content []byte) error {
	info, err := os.Stat(host)
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(path, content, info.Mode().Perm()), r.chownToOwner(unix.AT_FDCWD, path), os.Chtimes(path, info.ModTime(), info.ModTime()))
}
