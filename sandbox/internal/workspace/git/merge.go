package git

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Merger works out how to apply or undo edits in the host's repository as it is now. Its caller holds their Locks.
type Merger struct {
	Host    Folder
	Objects *Objects
	Undo    bool
	// Tables is the new content of reftable's list, if the same transaction writes that.
	Tables []byte
	// Worktrees lists the HEAD files of the worktrees that the same transaction makes or removes.
	Worktrees []string
	// Operation is true if the same transaction applies an unfinished merge or rebase.
	Operation bool

	Writes    []Write
	Conflicts []Conflict

	// before and after are the refs without and with the Writes.
	before, after *Refs
	// shallow has the commits that will be listed as shallow.
	shallow map[string]bool
}

// Write replaces a file of the git folder. Empty content stands for no file.
type Write struct {
	File     string
	Was, Now []byte
}

// Conflict is a reason not to write. With --force, the Writes are made even so.
type Conflict struct {
	File, Reason string
	// Final is true if the Writes would leave the repository broken, so that nothing overrides it.
	Final bool
}

// Merge fills Writes and Conflicts. It also updates the edits, for the undo or apply that may follow those writes.
func (m *Merger) Merge(edits []Edit) {
	m.before, m.after, m.shallow = &Refs{Folder: m.Host}, &Refs{Folder: m.Host}, map[string]bool{}
	each := func(kind Kind, merge func(*Edit)) {
		for i := range edits {
			if edits[i].Kind == kind {
				merge(&edits[i])
			}
		}
	}
	for id := range strings.FieldsSeq(string(m.Host.Read("shallow"))) {
		m.shallow[id] = true
	}
	each(Shallow, m.shallowList)
	each(Ref, m.ref)
	each(Ref, m.checkout) // guard: one worktree on a branch
	m.writeRefs()
	m.after.Set(Tables, string(m.Tables))
	each(Log, m.log)
	each(Staging, m.index)
	// Deletions come early, since a file has to go before a folder can take its name. packed-refs
	// comes before those, or deleting a loose ref would uncover its old packed value.
	rank := func(w Write) int {
		return slices.Index([]bool{w.File == "shallow" || w.File == "packed-refs", len(w.Now) == 0, true}, true)
	}
	slices.SortStableFunc(m.Writes, func(a, b Write) int { return cmp.Compare(rank(a), rank(b)) })
	for i := range edits {
		edits[i].Context = m.after.Context(edits[i].File)
	}
}

func (m *Merger) conflict(file string, final bool, format string, args ...any) {
	if last := len(m.Conflicts) - 1; last < 0 || m.Conflicts[last].File != file || final && !m.Conflicts[last].Final {
		m.Conflicts = append(m.Conflicts, Conflict{file, fmt.Sprintf(format, args...), final})
	}
}

// isInContext reports whether the host is still on the branch or commit that an edit was made against.
func (m *Merger) isInContext(e *Edit) bool {
	others := func(context string) []string {
		return slices.DeleteFunc(strings.Fields(context), func(head string) bool { return slices.Contains(m.Worktrees, head) })
	}
	return slices.Equal(others(m.before.Context(e.File)), others(e.Context))
}

// require adds a conflict unless the repository will have some objects, and all that they refer to.
func (m *Merger) require(file string, ids ...string) {
	if id := m.Objects.missing(m.shallow, ids...); id != "" { // guard: a pruned object
		m.lacking(file, id)
	}
}

func (m *Merger) lacking(file, id string) {
	m.conflict(file, true, "the repository lacks the object %.12s", id)
}

// move returns the value to write where the host now has the value now, and whether that overwrites a change of the host's.
func (m *Merger) move(c *Change, now string) (value string, conflicts bool) {
	switch {
	case !m.Undo:
		c.Was = now
		return c.New, now != c.Old && now != c.New // guard: a ref's old value
	case c.Was == c.New || now == c.Was:
		return now, false // the host made the change, or took it back, itself
	case now != c.New:
		// A forced undo keeps the host's value as the new side, so that an apply brings it back.
		c.Old, c.New = c.Was, now
		return c.Was, true
	}
	return c.Was, false
}

