package pack

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/workspace/tree"
)

var errNoArchive = errors.New("it is no tar archive")

// decompress goes by a file's first bytes, as Docker does, and not by its name.
func decompress(file io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(file, 1<<16)
	switch start, _ := buffered.Peek(6); {
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(start, []byte("BZh")):
		return bzip2.NewReader(buffered), nil
	case bytes.HasPrefix(start, []byte("\xfd7zXZ\x00")):
		return xz.NewReader(buffered)
	case bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")):
		return zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1))
	}
	return buffered, nil
}

// unpack adds the files of an archive below dest.
func (t *target) unpack(e *tree.Entry) error {
	file, err := e.Open()
	if err != nil {
		return err
	}
	defer file.Close()
	plain, err := decompress(file)
	if err != nil {
		return errNoArchive
	}
	archive := tar.NewReader(plain)
	header, err := archive.Next()
	if err != nil {
		return errNoArchive
	}
	if err := t.makeFolder(); err != nil {
		return err
	}
	for ; err == nil; header, err = archive.Next() {
		if err := t.putMember(header, archive); err != nil {
			return err
		}
	}
	// A checksum comes after the last file.
	if errors.Is(err, io.EOF) {
		_, err = io.Copy(io.Discard, io.LimitReader(plain, cache.MaxLayerBytes))
	}
	if err != nil {
		return fmt.Errorf("it is cut off or damaged: %w", err)
	}
	return nil
}

func (t *target) putMember(untrusted *tar.Header, content io.Reader) (err error) {
	header := &tar.Header{
		Typeflag: untrusted.Typeflag, Linkname: untrusted.Linkname, Mode: untrusted.Mode & tree.Permissions,
		Uid: untrusted.Uid, Gid: untrusted.Gid, ModTime: time.Unix(untrusted.ModTime.Unix(), 0),
	}
	switch header.Typeflag {
	case tar.TypeXGlobalHeader:
		return nil
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		header.Typeflag, header.Size = tar.TypeReg, untrusted.Size
	case tar.TypeLink:
		if header.Linkname, err = t.below(untrusted.Linkname); err != nil {
			return err
		}
	}
	if header.Name, err = t.below(untrusted.Name); err != nil || header.Name == t.dest {
		return err
	}
	return t.put(header, content)
}

func (t *target) below(untrustedName string) (string, error) {
	if !filepath.IsLocal("./" + untrustedName) { // guard: an archive's entry stays in its folder
		return "", fmt.Errorf("its entry %.200q leaves the folder that it is unpacked in", untrustedName)
	}
	return path.Join(t.dest, "./"+untrustedName), nil
}
