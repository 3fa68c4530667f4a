// Package patch writes changes in the form that `git apply` takes.
package patch

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/tree"
)

const (
	// maxText is the largest file that is compared by lines.
	maxText = 16 << 20
	// maxFile is the largest file in a patch, which is also git's bound.
	maxFile = 1<<30 - 1
	// sniffed is how far git looks for a NUL to call a file binary.
	sniffed = 8000
)

// Stat sums up one file's change.
type Stat struct {
	Binary         bool
	Added, Removed int
}

// side is one side of a change; its entry is nil where there is no file.
type side struct {
	*tree.Entry
	text   []byte
	binary bool
}

// Tracks reports whether git knows an entry's kind: files and links only.
func Tracks(e *tree.Entry) bool { return e.Type() == unix.S_IFLNK || e.Type() == unix.S_IFREG }

// Fits reports whether a patch can hold a side, which may be nil.
func Fits(e *tree.Entry) bool { return e == nil || e.Size <= maxFile }

func load(e *tree.Entry) (s side, err error) {
	if s.Entry = e; e == nil {
		return s, nil
	}
	if s.binary = e.Size > maxText; !s.binary {
		s.text, err = e.Read(maxText)
		s.binary = bytes.IndexByte(s.text[:min(len(s.text), sniffed)], 0) >= 0
	}
	return s, err
}

func (s side) mode() string {
	switch {
	case s.Type() == unix.S_IFLNK:
		return "120000"
	case s.Mode&0o100 != 0:
		return "100755"
	}
	return "100644"
}

// Write writes the patch from one entry to another. Either may be nil. With a
// nil writer it only counts.
func Write(to io.Writer, path string, old, current *tree.Entry) (Stat, error) {
	if old != nil && current != nil && old.Type() != current.Type() {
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
	case before.Entry == nil:
		return text + "new file mode " + after.mode() + "\n", true
	case after.Entry == nil:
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
	if s.Entry == nil {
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
