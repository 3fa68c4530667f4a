package transfer

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"box/sandbox/internal/workspace/tree"
)

// copiedModes leaves out setuid and setgid. No jail honours them, and on the host such a file would run as the caller.
const copiedModes = 0o1777 // guard: no setuid in a copy

type sender struct {
	Step
	Tally
	archive interface {
		io.WriteCloser
		WriteHeader(*tar.Header) error
	}
	pause func() error
	// linked has the first name of each file with several hard links, by device and inode.
	linked map[[2]uint64]string
	buffer []byte
}

func (s Step) send(folder *tree.Cursor, stream *bufio.Writer, pause func() error) (Tally, error) {
	top, err := folder.Lookup(s.Name)
	if top == nil {
		return Tally{}, cmp.Or(err, fs.ErrNotExist)
	}
	to := &sender{Step: s, archive: recordWriter{stream}, pause: pause, linked: map[[2]uint64]string{}, buffer: make([]byte, bufferSize)}
	if s.Tar {
		to.archive = tar.NewWriter(stream)
	}
	// Only a whole tree gets the stream's end, without which the box keeps nothing.
	if err = to.add(top, "."); err == nil {
		err = cmp.Or(to.archive.Close(), stream.Flush())
	}
	return to.Tally, err
}

// add sends an entry, and all below it. at is its path from the top.
func (s *sender) add(e *tree.Entry, at string) (err error) {
	flag, isCopied := typeFlags[e.Type()]
	if !isCopied || slices.Contains(s.Private, e.Path) { // guard: a copy leaves out box's own folders
		return s.leaveOut(at)
	}
	h := &tar.Header{Typeflag: flag, Name: cmp.Or(s.TarName, "."), Mode: int64(e.Mode & copiedModes), ModTime: time.Unix(e.Mtim.Unix()), Format: tar.FormatPAX}
	if at != "." {
		h.Name += "/" + at
	}
	switch id := [2]uint64{e.Dev, e.Ino}; {
	case flag == tar.TypeDir:
		h.Name += "/"
	case flag == tar.TypeSymlink:
		h.Linkname, err = e.Readlink()
	case s.linked[id] != "":
		h.Typeflag, h.Linkname = tar.TypeLink, s.linked[id]
	default:
		if h.Size = e.Size; e.Nlink > 1 {
			s.linked[id] = h.Name
		}
	}
	if err = cmp.Or(err, s.pause()); err == nil {
		err = s.archive.WriteHeader(h)
	}
	switch s.count(h); {
	case err == nil && h.Typeflag == tar.TypeReg:
		return s.addContent(e)
	case err == nil && h.Typeflag == tar.TypeDir:
		if err = e.Each(func(child *tree.Entry) error { return s.add(child, tree.Join(at, child.Name)) }); err == nil && !s.Tar {
			h.Size = -1
			return s.archive.WriteHeader(h)
		}
	}
	return err
}

func (s *sender) addContent(e *tree.Entry) error {
	file, err := e.Open()
	if err != nil {
		return err
	}
	defer file.Close()
	if err = copyExactly(s.archive, file, e.Size, s.buffer, s.pause); errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%s got shorter while it was read", e.Path)
	}
	return err
}

// copyExactly is io.CopyN with one buffer for all files, which can stop in the middle of a large one.
func copyExactly(to io.Writer, from io.Reader, size int64, buffer []byte, pause func() error) (err error) {
	for ; size > 0 && err == nil; size -= int64(len(buffer)) {
		buffer = buffer[:min(size, int64(len(buffer)))]
		if _, err = io.ReadFull(from, buffer); errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err = cmp.Or(err, pause()); err == nil {
			_, err = to.Write(buffer)
		}
	}
	return err
}
