package changes

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/git"
	"box/sandbox/internal/tree"
	"box/sandbox/internal/view"
)

// PinnedIndex is a repository's git index as the run began. Git replaces that
// file and never rewrites it, so holding it open keeps the old one for free.
type PinnedIndex struct {
	Path string

	view   *view.View
	file   *os.File
	digest func() []byte
	// masked holds the files that git was told not to look at.
	masked map[string]bool
}

// PinIndex returns nil if the view has no repository with an index.
func PinIndex(v *view.View) *PinnedIndex {
	if v.Repository == nil {
		return nil
	}
	x := &PinnedIndex{Path: v.Repository.Dir + "/index", view: v}
	var err error
	if x.file, err = os.OpenFile(x.Path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0); err != nil {
		return nil
	}
	x.digest = sync.OnceValue(func() []byte {
		if index := x.parse(); index != nil {
			return index.Digest()
		}
		return nil
	})
	return x
}

// Close lets go of the index, if there is one.
func (x *PinnedIndex) Close() {
	if x != nil {
		_ = x.file.Close()
	}
}

func (x *PinnedIndex) parse() *git.Index {
	data, _ := io.ReadAll(io.NewSectionReader(x.file, 0, git.MaxIndex)) // what is cut short does not parse
	return git.ParseIndex(data)
}

// Mask returns an index for the jail in which the tracked files that it cannot
// see are assumed unchanged, or nil if there are none. Git would otherwise take
// them for deleted, and `git add -A` would make that true.
func (x *PinnedIndex) Mask() []byte {
	if x == nil || len(x.view.Hidden) == 0 && x.view.Repository.Top == x.view.Workspace {
		return nil
	}
	index := x.parse()
	if index == nil {
		return nil
	}
	x.masked = index.AssumeUnchanged(true, func(name string) bool {
		inside, ok := strings.CutPrefix(filepath.Join(x.view.Repository.Top, name), x.view.Workspace+"/")
		return !ok || x.view.Hides(inside)
	})
	if len(x.masked) == 0 {
		return nil
	}
	return index.Bytes()
}

func (x *PinnedIndex) is(host string, e *tree.Entry) bool {
	return x != nil && e != nil && e.Name == "index" && e.Type() == unix.S_IFREG && host+"/"+e.Path == x.Path
}

// unchanged reports whether an entry is this index, and stages what it did.
func (x *PinnedIndex) unchanged(host string, e *tree.Entry) bool {
	return x.is(host, e) && e.Size <= git.MaxIndex && x.digest() != nil && bytes.Equal(x.digest(), meaning(e))
}

// settle takes the mask off the jail's index, and reports whether that leaves no change.
func (x *PinnedIndex) settle(host string, e *tree.Entry) bool {
	if x.is(host, e) && len(x.masked) > 0 {
		data, _ := e.Read(git.MaxIndex)
		if index := git.ParseIndex(data); index != nil && len(index.AssumeUnchanged(false, func(name string) bool { return x.masked[name] })) > 0 {
			// In place, which needs no space. Git judges its cache by the file's time.
			if file, err := os.OpenFile(e.Link(), os.O_WRONLY|unix.O_NOFOLLOW, 0); err == nil {
				_, _ = file.Write(index.Bytes())
				_, _ = file.Close(), e.SetMtime(e.Mtim.Nano())
			}
		}
	}
	return x.unchanged(host, e)
}
