package pull

import (
	"archive/tar"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"box/receipt"
	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/workspace/tree"
)

// openFolder packs a root folder as one layer. Unlike the folder, that copy has a digest,
// belongs to the caller, and does not change while a named box uses it.
func openFolder(path string, owners idmap.Owners) (*source, error) {
	if !slices.ContainsFunc([]string{"bin", "usr", "etc", "lib"}, func(name string) bool { _, err := os.Lstat(filepath.Join(path, name)); return err == nil }) {
		return nil, errors.New("it is no OCI layout, and no root folder, which would have bin, usr, etc or lib")
	}
	hash := sha256.New()
	first := &packer{owners: owners}
	if err := first.pack(path, hash); err != nil {
		return nil, err
	}
	digest := v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", hash.Sum(nil))}
	s := &source{digest: digest.String(), config: &v1.ConfigFile{RootFS: v1.RootFS{DiffIDs: []v1.Hash{digest}}}}
	if len(first.closed) > 0 {
		s.warnings = []string{"the image lacks what you may not read in its folder: " + receipt.Some(first.closed)}
	}
	s.layers = []layer{{first.bytes, func(progress func(int64)) (io.ReadCloser, error) {
		reader, writer := io.Pipe()
		go func() { writer.CloseWithError((&packer{owners: owners}).pack(path, writer)) }()
		return &counter{ReadCloser: reader, progress: progress}, nil
	}}}
	return s, nil
}

// packer writes the same tar for the same files, on any machine.
type packer struct {
	// Without owners, every file is root's.
	owners  idmap.Owners
	archive *tar.Writer
	volume  tree.Volume
	// linked maps an inode to its first name.
	linked map[uint64]string
	// closed lists what the caller may not read.
	closed []string
	bytes  int64
}

func (p *packer) pack(path string, to io.Writer) error {
	dir, err := tree.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	p.archive, p.volume, p.linked = tar.NewWriter(to), dir.Volume(), map[uint64]string{}
	top, err := dir.Lookup(".")
	if err = cmp.Or(err, top.Each(p.addIfOpen)); err != nil {
		return err
	}
	return p.archive.Close()
}

// addIfOpen leaves out what the caller may not read, and the names that would unpack as whiteouts.
func (p *packer) addIfOpen(e *tree.Entry) error {
	if strings.HasPrefix(e.Name, ".wh.") {
		return nil
	}
	err := p.add(e)
	if errors.Is(err, unix.EACCES) {
		p.closed, err = append(p.closed, "/"+e.Path), nil
	}
	return err
}

func (p *packer) add(e *tree.Entry) (err error) {
	header := &tar.Header{Name: e.Path, Mode: int64(e.Mode & tree.Permissions), ModTime: time.Unix(e.Mtim.Sec, 0), Format: tar.FormatGNU}
	if p.owners.Many() {
		header.Uid, header.Gid = p.ownerOf(e)
	}
	switch first, seen := p.linked[e.Ino]; {
	case e.IsDir():
		return p.addFolder(e, header)
	case e.Type() == unix.S_IFLNK:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = e.Readlink(); err != nil {
			return err
		}
	case e.Type() != unix.S_IFREG || !e.Volume().SameMount(p.volume):
		return nil
	case seen:
		header.Typeflag, header.Linkname = tar.TypeLink, first
	default:
		return p.addFile(e, header)
	}
	return p.archive.WriteHeader(header)
}

// ownerOf takes the caller and their subordinate ids as a rootless tool writes them, and any other id as it is.
func (p *packer) ownerOf(e *tree.Entry) (uid, gid int) {
	onHost := idmap.IDs{UID: int(e.Uid), GID: int(e.Gid)}
	inside := p.owners.Inside(onHost)
	if inside.UID == 0 && onHost.UID != p.owners.Own.UID {
		inside.UID = onHost.UID
	}
	if inside.GID == 0 && (onHost.GID != p.owners.Own.GID || onHost.UID != p.owners.Own.UID) {
		inside.GID = onHost.GID
	}
	return inside.UID, inside.GID
}

// addFolder leaves a mount empty, such as the /proc of a chroot that is in use.
func (p *packer) addFolder(e *tree.Entry, header *tar.Header) error {
	header.Typeflag = tar.TypeDir
	if err := p.archive.WriteHeader(header); err != nil || !e.Volume().SameMount(p.volume) {
		return err
	}
	return e.Each(p.addIfOpen)
}

func (p *packer) addFile(e *tree.Entry, header *tar.Header) error {
	if p.bytes += e.Size; p.bytes > cache.MaxLayerBytes {
		return errors.New("it is larger than 20 GB, which is the most that one layer may be")
	}
	file, err := e.Open()
	if err != nil {
		return err
	}
	defer file.Close()
	if header.Size = e.Size; e.Nlink > 1 {
		p.linked[e.Ino] = e.Path
	}
	if err := p.archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(p.archive, file, e.Size)
	return err
}
