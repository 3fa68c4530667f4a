package baseline

// The layers can hold a path that the command has not changed: it opened the file for writing, or a named box's
// version was applied. Such a copy would hide the host's next change, so this file drops or replaces it.

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/sqlite"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

// maxCopied bounds a host file that is copied into a named box at the start of a command.
const maxCopied = 64 << 20

func openFile(e *tree.Entry) *os.File {
	if !e.IsFile() {
		return nil
	}
	file, _ := e.Open() // nil stands for a failure too
	return file
}

// showCovered is show for a path that the layers have, or hide with an opaque folder.
func (r *Recorder) showCovered(at string, f Folder, found layers.Found, opaque, starting bool) result {
	name := path.Base(at)
	bases, own, host := f.Bases.Child(name), found.Entry(), f.Host.Get(name)
	base := bases.Base()
	isDatabase := f.HasDatabase(sqlite.Main(name))
	switch {
	case r.Untracked || bases == nil && found.Top != nil:
		return shown // its baseline is yet to be recorded, which makes it pending again if that is unknown
	case own.IsDir():
		r.dropFolder(at, base, host)
		return shown
	case !base.Unknown && (r.changed[at] == nil && base.Stamp.LooksLike(host) || base.Stamp.Matches(host, true, r.Stop)):
		return shown
	case r.isApplying():
		return later
	case isDatabase:
		if dir, main := path.Dir(at), sqlite.Main(name); r.onlyRead(dir, f, main) && (opaque || !r.dropCopies(dir, sqlite.Files(main)...)) {
			return stale
		}
		return shown
	}
	isUnchanged := !base.Unknown && base.Stamp.Matches(own, true, r.Stop)
	isIndex := name == "index" && r.IndexOf(base.Stamp) != nil || r.isIndex(at)
	switch {
	case isIndex && r.hasOwnHead(at): // guard: a named box's own HEAD
		// The command keeps its own index, which fits the commit that it is on.
	case isUnchanged && !opaque && r.dropCopies(path.Dir(at), name):
		return r.show(at, starting)
	case isIndex:
		if !r.mergeHostIndex(at, f, own, host) {
			return stale
		}
	case isUnchanged && (!starting || r.commands > 1 || !r.copyFromHost(at, f, own, host)):
		return stale
	}
	return shown
}

// isApplying is true while a change on the host may be box's own apply, whose record has not been read yet.
func (r *Recorder) isApplying() bool {
	return r.isLive() && (r.Box.Live.Applying() || r.reloadApplied())
}

// onlyRead is Folder.OnlyRead that remembers a changed database, so that not every write of the host's has it read again.
func (r *Recorder) onlyRead(dir string, f Folder, main string) bool {
	state := ""
	for _, name := range sqlite.Files(main) {
		if found := f.Box.Get(name); found.Top != nil {
			state += fmt.Sprintln(name, found.Top.Ino, found.Top.Ctim, f.Bases.Child(name).IsApplied())
		}
	}
	if r.databases[tree.Join(dir, main)] != state && f.OnlyRead(main, r.Stop) {
		return true
	}
	r.databases[tree.Join(dir, main)] = state
	return false
}

// isCopy reports a path in the upper layer that is no change: box put it there, or it is an index or a database with the same data.
func (r *Recorder) isCopy(at string) bool {
	name := path.Base(at)
	main := sqlite.Main(name)
	version, isOwnWrite := r.ownWrites[at]
	if !isOwnWrite && main == name && r.Top.Find(at).Base().Stamp == nil {
		return false
	}
	f, _ := r.openFolder(path.Dir(at))
	own := f.Box.Get(name).Entry()
	return isOwnWrite && version.LooksLike(own) && (own == nil || version.Ctime == own.Ctim.Nano()) ||
		r.isIndex(at) && f.Bases.Child(name).Base().Stamp.SameContent(own, nil) ||
		f.HasDatabase(main) && r.onlyRead(path.Dir(at), f, main)
}

