package git

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Merger works out how to do or undo edits in a repository as it is now. Its caller holds their Locks.
type Merger struct {
	Host    Folder
	Objects *Objects
	Undo    bool
	// Tables is what that file will hold, if it is written beside the edits.
	Tables []byte
	// Worktrees lists the HEADs of those that are made or removed beside the edits.
	Worktrees []string

	Writes    []Write
	Conflicts []Conflict

	before, after *Refs
}

// Write replaces a file of the git folder. Empty content stands for no file.
type Write struct {
	File     string
	Was, Now []byte
}

// Conflict is a reason not to write. The Writes override it.
type Conflict struct {
	File, Reason string
	// Final is true if git would find the repository broken after that.
	Final bool
}

// Merge fills Writes and Conflicts, and changes the edits to what they are once those are written.
func (m *Merger) Merge(edits []Edit) {
	m.before, m.after = &Refs{Folder: m.Host}, &Refs{Folder: m.Host}
	for i := range edits {
		switch e := &edits[i]; e.Kind {
		case Ref:
			m.ref(e)
		case Log:
			m.log(e)
		case Staging:
			m.index(e)
		}
	}
	m.writeRefs()
	// A file has to go before a folder can take its name. Packed refs go first, or a deleted loose one would bare them.
	rank := func(w Write) int {
		return slices.Index([]bool{w.File == "packed-refs", len(w.Now) == 0, true}, true)
	}
	slices.SortStableFunc(m.Writes, func(a, b Write) int { return cmp.Compare(rank(a), rank(b)) })
	m.after.Set(Tables, string(m.Tables))
	for i := range edits {
		edits[i].Context = m.after.Context(edits[i].File)
	}
}

func (m *Merger) conflict(file string, final bool, format string, args ...any) {
	if last := len(m.Conflicts) - 1; last < 0 || m.Conflicts[last].File != file || final && !m.Conflicts[last].Final {
		m.Conflicts = append(m.Conflicts, Conflict{file, fmt.Sprintf(format, args...), final})
	}
}

func (m *Merger) isInContext(e *Edit) bool {
	others := func(context string) []string {
		return slices.DeleteFunc(strings.Fields(context), func(head string) bool { return slices.Contains(m.Worktrees, head) })
	}
	return slices.Equal(others(m.before.Context(e.File)), others(e.Context))
}

func (m *Merger) require(file string, ids ...string) {
	if id := m.Objects.lacks(ids...); id != "" {
		m.conflict(file, true, "git no longer has the object %.12s", id)
	}
}

// move returns the value that a change leaves where the host has now, and whether the host's own work is in the way.
func (m *Merger) move(c *Change, now string) (value string, conflicts bool) {
	switch {
	case !m.Undo:
		c.Was = now
		return c.New, now != c.Old && now != c.New
	case c.Was == c.New || now == c.Was:
		return now, false // the host made the change, or took it back, itself
	case now != c.New:
		// So that an apply brings the host's value back.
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
	case !m.isInContext(e):
		m.conflict(e.File, false, "the host has another commit or branch checked out now")
	}
	m.require(e.File, value)
	m.after.Set(e.File, value)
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

// log never conflicts: the host's lines stay where they are.
func (m *Merger) log(e *Edit) {
	from, to := e.Changes[0].Old, e.Changes[0].New
	if m.Undo {
		from, to = to, from
	}
	now := string(m.Host.Read(e.File))
	// The first commit of a run names its parent here, which is how box knows that git still has that.
	for line := range strings.Lines(withoutLines(to, now)) {
		ids := strings.Fields(line)
		m.require(e.File, ids[:min(2, len(ids))]...)
	}
	if earlier, isLast := strings.CutSuffix(now, from); isLast {
		now = earlier + to
	} else {
		now = withoutLines(now, withoutLines(from, to)) + withoutLines(to, from)
	}
	m.write(e.File, []byte(now))
}

func (m *Merger) index(e *Edit) {
	index := m.Host.Index(e.File)
	if index == nil && m.Host.Lookup(e.File) == nil {
		index = &Index{version: 2, idSize: e.IDSize}
	}
	if index == nil || index.idSize != e.IDSize {
		m.conflict(e.File, true, "box cannot read the host's index")
		return
	}
	staged, values := index.values(), map[string]string{}
	for i := range e.Changes {
		name := e.Changes[i].Path
		value, conflicts := m.move(&e.Changes[i], staged[name])
		switch {
		case value == staged[name]:
			continue
		case conflicts || e.Unknown && !m.Undo:
			m.conflict(e.File, false, "the host has staged %s too", name)
		}
		if values[name] = value; !m.Objects.partial {
			m.require(e.File, index.needs(name, value)...)
		}
	}
	if len(values) == 0 {
		return
	}
	// Taking an entry back that has been committed would have the next commit revert it.
	if m.Undo && !m.isInContext(e) {
		m.conflict(e.File, false, "the host has committed since")
	}
	if name := index.stage(values); name != "" {
		m.conflict(e.File, true, "%s would be staged as both a file and a folder", name)
	}
	m.write(e.File, index.Bytes())
}
