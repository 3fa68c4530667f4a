package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/plan"
)

// With an image or a guest kernel, PID 1 starts in an outer root that has only the host's libraries.
// The command's root is then built in pid1.InnerRoot, which lies in a tmpfs at pid1.PrivateDir.

func (r *Root) fillOuter() error {
	return errors.Join(r.mountAll(r.plan.Outer), os.Mkdir(r.Top+pid1.PrivateDir, 0o755), os.MkdirAll(r.Top+"/tmp", 0o755))
}

// makeInner mounts the command's root, with an empty mount point for each of the plan's mounts.
func (r *Root) makeInner() error {
	private, inner, skeleton := r.Top+pid1.PrivateDir, r.Top+pid1.InnerRoot, r.scratch+"/skeleton"
	if err := errors.Join(mountMemory(private), r.chownToOwner(unix.AT_FDCWD, private), os.Mkdir(inner, 0o755), r.fillGuest(), r.makeSkeleton(skeleton)); err != nil {
		return err
	}
	base, err := r.base(skeleton)
	if err != nil {
		return err
	}
	if err := errors.Join(r.resolvePathsIn(r.Top), r.attach(base, plan.Mount{Path: pid1.InnerRoot})); err != nil {
		return err
	}
	if err := r.resolvePathsIn(inner); err != nil || r.plan.Image == nil {
		return err
	}
	dev, err := clone(skeleton+"/dev", readOnly)
	if err != nil {
		return err
	}
	return r.attach(dev, plan.Mount{Path: "/dev"})
}

func (r *Root) fillGuest() error {
	if len(r.plan.Programs) == 0 {
		return nil
	}
	guest := r.Top + pid1.GuestRoot
	if err := errors.Join(r.makeOwnFolder(unix.AT_FDCWD, guest, 0o755), r.resolvePathsIn(guest)); err != nil {
		return err
	}
	return r.mountAll(r.plan.Outer)
}

// makeSkeleton makes box's own files and the mount points. As a layer over an
// image, it also hides any symlink of the image's that would redirect a mount.
func (r *Root) makeSkeleton(folder string) error {
	if err := os.Mkdir(folder, 0o755); err != nil {
		return err
	}
	err := errors.Join(r.resolvePathsIn(folder), r.makeKernelMountPoints())
	if r.console >= 0 {
		err = errors.Join(err, r.makeFile(consolePath, ""))
	}
	var placed []plan.Mount
	for _, m := range r.plan.Mounts {
		if m.Kind != plan.Image && !slices.ContainsFunc(placed, func(above plan.Mount) bool { return plan.Within(m.Path, above.Path) }) {
			placed, err = append(placed, m), errors.Join(err, r.addToSkeleton(m))
		}
	}
	return err
}

func (r *Root) addToSkeleton(m plan.Mount) error {
	if m.Kind == plan.Link || m.Kind == plan.File {
		return r.mount(m)
	}
	if info, err := os.Stat(m.OnHost()); err == nil && !info.IsDir() && m.Kind != plan.Private && m.Kind != plan.Memory {
		return r.makeFile(m.Path, "")
	}
	return r.makeFolder(m.Path)
}

func (r *Root) makeFolder(path string) error {
	fd, err := r.makeFolders(path)
	if err != nil {
		return fmt.Errorf("make a place for %s: %w", path, err)
	}
	return unix.Close(fd)
}

// base returns a detached mount of what lies under all of the plan's mounts.
func (r *Root) base(skeleton string) (int, error) {
	if r.plan.Image == nil {
		return clone(skeleton, readOnly)
	}
	system, err := r.imageFolders()
	if err != nil {
		return -1, fmt.Errorf("show the image: %w", err)
	}
	layer := r.newLayer(plan.Mount{Kind: plan.Image, Path: "/"})
	layer.Frozen = slices.Concat(layer.Frozen, []string{skeleton}, system)
	if err = r.makeOwnFolder(unix.AT_FDCWD, layer.Upper, 0o755); err == nil {
		err = r.chown(unix.AT_FDCWD, layer.Upper, r.Owner.OnHost(idmap.IDs{}))
	}
	if err := errors.Join(ignoreExisting(err), r.copyImageModes(skeleton, system), r.addGivenLayer(&layer, layer.Frozen)); err != nil {
		return -1, err
	}
	merged, err := r.overlay(layer, nil)
	if err != nil {
		return -1, r.explainStateFolder(err)
	}
	r.Others, r.Private = append(r.Others, layer), append(r.Private, layer)
	return clone(merged, writable)
}

// imageFolders returns the image's layers, ID-mapped if need be so that the jail's user owns them.
func (r *Root) imageFolders() ([]string, error) {
	images := r.plan.Cache
	if !r.Owner.StandIn {
		return images.Folders(r.plan.Image.Root()), nil
	}
	mapped := cache.Cache{Dir: r.scratch + "/cache"}
	if err := os.MkdirAll(mapped.LayersDir(), 0o755); err != nil {
		return nil, err
	}
	return mapped.Folders(r.plan.Image.Root()), r.mountLower(plan.Mount{Kind: plan.Writable, Path: images.LayersDir(), Callers: true}, mapped.LayersDir())
}

// copyImageModes gives the skeleton's folders the owners and modes that the image has for them, and adds those that every system needs.
func (r *Root) copyImageModes(skeleton string, system []string) error {
	inImage := func(path string) fs.FileInfo {
		for _, folder := range system {
			if info, err := os.Lstat(folder + path); err == nil {
				return info
			}
		}
		return nil
	}
	home := filepath.Clean("/" + r.plan.SpelledHome)
	// Among many users, a home is as the image has it. Only root's is made.
	if r.Owner.Image.Many() && (r.plan.UID != 0 || inImage(home) != nil) {
		home = "/tmp"
	}
	modes := map[string]uint32{home: 0o700}
	modes["/tmp"] = 0o1777
	for path, mode := range modes {
		if model := inImage(path); (model == nil || model.IsDir() && model.Mode()&0o200 == 0) && r.makeFolder(path) == nil {
			_ = unix.Chmod(skeleton+path, mode) // the only user owns it anyway
		}
	}
	return filepath.WalkDir(skeleton, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		at, model := path[len(skeleton):], inImage(path[len(skeleton):])
		if model != nil && r.Owner.Image.Many() {
			owner := model.Sys().(*syscall.Stat_t)
			if err := r.chown(unix.AT_FDCWD, path, r.Owner.like(owner.Uid, owner.Gid)); err != nil {
				return err
			}
		}
		switch {
		case at == "/dev" || at == "/sys":
			return fs.SkipDir
		case model == nil:
		case !model.IsDir():
			r.Warnings = append(r.Warnings, "a folder of box's stands in place of the image's "+at)
		case at == home:
			// Fedora's /root is read-only. A real root ignores that, but the command has no capabilities.
			return os.Chmod(path, model.Mode()|0o200)
		default:
			return os.Chmod(path, model.Mode())
		}
		return nil
	})
}
