package changes

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/baseline"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

func (s *Scan) inPlace() bool { return s.Target == s.Layers[0] }

func (s *Scan) copies() bool { return s.Target != "" && !s.inPlace() }

// keep hashes a change's new side, and puts that in the target. f is the entry itself, as a folder.
func (s *Scan) keep(f *folder, node *Node, bases *baseline.Tree, current *tree.Entry) error {
	if s.Target == "" {
		return nil
	}
	if current != nil && !current.IsDir() {
		node.New = s.read(f.parent, current)
	}
	if !s.copies() {
		return nil
	}
	if node.Old != nil {
		if data, kept := s.Bases.Contents.Get(node.Old.Hash); kept {
			s.archive.Contents.Put(node.Old.Hash, data)
		}
	}
	if node.Take = bases.Base().Take; node.New != nil {
		node.Own = new(*node.New)
		// These could change again and leave the same times.
		if current != nil && (current.HasWriters() != nil || time.Since(time.Unix(current.Ctim.Unix())) < time.Second) {
			node.Own.Ctime = 0
		}
	}
	if err := s.copy(f, current); err != nil {
		return fmt.Errorf("copy the box's files: %w", err)
	}
	return nil
}

func (s *Scan) read(f *folder, e *tree.Entry) *stamp.Stamp {
	if known := s.linked[e.Ino]; known != nil && known.Untouched(e) && e.Name != "index" {
		return new(*known)
	}
	archive, at := &s.archive, "/"+s.layer.Shown(e.Path)
	_, inGit, isGits := strings.Cut(at, ".git/")
	switch {
	case isGits && s.copies() && e.IsFile() && isGitsOwn(inGit):
		// Once applied, it is a named box's baseline.
		return archive.ReadGit(e, f.read)
	case isGits || IsCache(at) || strings.Contains(at, "/node_modules/"):
		archive = &baseline.Archive{Stop: s.stop}
	}
	read := archive.Read(e)
	if e.Nlink > 1 {
		s.linked[e.Ino] = read
	}
	return read
}

// isGitsOwn reports a ref, a reflog or an index, also in a submodule's git folder.
func isGitsOwn(file string) bool {
	name := path.Base(file)
	return name == "index" || name == "HEAD" || name == "packed-refs" || name == "shallow" || strings.Contains("/"+file, "/refs/")
}

// read returns a small file of the folder, as the command saw it.
func (f *folder) read(name string) []byte {
	if found, _ := f.Box.Lookup(name); found.Exists() {
		return git.ReadEntry(found.Top)
	}
	host, _ := f.Host.Lookup(name)
	return git.ReadEntry(host)
}

func (s *Scan) copy(f *folder, e *tree.Entry) error {
	if e == nil {
		return nil
	}
	var made *tree.Entry
	var err error
	if e.IsDir() {
		if err = s.makeCopy(f); err == nil {
			made, err = f.copy.Lookup(".")
		}
		if made != nil {
			err = made.Imitate(e)
		}
	} else if err = s.makeCopy(f.parent); err == nil {
		err = s.copier.Copy(e, f.parent.copy, e.Name)
		made, _ = f.parent.copy.Lookup(e.Name)
	}
	_, tidyErr := s.tidy(made, true, true)
	return errors.Join(err, tidyErr)
}

func (s *Scan) makeCopy(f *folder) (err error) {
	switch {
	case f.copy != nil:
	case f.path == ".":
		if err = os.Mkdir(s.Target, 0o700); err == nil {
			f.copy, err = tree.Open(s.Target)
		}
	default:
		if err = s.makeCopy(f.parent); err == nil {
			err = unix.Mkdirat(f.parent.copy.Fd(), path.Base(f.path), 0o700)
		}
		if err == nil {
			made, _ := f.parent.copy.Lookup(path.Base(f.path))
			f.copy, err = made.Enter()
		}
	}
	return err
}

// keepEmpty is for a layer with no change.
func (s *Scan) keepEmpty() error {
	if !s.copies() {
		return nil
	}
	return os.MkdirAll(s.Target, 0o700)
}
