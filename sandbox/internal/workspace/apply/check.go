package apply

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/sqlite"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

// ErrDamaged reports a run whose stored files are not what its manifest says.
var ErrDamaged = errors.New("is missing or altered in the store")

// Conflict is a path that cannot move.
type Conflict struct {
	// Path is relative to the workspace.
	Path string
	// Reason is "" for the usual one, that the host has changed the path too.
	Reason string
	// Open is true if a host program has it open for writing. Log is then true if it is a text file.
	Open, Log bool
	// Final is true if --force does not override it.
	Final bool
	// Mergeable is true if both sides and the baseline are text files. Git is true for a ref or an index.
	Mergeable, Git bool
	// Raced is true if the baseline is unknown.
	Raced bool

	// whole is the Path, or the repository around it if the run made or deleted that. "" means the Path too.
	whole string
}

// leftOut is the path that a partial move must skip because of this conflict.
func (c Conflict) leftOut() string { return cmp.Or(c.whole, c.Path) } // guard: a whole repository

// checker compares the chosen changes of one layer with the host and with the store, before anything moves.
type checker struct {
	*Transaction
	layer *changes.Layer
	// moved is true if box has moved these files before, which changed their ctimes.
	moved bool
	// store is the run's volume. A file on any other has to be copied.
	store tree.Volume
	// inherits is true if a new file must be made on the host, to get its folder's group and ACL.
	inherits  bool
	conflicts []Conflict
}

// checkedFolder is one folder, open on the host and in the store; either may be nil.
type checkedFolder struct {
	at           string
	host, stored *tree.Dir
	volume       tree.Volume
	anchor       string
	// gone is true if the host has removed a folder that was to stay, and leaving if the move removes this one.
	gone, leaving bool
	// databases has the host's SQLite databases here, each with whether its data is still the baseline's.
	databases map[string]bool
}

func (c *checker) stop() bool { return c.Checkpoint() != nil }

func (c *checker) check(at string, it *item, in *checkedFolder) error {
	if it.Git {
		it.walk(at, func(_ string, it *item) { it.skips, it.whole = true, false })
		return nil
	}
	now, hostErr := in.host.Lookup(it.Name)
	stored, storeErr := in.stored.Lookup(it.Name)
	if err := errors.Join(hostErr, storeErr); err != nil {
		return err
	}
	it.found, it.anchor = stamp.Of(now), in.anchor
	if it.inherits = c.inherits && now == nil && !c.Undo; it.inherits && it.anchor == "" {
		it.anchor = "."
	}
	isGone := now == nil && it.expected.IsDir() && it.wanted.IsDir()
	if it.skips = c.Undo && it.Skipped && it.moves; !it.skips && !isGone {
		c.judge(at, it, now, in)
	}
	if err := c.checkStored(at, it, stored); err != nil {
		return err
	}
	it.whole = it.whole && !it.skips && (!it.wanted.IsDir() || stored.IsDir())
	isNewTree := now == nil && it.expected == nil && it.whole
	conflictsBefore := len(c.conflicts)
	if !c.Fresh || !isNewTree {
		if err := c.checkBelow(at, it, in, now, stored); err != nil {
			return err
		}
	}
	// A folder that the host has removed is a conflict only if something has to move into it.
	if isGone && !it.skips {
		needed := it.wanted.Mode != it.expected.Mode || slices.ContainsFunc(it.children, func(child *item) bool { return !child.skips })
		if it.skips, it.forced, it.whole = !needed, needed, false; needed {
			c.conflicts = slices.Insert(c.conflicts, conflictsBefore, Conflict{Path: c.layer.Shown(at)})
		}
	}
	return nil
}

// checkStored compares what is to reach the host with its stamp, so that a damaged store is never applied.
func (c *checker) checkStored(at string, it *item, stored *tree.Entry) error {
	switch {
	case it.skips || it.merged != "" || it.wanted == nil:
	case it.wanted.IsDir():
		// The folder in the store may have been made only to hold files, with none of its own attributes.
		if it.moves && !it.found.IsDir() && stored.IsDir() {
			return setAttributes(stored, it.wanted)
		}
	case stored == nil || stored.Type() != it.wanted.Type() || stored.Size != it.wanted.Size,
		it.wanted.Hash != nil && !c.Fresh && !it.wanted.SameContent(stored, c.stop): // guard: a stored hash
		if err := c.Checkpoint(); err != nil {
			return err
		}
		return fmt.Errorf("%s %w", c.layer.Shown(at), ErrDamaged)
	case it.wanted.Hash == nil && (it.found != nil || !c.Fresh):
		// An undo needs the hash, and so does a recovery, to tell whether a swap was done.
		it.wanted.Hash = stamp.Sum(stored, c.stop)
	}
	return nil
}

