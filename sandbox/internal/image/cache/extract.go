package cache

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/workspace/tree"
)

// The names of the tar entries by which a layer deletes one file, or all that the layers below have in a folder.
const (
	WhiteoutPrefix = ".wh."
	OpaqueName     = ".wh..wh..opq"
)

var errTooLarge = errors.New("it unpacks to more than 20 GB or 2,000,000 entries, which is the most that one layer may")

// extractor unpacks one tar. It resolves links as if the image's root were /, so none leads out of it.
type extractor struct {
	root   *os.File
	owners idmap.Owners
	// made holds the paths that this layer has made. Its own whiteouts do not delete those.
	made map[string]bool
	// devices holds the device files, which are left out, and so are hard links to them.
	devices map[string]bool
	// times has each folder's time, to set at the end, since every new entry in it changes that.
	times map[string]int64
}

func extract(root *os.File, owners idmap.Owners, untrustedTar io.Reader) error {
	x := &extractor{root: root, owners: owners, made: map[string]bool{".": true}, devices: map[string]bool{}, times: map[string]int64{}}
	archive := tar.NewReader(untrustedTar)
	for entries, room := 0, int64(MaxLayerBytes); ; entries++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return x.restoreTimes()
		} else if err != nil {
			return fmt.Errorf("it is cut off, or no tar: %w", err)
		}
		if room -= max(header.Size, 0); room < 0 || entries >= MaxLayerEntries {
			return errTooLarge
		}
		if err := x.apply(header, archive); errors.Is(err, io.ErrUnexpectedEOF) {
			return fmt.Errorf("it is cut off in %.200q", header.Name)
		} else if err != nil {
			return fmt.Errorf("the entry %.200q: %w", header.Name, err)
		}
	}
}

var errLeavesRoot = errors.New("it leaves the image's root")

func inside(untrustedName string) (string, error) {
	name := path.Clean("./" + untrustedName)
	if !filepath.IsLocal(name) { // guard: an image's entry stays in its root
		return "", errLeavesRoot
	}
	return name, nil
}

func (x *extractor) open(folder string) (*tree.Dir, error) {
	for {
		fd, err := unix.Openat2(int(x.root.Fd()), folder, &unix.OpenHow{
			Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS, // guard: an image's link stays in its root
		})
		if err == nil {
			return tree.Adopt(fd), nil
		}
		// With RESOLVE_IN_ROOT, a rename anywhere on the machine can make a ".." fail with EAGAIN.
		if !errors.Is(err, unix.EAGAIN) {
			return nil, err
		}
	}
}

// makeFolders opens a folder, and makes it if the tar has left it out.
func (x *extractor) makeFolders(folder string) (*tree.Dir, error) {
	if dir, err := x.open(folder); !errors.Is(err, unix.ENOENT) {
		return dir, err
	}
	parent, err := x.makeFolders(path.Dir(folder))
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	if err := unix.Mkdirat(parent.Fd(), path.Base(folder), 0o755); errors.Is(err, unix.EEXIST) {
		return nil, fmt.Errorf("%w, through the link %.200q", errLeavesRoot, folder)
	} else if err != nil {
		return nil, err
	}
	return x.open(folder)
}

func (x *extractor) apply(header *tar.Header, content io.Reader) error {
	name, err := inside(header.Name)
	if err != nil || header.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	folder, base := path.Dir(name), path.Base(name)
	parent, err := x.makeFolders(folder)
	if errors.Is(err, unix.ENOTDIR) && strings.HasPrefix(base, WhiteoutPrefix) {
		return nil // a file has replaced its folder, so it is gone already
	} else if err != nil {
		return err
	}
	defer parent.Close()
	for above := folder; !x.made[above]; above = path.Dir(above) {
		x.made[above] = true
	}
	switch deleted, isWhiteout := strings.CutPrefix(base, WhiteoutPrefix); {
	case base == OpaqueName:
		return x.deleteOlder(parent, folder, ".")
	case isWhiteout && (deleted == "" || deleted == "." || deleted == ".."):
		return errLeavesRoot
	case isWhiteout:
		return x.deleteOlder(parent, folder, deleted)
	case name == "." && header.Typeflag != tar.TypeDir:
		return errors.New("the root must be a folder")
	}
	if x.made[name] = true; header.Typeflag == tar.TypeChar || header.Typeflag == tar.TypeBlock {
		x.devices[name] = true
	}
	return x.replace(parent, name, header, content)
}

