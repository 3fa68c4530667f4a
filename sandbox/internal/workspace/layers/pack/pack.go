// Package pack writes the tars that a build's layers are unpacked from. It reads what commands
// made and what a stranger's repository holds, so it runs in the worker.
package pack

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/workspace/tree"
)

// Task is one tar to write. It has one of Layer, Copy, Workdir and Stamp.
type Task struct {
	Owners idmap.Owners
	// Layer is an overlay's layer, of which the paths in Omit are left out.
	Layer string
	Omit  []string
	// Onto lists the folders of the image that a Copy or a Workdir goes on top of, the newest first.
	Onto    []string
	Copy    *Copy
	Workdir *Workdir
	// Stamp asks only for the stamps of some copies from the context. No file is read, and the tar is empty.
	Stamp []*Copy
}

// Result describes a tar.
type Result struct {
	Entries int
	Digest  string
	// Content hashes all of a Copy's tar but its times.
	Content string
	// Stamps has one for each copy, up to any that failed. It hashes the inodes and times of the
	// sources, and is "" if one of those is so new that a change might not show.
	Stamps []string
	// User is a Workdir's.
	User cache.User
}

// Reads lists the folders that the task needs.
func (t *Task) Reads() []string {
	switch {
	case t.Copy != nil:
		return slices.Concat(t.Copy.From.Folders, t.Onto)
	case t.Workdir != nil:
		return t.Onto
	case len(t.Stamp) > 0:
		return t.Stamp[0].From.Folders
	}
	return []string{t.Layer}
}

// Do writes the tar. It stops at an error from pause, which it calls for each file.
func (t *Task) Do(to io.Writer, pause func() error) (result Result, err error) {
	buffered, digest := bufio.NewWriterSize(to, 1<<16), sha256.New()
	w := &writer{archive: tar.NewWriter(io.MultiWriter(buffered, digest)), owners: t.Owners, pause: pause, linked: map[inode]string{}}
	switch {
	case t.Copy != nil:
		w.content = sha256.New()
		result.Stamps, err = t.copy(w)
		result.Content = fmt.Sprintf("%x", w.content.Sum(nil))
	case len(t.Stamp) > 0:
		result.Stamps, err = stamps(t.Stamp, pause)
	case t.Workdir != nil:
		result.User, err = t.makeWorkdir(w)
	default:
		err = t.packLayer(w)
	}
	if err == nil {
		err = errors.Join(w.archive.Close(), buffered.Flush())
	}
	result.Entries, result.Digest = w.entries, fmt.Sprintf("sha256:%x", digest.Sum(nil))
	return result, err
}

type inode struct{ device, number uint64 }

type writer struct {
	archive *tar.Writer
	owners  idmap.Owners
	pause   func() error
	// content may be nil.
	content hash.Hash
	// linked has the first name of each file that has several.
	linked  map[inode]string
	entries int
	bytes   int64
}

// count refuses what the cache would, before the time is spent.
func (w *writer) count(size int64) error {
	if w.entries, w.bytes = w.entries+1, w.bytes+size; w.bytes > cache.MaxLayerBytes || w.entries > cache.MaxLayerEntries { // guard: a step's size
		return errors.New("it adds more than 20 GB or 2,000,000 files, which is the most that one step may")
	}
	return w.pause()
}

// add writes an entry that must not be taken for a deletion.
func (w *writer) add(header *tar.Header, content io.Reader) error {
	if strings.HasPrefix(path.Base(header.Name), cache.WhiteoutPrefix) { // guard: a copied name is no whiteout
		return fmt.Errorf("an image cannot hold %.200q, since a name that starts with %s marks a deletion", "/"+header.Name, cache.WhiteoutPrefix)
	}
	return w.write(header, content)
}

func (w *writer) write(header *tar.Header, content io.Reader) error {
	if header.Format = tar.FormatGNU; header.Typeflag == tar.TypeDir {
		header.Name += "/"
	}
	if err := w.count(header.Size); err != nil {
		return err
	}
	if err := w.archive.WriteHeader(header); err != nil {
		return err
	}
	to := io.Writer(w.archive)
	if w.content != nil {
		_, _ = fmt.Fprintf(w.content, "%c %q %q %o %d %d %d\n", header.Typeflag, header.Name, header.Linkname, header.Mode, header.Uid, header.Gid, header.Size)
		to = io.MultiWriter(to, w.content)
	}
	if header.Size == 0 {
		return nil
	}
	_, err := io.CopyN(to, content, header.Size)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%.200q is cut off", header.Name)
	}
	return err
}

// addEntry gives add a file's header and content. It leaves out sockets and devices.
func (w *writer) addEntry(e *tree.Entry, name string, add func(*tar.Header, io.Reader) error) (err error) {
	owner := w.owners.Inside(idmap.IDs{UID: int(e.Uid), GID: int(e.Gid)})
	header := &tar.Header{Name: name, Mode: int64(e.Mode & tree.Permissions), Uid: owner.UID, Gid: owner.GID, ModTime: time.Unix(e.Mtim.Sec, 0)}
	switch first, isLinked := w.linked[inode{e.Dev, e.Ino}]; {
	case e.IsDir():
		header.Typeflag = tar.TypeDir
	case e.Type() == unix.S_IFIFO:
		header.Typeflag = tar.TypeFifo
	case e.Type() == unix.S_IFLNK:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = e.Readlink(); err != nil {
			return err
		}
	case !e.IsFile():
		return nil
	case isLinked:
		header.Typeflag, header.Linkname = tar.TypeLink, first
	default:
		file, err := e.Open()
		if err != nil {
			return err
		}
		defer file.Close()
		if header.Typeflag, header.Size = tar.TypeReg, e.Size; e.Nlink > 1 {
			w.linked[inode{e.Dev, e.Ino}] = name
		}
		return add(header, file)
	}
	return add(header, nil)
}