// judge decides whether an item moves as it is, needs no move, or conflicts.
func (c *checker) judge(at string, it *item, now *tree.Entry, in *checkedFolder) {
	conflict := Conflict{Path: c.layer.Shown(at)}
	isCache := changes.IsCache("/" + conflict.Path)
	conflicts := c.conflicting(it, now, in)
	switch {
	case it.skips:
		return
	case isCache && (in.gone || conflicts && it.wanted != nil && !c.Undo):
		it.skips = true
		return
	case isCache, it.expected == nil && it.wanted == nil && c.Remains.has(conflict.Path, now): // guard: what git keeps of an undone commit
		conflicts = false
	case conflicts && c.useMerged(at, it, now, in):
		conflicts = false
	}
	conflict.Raced, conflict.Git = it.Raced && !c.Undo, strings.Contains("/"+conflict.Path, "/.git/")
	conflict.Mergeable = conflicts && !conflict.Raced && !conflict.Git && it.expected.IsFile() && it.wanted.IsFile() && isText(now)
	if strings.Contains(conflict.Path, "/reftable/") && conflict.Git {
		conflict.Reason, conflict.Final, conflict.Git = "both sides moved refs, and box cannot merge reftable", true, false
	}
	it.forced = conflicts
	switch err := now.HasWriters(); {
	case err != nil && isCache && !in.leaving:
		it.skips = true
	case err != nil:
		c.conflicts = append(c.conflicts, inUse(conflict.Path, now, err))
	case conflicts:
		c.conflicts = append(c.conflicts, conflict)
	}
	// File times are coarse, so a file that has just changed could change again with the same ctime.
	it.racy = it.found.HasContent() && (now.Ctim.Nsec == 0 || tree.Now().Sub(time.Unix(now.Ctim.Unix())) < 20*time.Millisecond)
	if it.racy && it.found.Hash == nil {
		it.found.Hash = stamp.Sum(now, c.stop)
	}
}

func inUse(shown string, e *tree.Entry, cause error) Conflict {
	if errors.Is(cause, tree.ErrNotOwner) {
		return Conflict{Path: shown, Reason: "it has another owner, so box cannot tell whether a program is writing it"}
	}
	return Conflict{Path: shown, Open: true, Log: isText(e) && sqlite.Main(e.Name) == e.Name, Final: true} // guard: no force for an open file
}

func isText(e *tree.Entry) bool {
	start := e.Head(git.TextProbe)
	return start != nil && git.IsText(start)
}

// conflicting reports whether the host has changed an item too. It sets skips where no file has to move.
func (c *checker) conflicting(it *item, now *tree.Entry, in *checkedFolder) bool {
	isDatabase, sameData := c.database(it, in)
	unknown := it.Raced && !c.Undo // guard: an unknown baseline
	switch {
	case now == nil && it.wanted == nil:
		it.skips = true // both sides deleted it
	case now.IsDir() && it.wanted.IsDir() && it.expected == nil:
		// Both made the folder.
	case now.IsDir() && it.expected.IsDir():
		changesMode := it.wanted.IsDir() && it.wanted.Mode != it.expected.Mode
		return changesMode && now.Mode != it.wanted.Mode && (unknown || now.Mode != it.expected.Mode)
	case !unknown && it.expected.Matches(now, c.moved, c.stop):
		if now != nil {
			it.found.Hash = it.expected.Hash
		}
	case isDatabase && !now.IsDir() && (sameData || strings.HasSuffix(it.Name, sqlite.Memory)):
	case it.wanted.HasContent() && it.wanted.Hash != nil && it.wanted.Matches(now, true, c.stop):
		// Both sides reached the same bytes. An undo still has to take the run's side back into the store.
		it.skips, it.found.Hash = !c.Undo, it.wanted.Hash
	case !unknown && !isDatabase && isOnlyTouched(it):
		it.skips = true
	default:
		return true // guard: conflicts
	}
	return false
}

// isOnlyTouched reports that the two sides of a change differ only in their times.
func isOnlyTouched(it *item) bool {
	return it.expected.HasContent() && it.wanted != nil && it.expected.Mode == it.wanted.Mode && it.expected.Hash != nil && bytes.Equal(it.expected.Hash, it.wanted.Hash)
}

