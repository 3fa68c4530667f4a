package baseline

import (
	"slices"

	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/sqlite"
	"box/sandbox/internal/workspace/tree"
)

// Folder is one folder in the layers and on the host, with its baselines. Host may be nil.
type Folder struct {
	Bases *Tree
	Box   layers.Stack
	Host  *tree.Dir
}

// visible returns the entry that the command sees under a name.
func (f Folder) visible(name string) *tree.Entry {
	if found := f.Box.Get(name); found.Top != nil || f.Bases.Base().Whole {
		return found.Entry()
	}
	return f.Host.Get(name)
}

// HasDatabase reports whether the host had a file under a name, and the command has an SQLite database there.
func (f Folder) HasDatabase(main string) bool {
	isNew := f.Box.Get(main).Top != nil && !f.Bases.Child(main).Base().Stamp.IsFile()
	return !isNew && sqlite.IsDatabase(f.visible(main))
}

// OnlyRead reports whether a database holds the same data as its baseline. Its files
// may well differ: the last reader to close one moves the log into it, and deletes that.
func (f Folder) OnlyRead(main string, stop func() bool) bool {
	isUnchanged := func(name string) bool {
		if f.Box.Get(name).Top == nil {
			return true
		}
		base, own := f.Bases.Child(name).Base(), f.visible(name)
		isEmpty := own == nil || own.Size == 0
		return isEmpty && (base.Stamp == nil || base.Stamp.Size == 0) || !base.Unknown && base.Stamp.Matches(own, true, stop)
	}
	database, log := f.Bases.Child(main).Base(), f.Bases.Child(main+sqlite.Log).Base()
	own := f.visible(main)
	if own == nil || database.Stamp != nil && database.Stamp.Mode != own.Mode {
		return false
	}
	if isUnchanged(main) && isUnchanged(main+sqlite.Log) {
		return true
	}
	states := sqlite.States(own, f.visible(main+sqlite.Log), stop)
	if len(states) == 0 {
		return false
	}
	state := states[len(states)-1]
	if !database.Unknown && !log.Unknown {
		return len(log.States) > 0 && state == log.States[len(log.States)-1]
	}
	// The host was writing too, so the command only read if its data equals any one of the host's commits.
	return slices.Contains(log.States, state) || slices.Contains(sqlite.States(f.Host.Get(main), f.Host.Get(main+sqlite.Log), stop), state)
}

// ReadFile returns a small file of the folder, as the command sees it.
func (f Folder) ReadFile(name string) []byte {
	if found := f.Box.Get(name); found.Exists() {
		return git.ReadEntry(found.Top)
	}
	return git.ReadEntry(f.Host.Get(name))
}
