package cache

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/layers"
)

// Unpacking is one layer to add to the cache, by a process that has its Claim.
type Unpacking struct {
	Cache Cache
	// Digest is that of the tar, and Below lists the layers under it, the newest first.
	Name, Digest string
	Below        []string
	Owners       idmap.Owners
	// With a Copy, the layer is that, of the layers Below, and there is no tar.
	Copy Copy
}

// Do unpacks the layer, and must run in a private mount namespace. It writes through an overlay on
// the layers below, so that the kernel makes the whiteouts, and hard links find their targets.
// confine is called once nothing more is to be mounted, and before the tar is read.
func (u Unpacking) Do(untrustedTar io.Reader, confine func(overlay string) error) (err error) {
	part := u.Cache.layer(u.Name) + partSuffix
	files, work := filepath.Join(part, filesName), filepath.Join(part, "work")
	defer func() {
		if err != nil {
			_ = os.RemoveAll(part) // if it fails, the next try does it
		}
	}()
	parent := strings.Join(u.Below[:min(1, len(u.Below))], "")
	if err := errors.Join(os.RemoveAll(files), os.RemoveAll(work), os.Mkdir(files, 0o755), os.Mkdir(work, 0o700),
		os.WriteFile(filepath.Join(part, parentName), []byte(parent), 0o600)); err != nil {
		return err
	}
	if u.Copy == (Copy{}) {
		err = u.fill(files, work, untrustedTar, confine)
	} else {
		err = u.fillCopy(part, confine)
	}
	if err != nil {
		return err
	}
	// A power cut must not leave a layer that looks whole.
	if err := errors.Join(os.RemoveAll(work), store.SyncFilesystem(part), os.RemoveAll(u.Cache.layer(u.Name))); err != nil {
		return err
	}
	return os.Rename(part, u.Cache.layer(u.Name))
}

// mountBelow returns an overlay of files on the layers below, and confines the process.
func (u Unpacking) mountBelow(files, work string, confine func(string) error) (*os.File, error) {
	if len(u.Below) > 0 {
		if err := layers.Mount(files, files, work, u.Cache.Folders(u.Below)); err != nil {
			return nil, fmt.Errorf("%w; %s must be on a local filesystem such as ext4, XFS or Btrfs, so point XDG_CACHE_HOME at one", err, u.Cache.Dir)
		}
	}
	// A confined process cannot unmount, so it gets a detached copy of the mount, which ends with its descriptor.
	fd, err := unix.OpenTree(unix.AT_FDCWD, files, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if _ = unix.Unmount(files, unix.MNT_DETACH); err != nil { // the first layer has no overlay
		return nil, fmt.Errorf("detach the layer's mount: %w", err)
	}
	if err := confine(fmt.Sprint("/proc/self/fd/", fd)); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), files), nil
}

func (u Unpacking) fill(files, work string, untrustedTar io.Reader, confine func(string) error) error {
	root, err := u.mountBelow(files, work, confine)
	if err != nil {
		return err
	}
	defer root.Close()
	// Beside the files' bytes, the tar has up to 4096 bytes of headers for each entry.
	stream := &io.LimitedReader{R: untrustedTar, N: MaxLayerBytes + MaxLayerEntries*4096}
	hash := sha256.New()
	hashed := bufio.NewReaderSize(io.TeeReader(stream, hash), 1<<20)
	if err := extract(root, u.Owners, hashed); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, hashed); err != nil || stream.N == 0 {
		return errors.Join(err, errTooLarge)
	}
	if got := fmt.Sprintf("sha256:%x", hash.Sum(nil)); got != u.Digest { // guard: a layer's digest
		return fmt.Errorf("wrong digest: its content has %.19s, and the image says %.19s", got, u.Digest)
	}
	return nil
}
