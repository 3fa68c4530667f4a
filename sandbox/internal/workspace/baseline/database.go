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

// shown returns the entry that the command has under a name.
func (f Folder) shown(name string) *tree.Entry {
	if found, _ := f.Box.Lookup(name); found.Top != nil || f.Bases.Base().Whole {
		return found.Entry()
	}
	host, _ := f.Host.Lookup(name)
	return host
}

// HasDatabase reports whether the host had a file under a name, and the command has an SQLite database there.
func (f Folder) HasDatabase(main string) bool {
	taken := f.Bases.Child(main)
	if found, _ := f.Box.Lookup(main); found.Top != nil && !taken.Base().Stamp.IsFile() {
		return false
	}
	return sqlite.IsDatabase(f.shown(main))
}

// OnlyRead reports whether a database holds what it held when it was taken. Its files
// may well differ: the last reader to close one moves the log into it, and deletes that.
func (f Folder) OnlyRead(main string, stop func() bool) bool {
	isAsTaken := func(name string) bool {
		base, own := f.Bases.Child(name).Base(), f.shown(name)
		if found, _ := f.Box.Lookup(name); found.Top == nil {
			return true
		}
		isEmpty := own == nil || own.Size == 0
		return isEmpty && (base.Stamp == nil || base.Stamp.Size == 0) || !base.Unknown && base.Stamp.Matches(own, true, stop)
	}
	database, log := f.Bases.Child(main).Base(), f.Bases.Child(main+sqlite.Log).Base()
	own := f.shown(main)
	if own == nil || database.Stamp != nil && database.Stamp.Mode != own.Mode {
		return false
	}
	if isAsTaken(main) && isAsTaken(main+sqlite.Log) {
		return true
	}
	states := sqlite.States(own, f.shown(main+sqlite.Log), stop)
	if len(states) == 0 {
		return false
	}
	state := states[len(states)-1]
	if !database.Unknown && !log.Unknown {
		return len(log.States) > 0 && state == log.States[len(log.States)-1]
	}
	// The host was writing, so the command got one of its commits.
	hosts, _ := f.Host.Lookup(main)
	hostsLog, _ := f.Host.Lookup(main + sqlite.Log)
	return slices.Contains(log.States, state) || slices.Contains(sqlite.States(hosts, hostsLog, stop), state)
}

// ReadFile returns a small file of the folder, as the command sees it.
func (f Folder) ReadFile(name string) []byte {
	if found := f.Box.Get(name); found.Exists() {
		return git.ReadEntry(found.Top)
	}
	return git.ReadEntry(f.Host.Get(name))
}