// database reports whether an item is part of an SQLite database on the host, and whether that still has the baseline's data.
func (c *checker) database(it *item, in *checkedFolder) (is, sameData bool) {
	main := sqlite.Main(it.Name)
	if sameData, is = in.databases[main]; is || main == it.Name && !it.found.IsFile() {
		return is, sameData
	}
	host := in.host.Get(main)
	if !sqlite.IsDatabase(host) {
		return false, false
	}
	if it.State != nil && !c.Undo {
		states := sqlite.States(host, in.host.Get(main+sqlite.Log), c.stop)
		sameData = len(states) > 0 && bytes.Equal(states[len(states)-1][:], it.State)
	}
	if in.databases == nil {
		in.databases = map[string]bool{}
	}
	in.databases[main] = sameData
	return true, sameData
}

// checkDatabases checks the files of a database that do not move with the rest. A log of another version would corrupt it.
func (c *checker) checkDatabases(parent *item, in *checkedFolder) {
	for _, child := range parent.children {
		main := sqlite.Main(child.Name)
		if _, is := in.databases[main]; !is || child.skips {
			continue
		}
		delete(in.databases, main)
		for _, name := range sqlite.Files(main) {
			e := in.host.Get(name)
			if e == nil || slices.ContainsFunc(parent.children, func(other *item) bool { return other.Name == name && !other.skips }) {
				continue
			}
			shown := c.layer.Shown(tree.Join(in.at, name))
			if err := e.HasWriters(); err != nil {
				c.conflicts = append(c.conflicts, inUse(shown, e, err))
			} else if e.Size > 0 && name != main && name != main+sqlite.Memory && parent.Child(name) == nil {
				c.conflicts = append(c.conflicts, Conflict{Path: shown, Reason: "it holds rows of the host's; open and close the database to move them in", Final: true})
			}
		}
	}
}

// useMerged gives an item its merged file, if there is one and the host has not changed the path since the merge.
func (c *checker) useMerged(at string, it *item, now *tree.Entry, in *checkedFolder) bool {
	merged, found := c.Merged[c.layer.Shown(at)]
	if !found || !merged.Host.Matches(now, true, c.stop) {
		return false
	}
	it.wanted, it.merged, it.found.Hash = merged.Result, merged.File, merged.Host.Hash
	if it.anchor == "" {
		it.anchor = in.at
	}
	return true
}

func (c *checker) checkBelow(at string, it *item, in *checkedFolder, now, stored *tree.Entry) (err error) {
	if len(it.children) == 0 && (!now.IsDir() || it.wanted.IsDir()) {
		return nil
	}
	below := &checkedFolder{at: at, volume: in.volume, anchor: in.anchor, leaving: !it.wanted.IsDir()}
	below.gone = in.gone || !now.IsDir() && (it.skips || it.expected.IsDir() && it.wanted.IsDir())
	if below.host, err = now.Enter(); err != nil {
		return err
	}
	defer below.host.Close()
	if below.stored, err = stored.Enter(); err != nil {
		return err
	}
	defer below.stored.Close()
	if below.host != nil {
		if below.volume = below.host.Volume(); below.volume == c.store {
			below.anchor = ""
		} else if below.volume != in.volume {
			below.anchor = at
		}
		if !it.wanted.IsDir() && !it.skips {
			if err := it.addHostsEntries(below.host, c.Undo); err != nil {
				return err
			}
		}
	}
	for _, child := range it.children {
		if err := c.check(tree.Join(at, child.Name), child, below); err != nil {
			return err
		}
		it.whole = it.whole && child.whole
	}
	c.checkDatabases(it, below) // guard: a database's log
	return nil
}

// addHostsEntries adds items for what the host has put in a folder that is to be removed. Each is a
// conflict, and with force it moves into the store like any other old side.
func (it *item) addHostsEntries(host *tree.Dir, undo bool) error {
	known := make(map[string]bool, len(it.children))
	for _, child := range it.children {
		known[child.Name] = true
	}
	names, err := host.Names()
	var added []*changes.Node
	for _, name := range names {
		if known[name] {
			continue
		}
		node := it.Child(name)
		if node == nil {
			node = &changes.Node{Name: name, Applied: undo}
			added = append(added, node)
		}
		it.children = append(it.children, &item{Node: node, moves: true, whole: true})
	}
	it.Children = append(it.Children, added...)
	it.Sort()
	return err
}
