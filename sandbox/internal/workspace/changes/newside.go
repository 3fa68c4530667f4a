package changes

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"time"

	"box/sandbox/internal/workspace/baseline"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

func (s *Scan) inPlace() bool { return s.Target == s.Layers[0] }

func (s *Scan) copies() bool { return s.Target != "" && !s.inPlace() }

// keepNewSide hashes the command's version of the path, and copies it to the Target unless that is the layer itself.
func (p *scanned) keepNewSide() error {
	s, node, current := p.scan, p.node, p.found.Entry()
	if s.Target == "" {
		return nil
	}
	if current != nil && !current.IsDir() {
		node.New = s.stampOf(p.parent, current)
	}
	if !s.copies() {
		return nil
	}
	if node.Old != nil {
		if data, kept := s.Bases.Contents.Get(node.Old.Hash); kept {
			s.archive.Contents.Put(node.Old.Hash, data)
		}
	}
	if node.Take = p.Bases.Base().Take; node.New != nil {
		node.Own = new(*node.New)
		// A file that is open, or was just written, could change with no new ctime. With 0, its content is compared.
		if current != nil && (current.HasWriters() != nil || time.Since(time.Unix(current.Ctim.Unix())) < time.Second) {
			node.Own.Ctime = 0
		}
	}
	if err := s.copy(p.path, current); err != nil {
		return fmt.Errorf("copy the box's files: %w", err)
	}
	return nil
}

// stampOf hashes a file of the folder f, and keeps its content unless no diff will need that.
func (s *Scan) stampOf(f *scanned, e *tree.Entry) *stamp.Stamp {
	if known := s.linked[e.Ino]; known != nil && known.Untouched(e) && e.Name != "index" {
		return new(*known)
	}
	archive, at := &s.archive, "/"+s.layer.Shown(e.Path)
	_, gitFile, inGit := strings.Cut(at, ".git/")
	switch {
	case inGit && s.copies() && e.IsFile() && isRefLogOrIndex(gitFile):
		// After an apply, the named box's next changes are compared with this content.
		return archive.ReadGit(e, f.ReadFile)
	case inGit || IsCache(at) || strings.Contains(at, "/node_modules/"):
		archive = &baseline.Archive{Stop: s.stop}
	}
	read := archive.Read(e)
	if e.Nlink > 1 {
		s.linked[e.Ino] = read
	}
	return read
}

// isRefLogOrIndex takes a path in a git folder, which may be in a submodule's.
func isRefLogOrIndex(file string) bool {
	name := path.Base(file)
	return name == "index" || name == "HEAD" || name == "packed-refs" || name == "shallow" || strings.Contains("/"+file, "/refs/")
}

// copy puts an entry in the Target. A folder comes after its entries, which would change its time.
func (s *Scan) copy(at string, e *tree.Entry) error {
	if e == nil {
		return nil
	}
	folder, name := path.Dir(at), e.Name
	if e.IsDir() {
		folder, name = at, "."
	}
	dir, err := s.target.MakeDir(folder, 0o700)
	if dir == nil {
		return cmp.Or(err, fs.ErrNotExist)
	}
	if !e.IsDir() {
		err = s.copier.Copy(e, dir, name)
	} else if made := dir.Get(name); made != nil {
		err = made.CopyAttributesOf(e)
	}
	_, cleanErr := s.sanitize(dir.Get(name), true, true)
	return errors.Join(err, cleanErr)
}
