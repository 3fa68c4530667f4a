// Package fetch copies the files that match a job's globs, once the job has ended. It
// follows no link, opens nothing but folders and regular files, and enters no other mount.
package fetch

import (
	"errors"
	"io"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"box/receipt"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/workspace/tree"
)

// One fetch returns at most so many files, and so many bytes whatever the output limit.
const (
	MaxFiles = 10_000
	MaxBytes = 1 << 30
)

// Glob is a path in the jail, and a pattern for what lies below it. With no pattern it takes a file, or all of a folder.
type Glob struct{ Base, Pattern string }

// Reaches reports whether the glob may match something at or below a path.
func (g Glob) Reaches(at string) bool {
	if !plan.Within(at, g.Base) || at == g.Base {
		return plan.Within(g.Base, at)
	}
	return g.Pattern == "" || strings.Contains(g.Pattern, "**") || strings.Count(g.below(at), "/") <= strings.Count(g.Pattern, "/")
}

func (g Glob) matches(at string) bool {
	return plan.Within(at, g.Base) && (g.Pattern == "" || at != g.Base && doublestar.MatchUnvalidated(g.Pattern, g.below(at)))
}

func (g Glob) below(at string) string { return strings.TrimPrefix(at[len(g.Base):], "/") }

// Mount is one of the jail's, at Path. This process has it at Place.
type Mount struct{ Path, Place string }

// Request says what to fetch. Room is for the files' contents together, and negative for no limit.
type Request struct {
	Globs  []Glob
	Mounts []Mount
	Room   int64
}

// Match is a path in the jail that one of the globs matched, which is the Glob'th. A file has its Size, and anything else the Reason why it is left out.
type Match struct {
	Path   string
	Glob   int
	Size   int64
	Reason string
}

// Result lists the files in the order in which their contents were written, and the first of those that were left out.
type Result struct {
	Files, Skipped []Match
	SkippedTotal   int
	// LacksRoom is true if a file was left out for the Request's Room.
	LacksRoom bool
}

type fetcher struct {
	Request
	Result
	to      io.WriterAt
	written int64
	isLate  func() bool
	seen    map[string]bool
}

// Do writes the files' contents one after another. Each is whole, or left out. It stops looking once isLate is true.
func Do(request Request, to io.WriterAt, isLate func() bool) (Result, error) {
	f := &fetcher{Request: request, to: to, isLate: isLate, seen: map[string]bool{}}
	// The earlier globs get the room first.
	for i, glob := range f.Globs {
		for _, m := range f.Mounts {
			if !glob.Reaches(m.Path) {
				continue
			}
			top, err := tree.Open(m.Place)
			if err != nil {
				return Result{}, err
			}
			err = f.search(top, m.Path, i)
			if top.Close(); err != nil {
				return Result{}, err
			}
		}
	}
	return f.Result, nil
}

// search looks in a folder that the jail has at a path.
func (f *fetcher) search(dir *tree.Dir, at string, glob int) (err error) {
	var names []string
	if base := f.Globs[glob].Base; !plan.Within(at, base) {
		next, _, _ := strings.Cut(strings.TrimPrefix(base[len(at):], "/"), "/")
		names = []string{next}
	} else if names, err = dir.Names(); err != nil {
		f.skip(Match{Path: at, Glob: glob}, receipt.Unreadable)
	}
	for _, name := range names {
		if f.isLate() {
			f.skip(Match{Path: at, Glob: glob}, receipt.OverBound)
			break
		}
		if err := f.visit(dir, name, Match{Path: path.Join(at, name), Glob: glob}); err != nil {
			return err
		}
	}
	return nil
}

func (f *fetcher) visit(dir *tree.Dir, name string, m Match) error {
	glob := f.Globs[m.Glob]
	if !glob.Reaches(m.Path) {
		return nil
	}
	switch e, err := dir.Lookup(name); {
	case err != nil:
		f.skip(m, receipt.Unreadable)
	case e == nil || isMountPoint(e): // guard: a fetch enters no other mount
	case len(m.Path) > unix.PathMax:
		f.skip(m, receipt.OverBound)
	case e.IsDir():
		below, _ := e.Enter()
		if below == nil {
			f.skip(m, receipt.Unreadable)
			return nil
		}
		defer below.Close()
		return f.search(below, m.Path, m.Glob)
	case e.Type() == unix.S_IFLNK && (glob.matches(m.Path) || plan.Within(glob.Base, m.Path)):
		f.skip(m, receipt.Symlink)
	case glob.matches(m.Path) && !f.seen[m.Path]:
		return f.take(e, m)
	}
	return nil
}

func isMountPoint(e *tree.Entry) bool {
	var s unix.Statx_t
	return unix.Statx(e.Parent.Fd(), e.Name, unix.AT_SYMLINK_NOFOLLOW, 0, &s) != nil || s.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

func (f *fetcher) take(e *tree.Entry, m Match) error {
	switch m.Size = e.Size; {
	case !e.IsFile():
		f.skip(m, receipt.NotAFile)
	case !utf8.ValidString(m.Path): // guard: a fetched name is not rewritten
		f.skip(m, receipt.NameNotUTF8)
	case f.Room >= 0 && e.Size > f.Room-f.written: // guard: fetched files count as output
		f.LacksRoom = true
		f.skip(m, receipt.OverOutput)
	case len(f.Files) == MaxFiles || e.Size > MaxBytes-f.written: // guard: a fetch is bounded
		f.skip(m, receipt.OverBound)
	default:
		return f.copy(e, m)
	}
	return nil
}

func (f *fetcher) copy(e *tree.Entry, m Match) error {
	file, err := e.Open()
	if err != nil {
		f.skip(m, receipt.Unreadable)
		return nil
	}
	defer file.Close()
	// The host may be changing a file of the workspace, which then has another size.
	if m.Size, err = io.CopyN(io.NewOffsetWriter(f.to, f.written), file, e.Size); errors.Is(err, io.EOF) {
		err = nil
	}
	f.Files, f.written, f.seen[m.Path] = append(f.Files, m), f.written+m.Size, true
	return err
}

func (f *fetcher) skip(m Match, reason string) {
	if f.seen[m.Path] {
		return
	}
	if f.SkippedTotal++; len(f.Skipped) < receipt.MaxListed {
		m.Reason = reason
		f.Skipped, f.seen[m.Path] = append(f.Skipped, m), true
	}
}
