// Package patch writes changes in the form that `git apply` takes.
package patch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/tree"
)

const (
	// MaxText is the largest file that is compared by lines.
	MaxText = 16 << 20
	// maxFile is the largest file in a patch, which is also git's bound.
	maxFile = 1<<30 - 1
)

// Stat sums up one file's change.
type Stat struct {
	Binary         bool
	Added, Removed int
}

// Side is one side of a change: a file or a link, which is all that git knows.
type Side struct {
	Mode uint32
	Size int64
	Open func() (io.ReadCloser, error)
}

// SideOf returns nil for an entry that is neither a file nor a link.
func SideOf(e *tree.Entry) *Side {
	switch {
	case e.IsFile():
		return &Side{e.Mode, e.Size, func() (io.ReadCloser, error) { return e.Open() }}
	case e == nil || e.Type() != unix.S_IFLNK:
		return nil
	}
	text, err := e.Readlink()
	return &Side{e.Mode, int64(len(text)), func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(text)), err }}
}

func (s *Side) isLink() bool { return s.Mode&unix.S_IFMT == unix.S_IFLNK }

// side is a Side with its text loaded, unless that is too large. The Side is nil where there is no file.
type side struct {
	*Side
	text   []byte
	binary bool
}

// Fits reports whether a patch can hold a side, which may be nil.
func Fits(s *Side) bool { return s == nil || s.Size <= maxFile }

func load(from *Side) (s side, err error) {
	if s.Side = from; from == nil {
		return s, nil
	}
	if s.binary = s.Size > MaxText; !s.binary {
		text := bytes.NewBuffer(make([]byte, 0, s.Size))
		err = s.readInto(text)
		s.text, s.binary = text.Bytes(), !git.IsText(text.Bytes())
	}
	return s, err
}

// Content returns nil for a nil Side, and for one that cannot be read or is too large to compare by lines.
func (s *Side) Content() []byte {
	if loaded, err := load(s); err == nil {
		return loaded.text
	}
	return nil
}

func (s side) readInto(to io.Writer) error {
	file, err := s.Open()
	if err != nil {
		return err
	}
	_, err = io.CopyN(to, file, s.Size)
	return errors.Join(err, file.Close())
}

func (s side) mode() string {
	switch {
	case s.isLink():
		return "120000"
	case s.Mode&0o100 != 0:
		return "100755"
	}
	return "100644"
}

// Write writes the patch from one side to another. Either may be nil. With a
// nil writer it only counts.
func Write(to io.Writer, path string, old, current *Side) (Stat, error) {
	if old != nil && current != nil && old.isLink() != current.isLink() {
		removed, err := Write(to, path, old, nil)
		if err != nil {
			return removed, err
		}
		added, err := Write(to, path, nil, current)
		return Stat{removed.Binary || added.Binary, added.Added, removed.Removed}, err
	}
	before, err := load(old)
	if err != nil {
		return Stat{}, err
	}
	after, err := load(current)
	if err != nil {
		return Stat{}, err
	}
	if before.binary || after.binary {
		if to == nil {
			return Stat{Binary: true}, nil
		}
		return Stat{Binary: true}, writeBinary(to, path, before, after)
	}
	return writeText(to, path, before, after)
}

func header(path string, before, after side) (text string, modeChanges bool) {
	text = fmt.Sprintf("diff --git %s %s\n", quote("a/"+path), quote("b/"+path))
	switch {
	case before.Side == nil:
		return text + "new file mode " + after.mode() + "\n", true
	case after.Side == nil:
		return text + "deleted file mode " + before.mode() + "\n", true
	case before.mode() != after.mode():
		return text + "old mode " + before.mode() + "\nnew mode " + after.mode() + "\n", true
	}
	return text, false
}

func writeText(to io.Writer, path string, before, after side) (stat Stat, err error) {
	var hunks []byte
	if unified := diff.Diff("a", before.text, "b", after.text); unified != nil {
		hunks = unified[bytes.Index(unified, []byte("\n@@"))+1:]
	}
	stat.Added, stat.Removed = bytes.Count(hunks, []byte("\n+")), bytes.Count(hunks, []byte("\n-"))
	text, modeChanges := header(path, before, after)
	if to == nil || hunks == nil && !modeChanges {
		return stat, nil
	}
	if hunks != nil {
		text += "--- " + label("a/"+path, before) + "\n+++ " + label("b/"+path, after) + "\n"
	}
	_, err = fmt.Fprintf(to, "%s%s", text, hunks)
	return stat, err
}

func label(path string, s side) string {
	if s.Side == nil {
		return "/dev/null"
	}
	// The tab marks the end of a name that has spaces.
	if quoted := quote(path); quoted != path || !strings.Contains(path, " ") {
		return quoted
	}
	return path + "\t"
}

// quote spells a name as git does.
func quote(name string) string {
	var quoted strings.Builder
	for _, b := range []byte(name) {
		switch {
		case b == '"' || b == '\\':
			quoted.Write([]byte{'\\', b})
		case b < ' ' || b > '~':
			fmt.Fprintf(&quoted, `\%03o`, b)
		default:
			quoted.WriteByte(b)
		}
	}
	if quoted.Len() == len(name) {
		return name
	}
	return `"` + quoted.String() + `"`
}
