package baseline

import (
	"bytes"
	"path"

	"box/sandbox/internal/workspace/contents"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

// The largest files whose content is kept for a diff or a merge.
const (
	maxText   = 16 << 20
	maxBinary = 1 << 20
)

// Archive hashes files, and keeps their content until Room, in bytes, is used up.
type Archive struct {
	// Contents is nil for an Archive that only hashes.
	Contents *contents.Store
	Room     int64
	// Stop is called between blocks. Once it returns true, no more files are read.
	Stop func() bool
}

// Read returns a stamp with its Hash, unless it was stopped.
func (a *Archive) Read(e *tree.Entry) *stamp.Stamp {
	s := stamp.Of(e)
	if !s.HasContent() || a.Stop() {
		return s
	}
	if a.Contents == nil || e.Size > min(maxText, a.Room) || e.Size > max(e.Allocated(), maxBinary) {
		s.Hash = stamp.Sum(e, a.Stop)
	} else if data, err := e.Read(maxText); err == nil {
		if s.Hash = stamp.SumOf(e, data); (e.Size <= maxBinary || git.IsText(data)) && a.Contents.Put(s.Hash, data) {
			a.Room -= e.Size
		}
	}
	return s
}

// ReadGit is Read for a ref, a reflog or an index, whose content is always kept. sibling reads another file of its folder.
func (a *Archive) ReadGit(e *tree.Entry, sibling func(name string) []byte) *stamp.Stamp {
	s := stamp.Of(e)
	if data := git.ReadEntry(e); data != nil {
		s.Hash = a.keepGit(e, data, sibling)
	}
	return s
}

// keepGit joins a split index with its shared part, which git may have deleted by the time that it is needed.
func (a *Archive) keepGit(e *tree.Entry, data []byte, sibling func(name string) []byte) (hash []byte) {
	hash = stamp.SumOf(e, data)
	if path.Base(e.Path) == "index" && bytes.Contains(data, []byte("link")) {
		if index := git.ReadIndex(data, sibling); index != nil {
			data = index.Bytes()
		}
	}
	a.Contents.Put(hash, data)
	return hash
}
