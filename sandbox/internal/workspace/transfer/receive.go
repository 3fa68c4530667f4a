package transfer

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/tree"
)

// entryBytes is what each entry counts as beside its content, so that one bound covers the number of them too.
const entryBytes = 4096

// receiver follows no link and replaces no folder, so nothing that it makes can lead it out of the staging folder.
type receiver struct {
	Step
	Tally
	stage, targets *tree.Cursor
	archive        interface {
		io.Reader
		Next() (*tar.Header, error)
	}
	pause func() error
	used  int64
	// open has the folders above the present entry, which get their modes and times after their last one.
	open   []*tar.Header
	buffer []byte
}

func (s Step) receive(stage *tree.Cursor, untrusted *bufio.Reader, pause func() error) (Tally, error) {
	r := &receiver{Step: s, stage: stage, archive: &recordReader{stream: untrusted}, pause: pause, buffer: make([]byte, bufferSize)}
	if s.Tar {
		r.archive = tar.NewReader(untrusted)
	}
	var err error
	if r.targets, err = tree.NewCursor(s.Folder); err != nil {
		return Tally{}, err
	}
	defer r.targets.Close()
	for err == nil {
		var h *tar.Header
		if h, err = r.archive.Next(); errors.Is(err, io.EOF) && stage.Get(Staged) == nil {
			err = errors.New("there is nothing in it")
		} else if errors.Is(err, io.EOF) {
			// A tar may be padded, and its writer must not be cut off.
			_, _ = untrusted.Discard(1 << 20)
			return r.Tally, r.closeFolders("")
		} else if err = cmp.Or(err, pause()); err == nil && h.Typeflag != tar.TypeXGlobalHeader {
			err = r.take(h)
		}
	}
	return r.Tally, err
}

// below returns an entry's path from the top. As in tar, a slash at its start is dropped.
func below(untrustedName string) (string, error) {
	name := path.Clean("./" + untrustedName)
	if !filepath.IsLocal(name) { // guard: a copy stays in its destination
		return "", fmt.Errorf("the entry %.200q leads out of the destination", untrustedName)
	} else if len(name) >= unix.PathMax {
		return "", fmt.Errorf("%.200q: %w", name, unix.ENAMETOOLONG)
	}
	return name, nil
}

func (r *receiver) take(h *tar.Header) error {
	name, err := below(h.Name)
	if err != nil {
		return err
	}
	if h.Name = path.Join(Staged, name); h.Typeflag == tar.TypeGNUSparse {
		h.Typeflag = tar.TypeReg
	}
	switch h.Typeflag {
	case tar.TypeReg:
	case tar.TypeDir, tar.TypeSymlink, tar.TypeLink:
		h.Size = 0
	default:
		return cmp.Or(r.spend(0), r.leaveOut(name)) // guard: no device in a copy
	}
	r.count(h)
	if err = r.closeFolders(h.Name); err == nil {
		err = r.create(h)
	}
	if err != nil && name != "." {
		return fmt.Errorf("%.200s: %w", name, err)
	}
	return err
}

func (r *receiver) spend(size int64) error {
	if r.used += entryBytes; r.Most >= 0 && size > r.Most-r.used { // guard: a copy is bounded
		return fmt.Errorf("the copy would take more than %s; raise that with --max-size", units.BytesSize(float64(r.Most)))
	}
	r.used += size
	return nil
}

// parentOf makes the folders that a tar has left out.
func (r *receiver) parentOf(name string) (*tree.Dir, error) {
	parent, err := r.stage.Dir(path.Dir(name))
	if parent != nil || err != nil {
		return parent, err
	}
	if err := r.create(&tar.Header{Typeflag: tar.TypeDir, Name: path.Dir(name), Mode: 0o755, ModTime: time.Now()}); err != nil {
		return nil, err
	}
	return r.stage.Dir(path.Dir(name))
}

func (r *receiver) create(h *tar.Header) error {
	parent, err := r.parentOf(h.Name)
	if err = cmp.Or(err, r.spend(h.Size)); err != nil {
		return err
	}
	made := &tree.Entry{Parent: parent, Name: path.Base(h.Name)}
	if err = r.make(made, h); errors.Is(err, unix.EEXIST) {
		// A tar may have a name twice, and the later entry wins.
		if old := parent.Get(made.Name); old == nil || old.IsDir() != (h.Typeflag == tar.TypeDir) {
			return errors.New("it has one name for a folder and for a file or link")
		} else if err = nil; !old.IsDir() {
			err = cmp.Or(old.Unlink(), r.make(made, h))
		}
	}
	if err != nil || h.Typeflag == tar.TypeLink {
		return err
	} else if h.Typeflag == tar.TypeDir {
		r.open = append(r.open, h)
		return nil
	}
	return made.SetMtime(h.ModTime.UnixNano())
}

func (r *receiver) make(e *tree.Entry, h *tar.Header) error {
	switch h.Typeflag {
	case tar.TypeDir:
		return unix.Mkdirat(e.Parent.Fd(), e.Name, 0o700)
	case tar.TypeSymlink:
		return unix.Symlinkat(h.Linkname, e.Parent.Fd(), e.Name)
	case tar.TypeLink:
		name, err := below(h.Linkname)
		if target := r.targets.Get(path.Join(Staged, name)); err == nil && target != nil {
			return unix.Linkat(target.Parent.Fd(), target.Name, e.Parent.Fd(), e.Name, 0)
		}
		return fmt.Errorf("it is a hard link to %.200q, which is not in the copy", h.Linkname)
	}
	file, err := e.Parent.CreateFile(e.Name, 0o600)
	if err != nil {
		return err
	}
	return cmp.Or(copyExactly(file, r.archive, h.Size, r.buffer, r.pause), unix.Fchmod(int(file.Fd()), uint32(h.Mode)&copiedModes), file.Close())
}

// closeFolders finishes the open folders that are not above a path.
func (r *receiver) closeFolders(name string) error {
	for last := len(r.open) - 1; last >= 0 && !tree.Below(path.Dir(name), r.open[last].Name); last-- {
		h := r.open[last]
		folder, err := r.stage.Lookup(h.Name)
		if r.open = r.open[:last]; folder == nil {
			return cmp.Or(err, error(unix.ENOENT))
		}
		if err := cmp.Or(folder.Chmod(uint32(h.Mode)&copiedModes), folder.SetMtime(h.ModTime.UnixNano())); err != nil {
			return err
		}
	}
	return nil
}