// dropCopies takes some entries of a folder out of the upper layer, all or none, so that the host's show.
// They are moved aside first, and put back if the command was about to use one.
func (r *Recorder) dropCopies(dir string, names ...string) bool {
	upper := r.layers[0].OpenBelow(dir)
	defer upper.Close()
	frozen, _, _ := r.layers[1:].Descend(dir)
	defer frozen.Close()
	outside, err := tree.Open(filepath.Dir(r.Layers[0]))
	if err != nil {
		return false
	}
	defer outside.Close()
	var leases []*tree.Lease
	var moved []*tree.Entry
	aside := func(i int) string { return r.slot + ".released" + strconv.Itoa(i) }
	for _, name := range names {
		e := upper.Get(name)
		lease, leaseErr := e.ExcludeAll()
		defer lease.Release()
		if leaseErr != nil || frozen.Get(name).Top != nil || e.IsDir() {
			return false
		} else if e != nil {
			leases, moved = append(leases, lease), append(moved, e)
		}
	}
	for i, e := range moved {
		err = errors.Join(err, e.Replace(outside, aside(i)))
	}
	r.refresh()
	// A process may have opened one meanwhile, or holds a folder open that the refresh could not reach.
	dropped := err == nil && !slices.ContainsFunc(leases, (*tree.Lease).Contested)
	for i, e := range moved {
		r.onHost(e.Path, func(host *tree.Entry) {
			dropped = dropped && stamp.Of(e).LooksLike(outside.Get(aside(i))) && r.shows(e.Path, host)
		})
	}
	for i, e := range moved {
		if now := outside.Get(aside(i)); dropped {
			r.put(e.Path, nil)
			r.ownWrites[e.Path] = nil
			r.noteChange(e.Path, true)
			_ = now.Unlink()
		} else if now != nil {
			_ = now.Move(upper, e.Name) // it fails only if the command has made another
			r.refresh()
		}
	}
	return dropped
}

// dropFolder drops an empty copy of a folder that the host no longer has.
func (r *Recorder) dropFolder(at string, base Base, host *tree.Entry) {
	if !base.Stamp.IsDir() || host.IsDir() || r.isApplying() {
		return
	}
	upper := r.layers[0].OpenBelow(path.Dir(at))
	defer upper.Close()
	if own := upper.Get(path.Base(at)); own.IsDir() && own.Mode == base.Stamp.Mode && len(r.Top.Find(at).Names()) == 0 && own.Unlink() == nil {
		r.put(at, nil)
		r.ownWrites[at] = nil
		r.refresh()
	}
}

// copyFromHost writes the host's version through the overlay, where a frozen layer or an opaque folder would still hide it after a drop.
func (r *Recorder) copyFromHost(at string, f Folder, own, host *tree.Entry) bool {
	merged := r.openMerged(path.Dir(at))
	defer merged.Close()
	if merged == nil || host.IsDir() || host != nil && host.Allocated() > maxCopied || own.HasWriters() != nil {
		return false
	}
	base := &Base{Take: r.newTake(), Stamp: r.archive.Read(host), Context: f.Bases.Child(path.Base(at)).Base().Context}
	if host == nil {
		if old := merged.Get(path.Base(at)); old == nil || old.Unlink() != nil {
			return false
		}
		r.ownWrites[at] = nil
		return r.put(at, base) != nil
	}
	name := temporaryName()
	err := new(tree.Copier).Copy(host, merged, name)
	made := merged.Get(name)
	if err != nil || !base.Stamp.Matches(made, true, r.Stop) {
		_ = made.Remove()
		return false
	}
	return r.putInPlace(made, at) && r.put(at, base) != nil
}

func temporaryName() string { return ".box-" + rand.Text() }

// putInPlace gives a temporary file in the overlay the command's owner, and renames it to at.
func (r *Recorder) putInPlace(made *tree.Entry, at string) bool {
	if owner := r.layers[0].Get("."); owner != nil {
		made.Chown(owner.Uid, owner.Gid)
	}
	if made.Replace(made.Parent, path.Base(at)) != nil {
		_ = made.Unlink()
		return false
	}
	r.ownWrites[at] = stamp.Of(r.lookMerged(at))
	return true
}
