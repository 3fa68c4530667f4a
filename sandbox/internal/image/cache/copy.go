package cache

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/workspace/tree"
)

// Copy describes plain files that are made from an image, and kept as a layer of their own.
type Copy struct {
	// Folder is the image's workspace, which the tools for changes need as one tree.
	Folder string
	// Caller is as in idmap.Owners, and asks for the whole image with the owners that follow from it.
	// An ordinary user cannot mount the image so, and must be the command's user to share a host folder with it.
	Caller idmap.IDs
}

// CopyName names the layer of the image's Copy.
func (i *Image) CopyName() string { return LayerName(i.Layers[0], fmt.Sprintf("%#v", i.Copy)) }

// Has reports whether any of some layers has a name at the image's top.
func (c Cache) Has(layers []string, name string) bool {
	for _, folder := range c.Folders(layers) {
		if _, err := os.Lstat(filepath.Join(folder, name)); err == nil {
			return true
		}
	}
	return false
}

func (u Unpacking) fillCopy(part string, confine func(string) error) error {
	// The overlay is only read. Its upper layer is the empty folder that the copy then replaces.
	files := filepath.Join(part, filesName)
	root, err := u.mountBelow(files, filepath.Join(part, "work"), confine)
	if err != nil {
		return err
	}
	defer root.Close()
	fd, err := unix.Openat2(int(root.Fd()), cmp.Or(u.Copy.Folder, "/"), &unix.OpenHow{
		Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS, // guard: an image's workspace is in the image
	})
	if errors.Is(err, unix.ELOOP) {
		return fmt.Errorf("its %s is or goes through a link; give --image-workspace the folder that it leads to", u.Copy.Folder)
	} else if err != nil {
		return fmt.Errorf("it has no folder %s (%w); --no-workspace gives an empty one", u.Copy.Folder, err)
	}
	from := tree.Adopt(fd)
	defer from.Close()
	to, err := tree.Open(part)
	if err != nil {
		return err
	}
	defer to.Close()
	top, err := from.Lookup(".")
	if err != nil {
		return err
	}
	unpacked := u.Owners
	unpacked.Caller = idmap.IDs{}
	copier := tree.Copier{Visit: func(e *tree.Entry) (bool, error) {
		if u.Owners.Many() {
			owner := u.Owners.OnHost(unpacked.Inside(idmap.IDs{UID: int(e.Uid), GID: int(e.Gid)}))
			e.Uid, e.Gid = uint32(owner.UID), uint32(owner.GID)
		}
		return true, nil
	}}
	defer copier.Close()
	if err := errors.Join(os.RemoveAll(files+partSuffix), copier.Copy(top, to, filesName+partSuffix)); err != nil {
		return err
	}
	return errors.Join(unix.Rename(files+partSuffix, files), os.WriteFile(filepath.Join(part, copyMark), nil, 0o600))
}