func (m *Merger) ref(e *Edit) {
	now := m.before.Value(e.File)
	value, conflicts := m.move(&e.Changes[0], now)
	switch {
	case value == now:
		return
	case conflicts || e.Unknown && !m.Undo:
		m.conflict(e.File, false, "the host has moved it too")
	case !m.isInContext(e): // guard: the branch that is checked out
		m.conflict(e.File, false, "the host has another commit or branch checked out now")
	}
	m.require(e.File, value)
	m.after.Set(e.File, value)
}

// checkout keeps git's rule that a branch is checked out in only one worktree. After a commit in one, the other's index would revert it.
func (m *Merger) checkout(e *Edit) {
	branch := Branch(m.after.set[e.File])
	if inWorktree(e.File) != "HEAD" || branch == "" {
		return
	}
	isBare := slices.Contains(ValuesIn(m.Host.Read("config"), "core.bare"), "true")
	for head := range strings.FieldsSeq(m.after.Context(branch)) {
		if head != e.File && !slices.Contains(m.Worktrees, head) && (!isBare || head != "HEAD" && e.File != "HEAD") {
			m.conflict(e.File, false, "another worktree has %s checked out now", strings.TrimPrefix(branch, "refs/heads/"))
		}
	}
}

func (m *Merger) writeRefs() {
	unpacked := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(m.after.set)) {
		value := m.after.set[name]
		if value == "" {
			unpacked[name] = true
			m.write(name, nil)
			continue
		}
		if m.before.Value(name) == "" {
			if other := m.after.collision(name); other != "" {
				m.conflict(name, true, "git cannot have it beside %s", other)
			}
		}
		m.write(name, []byte(value+"\n"))
	}
	if len(unpacked) > 0 {
		m.write("packed-refs", withoutPacked(m.Host.Read("packed-refs"), unpacked))
	}
}

func (m *Merger) write(file string, now []byte) {
	if was := m.Host.Read(file); !slices.Equal(was, now) {
		m.Writes = append(m.Writes, Write{file, was, now})
	}
}

// ends returns the lines that an edit of a list removes, and those that it adds.
func (m *Merger) ends(e *Edit) (from, to string) {
	if m.Undo {
		return e.Changes[0].New, e.Changes[0].Old
	}
	return e.Changes[0].Old, e.Changes[0].New
}

// log edits a reflog, and leaves the host's own lines where they are.
func (m *Merger) log(e *Edit) {
	from, to := m.ends(e)
	now := string(m.Host.Read(e.File))
	for line := range strings.Lines(withoutLines(to, now)) {
		ids := strings.Fields(line)
		m.require(e.File, ids[:min(2, len(ids))]...)
	}
	at := strings.LastIndex("\n"+now, "\n"+from)
	if e.File == stashLog && (at < 0 || e.Unknown && !m.Undo) { // guard: the list of stashes
		m.conflict(e.File, false, "the host has changed the list of stashes too")
	}
	if at >= 0 {
		now = now[:at] + to + now[at+len(from):]
	} else {
		now = withoutLines(now, withoutLines(from, to)) + withoutLines(to, from)
	}
	m.write(e.File, []byte(now))
}

// shallowList never conflicts. An undo removes no objects, so a commit stays listed while it lacks a parent.
func (m *Merger) shallowList(e *Edit) {
	from, to := m.ends(e)
	for id := range strings.FieldsSeq(from) {
		if m.Objects.hasParents(id) { // guard: shallow commits
			delete(m.shallow, id)
		}
	}
	for id := range strings.FieldsSeq(to) {
		if isID(id) && m.Objects.lacks(id) == "" {
			m.shallow[id] = true
		}
	}
	var list []byte
	for _, id := range slices.Sorted(maps.Keys(m.shallow)) {
		list = append(append(list, id...), '\n')
	}
	m.write(e.File, list)
}