// deleteOlder deletes what the layers below have at and under an entry, and keeps what this layer has put there.
func (x *extractor) deleteOlder(parent *tree.Dir, folder, name string) error {
	entry, err := parent.Lookup(name)
	at := path.Join(folder, name)
	if err != nil || !x.made[at] {
		return errors.Join(err, entry.Remove())
	}
	return entry.Each(func(child *tree.Entry) error { return x.deleteOlder(child.Parent, at, child.Name) })
}

func (x *extractor) replace(parent *tree.Dir, name string, header *tar.Header, content io.Reader) error {
	base, isDir := path.Base(name), header.Typeflag == tar.TypeDir
	old, err := parent.Lookup(base)
	if err == nil && (!isDir || !old.IsDir()) {
		delete(x.times, name)
		if err = old.Remove(); err == nil {
			err = x.create(parent, base, header, content)
		}
	}
	if err != nil || header.Typeflag == tar.TypeLink {
		return err
	}
	entry, err := parent.Lookup(base)
	if entry == nil {
		return err
	}
	// No jail honours setuid, and on the host such a file would run as the caller.
	mode := uint32(header.Mode) & 0o1777 // guard: no setuid from an image
	if isDir {
		mode, x.times[name] = uint32(header.Mode), header.ModTime.UnixNano()
	}
	// A multi-user image keeps them, since a build hands its files on. They lie in a folder that is closed to other users.
	if x.owners.Many() {
		owner := x.owners.OnHost(idmap.IDs{UID: header.Uid, GID: header.Gid})
		mode, err = uint32(header.Mode), unix.Fchownat(parent.Fd(), base, owner.UID, owner.GID, unix.AT_SYMLINK_NOFOLLOW)
	}
	if header.Typeflag != tar.TypeSymlink && err == nil {
		err = entry.Chmod(mode)
	}
	return errors.Join(err, entry.SetMtime(header.ModTime.UnixNano()))
}

func (x *extractor) create(parent *tree.Dir, name string, header *tar.Header, content io.Reader) error {
	switch header.Typeflag {
	case tar.TypeDir:
		return unix.Mkdirat(parent.Fd(), name, 0o700)
	case tar.TypeSymlink:
		return unix.Symlinkat(header.Linkname, parent.Fd(), name)
	case tar.TypeLink:
		return x.link(header.Linkname, parent, name)
	case tar.TypeFifo:
		return unix.Mkfifoat(parent.Fd(), name, 0o600)
	case tar.TypeChar, tar.TypeBlock:
		return nil // the jail has its own /dev
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		file, err := parent.CreateFile(name, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Close())
	}
	return fmt.Errorf("it has the unknown type %q", header.Typeflag)
}

func (x *extractor) link(untrustedTarget string, parent *tree.Dir, name string) error {
	target, err := inside(untrustedTarget)
	if err != nil {
		return err
	}
	from, err := x.open(path.Dir(target))
	if err == nil {
		defer from.Close()
		err = unix.Linkat(from.Fd(), path.Base(target), parent.Fd(), name, 0)
	}
	if err != nil && (!errors.Is(err, unix.ENOENT) || !x.devices[target]) {
		return fmt.Errorf("link it to %.200q: %w", target, err)
	}
	return nil
}

func (x *extractor) restoreTimes() (err error) {
	for folder, time := range x.times {
		// A later entry may have replaced a folder above it.
		if dir, gone := x.open(folder); gone == nil {
			err = errors.Join(err, unix.UtimesNanoAt(dir.Fd(), ".", []unix.Timespec{unix.NsecToTimespec(time), unix.NsecToTimespec(time)}, 0))
			dir.Close()
		}
	}
	return err
}
