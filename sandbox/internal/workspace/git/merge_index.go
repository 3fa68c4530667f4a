package git

import (
	"bytes"
	"maps"
	"slices"
)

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
		values[name] = value
		if id := m.Objects.lacks(index.needs(name, value)...); id != "" && !m.Objects.partial {
			m.lacking(e.File, id)
		}
	}
	// If the index has a file's version from before a commit, the next commit reverts that file.
	switch {
	case m.Undo && len(values) > 0 && !m.isInContext(e), m.Operation && !m.isInContext(e): // guard: an entry that was committed; a merge under way
		m.conflict(e.File, false, "the host has committed since")
	case !m.Undo:
		m.keepHostsCommits(e, index, values) // guard: the host's commit of a staged file
		m.keepRunsCommits(e, index, staged)  // guard: the run's commit of a staged file
	}
	if len(values) == 0 {
		return
	}
	if name := index.stage(values); name != "" {
		m.conflict(e.File, true, "%s would be staged as both a file and a folder", name)
	}
	m.write(e.File, index.Bytes())
}

// keepHostsCommits refuses to stage an earlier version of a file that the host has committed since the run began.
func (m *Merger) keepHostsCommits(e *Edit, index *Index, values map[string]string) {
	if len(values) == 0 {
		return
	}
	committed := m.diff(e.File, e.Context, m.before.Context(e.File))
	for _, name := range slices.Sorted(maps.Keys(committed)) {
		value, isSet := values[name]
		isEarlier := slices.ContainsFunc(index.needs(name, value), func(id string) bool { return has(m.Objects.host, id) })
		if isSet && !index.stages(value, committed[name][1]) && (isEarlier || index.stages(value, committed[name][0])) {
			m.conflict(e.File, false, "the host has committed %s since", name)
		}
	}
}

// keepRunsCommits refuses to move HEAD if the run committed a file that it found staged, and the host has unstaged that since.
func (m *Merger) keepRunsCommits(e *Edit, index *Index, staged map[string]string) {
	if bytes.Equal(index.Digest(), e.Digest) {
		return
	}
	committed := m.diff(e.File, m.before.Context(e.File), m.after.Context(e.File))
	for _, c := range e.Changes {
		delete(committed, c.Path)
	}
	for _, name := range slices.Sorted(maps.Keys(committed)) {
		if index.stages(staged[name], committed[name][0]) {
			m.conflict(e.File, false, "the next commit would revert the run's change to %s", name)
		}
	}
}

func (m *Merger) diff(file, from, to string) map[string][2]File {
	files, ok := m.Objects.Diff(from, to)
	if !ok {
		m.conflict(file, false, "one side staged files and the other moved refs, and box cannot read the commits")
	}
	return files
}
