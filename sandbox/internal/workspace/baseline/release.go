package baseline

// The layers can hold a path that the command has not changed: it opened the file
// for writing, or a named box's version was applied. Such a copy would hide the host's next change.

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

// maxPulled bounds a file that is copied into a named box at the start of a command.
const maxPulled = 64 << 20

func openFile(e *tree.Entry) *os.File {
	if !e.IsFile() {
		return nil
	}
	file, _ := e.Open() // nil stands for a failure too
	return file
}

// showTaken is show for a path that the layers have, or hide with an opaque folder.
func (r *Recorder) showTaken(at string, f Folder, found layers.Found, opaque, starting bool) result {
	name := path.Base(at)
	bases, own := f.Bases.Child(name), found.Entry()
	host, _ := f.Host.Lookup(name)
	base := bases.Base()
	isDatabase := f.HasDatabase(sqlite.Main(name))
	switch {
	case r.Untracked || bases == nil && found.Top != nil:
		return shown // it was taken just now, and comes here again if that was too late
	case own.IsDir():
		r.releaseFolder(at, base, host)
		return shown
	case !base.Unknown && (r.changed[at] == nil && base.Stamp.LooksLike(host) || base.Stamp.Matches(host, true, r.Stop)):
		return shown
	case r.isApplying():
		return later
	case isDatabase:
		return r.showDatabase(path.Dir(at), f, sqlite.Main(name), opaque)
	}
	isUnchanged := !base.Unknown && base.Stamp.Matches(own, true, r.Stop)
	isIndex := name == "index" && r.IndexOf(base.Stamp) != nil || r.isIndex(at)
	switch {
	case isIndex && r.hasOwnHead(at): // guard: a named box's own HEAD
		// The command keeps its own index, which fits the commit that it is on.
	case isUnchanged && !opaque && r.release(path.Dir(at), name):
		return r.show(at, starting)
	case isIndex:
		if !r.followIndex(at, f, own, host) {
			return stale
		}
	case isUnchanged && (!starting || r.commands > 1 || !r.pull(at, f, own, host)):
		return stale
	}
	return shown
}

// isApplying is true while the host's change may be box's own, and its record not yet read.
func (r *Recorder) isApplying() bool {
	return r.isLive() && (r.Box.Live.Applying() || r.reloadApplied())
}

func (r *Recorder) showDatabase(dir string, f Folder, main string, opaque bool) result {
	if !r.onlyRead(dir, f, main) {
		return shown
	}
	if opaque || !r.release(dir, sqlite.Files(main)...) {
		return stale
	}
	return shown
}

// onlyRead remembers a database that has changed, so that the host's every write does not have it read again.
func (r *Recorder) onlyRead(dir string, f Folder, main string) bool {
	state := ""
	for _, name := range sqlite.Files(main) {
		if found, _ := f.Box.Lookup(name); found.Top != nil {
			state += fmt.Sprintln(name, found.Top.Ino, found.Top.Ctim, f.Bases.Child(name).IsApplied())
		}
	}
	if r.databases[tree.Join(dir, main)] != state && f.OnlyRead(main, r.Stop) {
		return true
	}
	r.databases[tree.Join(dir, main)] = state
	return false
}

// isCopy is described at Look.
func (r *Recorder) isCopy(at string) bool {
	name := path.Base(at)
	main := sqlite.Main(name)
	version, followed := r.followed[at]
	if !followed && main == name && r.Top.Find(at).Base().Stamp == nil {
		return false
	}
	f, _ := r.openFolder(path.Dir(at))
	found, _ := f.Box.Lookup(name)
	own := found.Entry()
	return followed && version.LooksLike(own) && (own == nil || version.Ctime == own.Ctim.Nano()) ||
		r.isIndex(at) && f.Bases.Child(name).Base().Stamp.SameContent(own, nil) ||
		f.HasDatabase(main) && r.onlyRead(path.Dir(at), f, main)
}

// release takes some entries of a folder out of the upper layer, all or none, so that the host's show.
func (r *Recorder) release(dir string, names ...string) bool {
	upper := r.layers[0].OpenBelow(dir)
	defer upper.Close()
	frozen, _, _ := r.layers[1:].Descend(dir)
	defer frozen.Close()
	beside, err := tree.Open(filepath.Dir(r.Layers[0]))
	if err != nil {
		return false
	}
	defer beside.Close()
	var leases []*tree.Lease
	var moved []*tree.Entry
	aside := func(i int) string { return r.slot + ".released" + strconv.Itoa(i) }
	for _, name := range names {
		e, _ := upper.Lookup(name)
		lease, leaseErr := e.ExcludeAll()
		defer lease.Release()
		if below, _ := frozen.Lookup(name); leaseErr != nil || below.Top != nil || e.IsDir() {
			return false
		} else if e != nil {
			leases, moved = append(leases, lease), append(moved, e)
		}
	}
	for i, e := range moved {
		err = errors.Join(err, e.Replace(beside, aside(i)))
	}
	r.refresh()
	// A process may have got hold of one meanwhile, or of a folder that shows nothing of the host's.
	released := err == nil && !slices.ContainsFunc(leases, (*tree.Lease).Contested)
	for i, e := range moved {
		now, _ := beside.Lookup(aside(i))
		r.onHost(e.Path, func(host *tree.Entry) { released = released && stamp.Of(e).LooksLike(now) && r.shows(e.Path, host) })
	}
	for i, e := range moved {
		if now, _ := beside.Lookup(aside(i)); released {
			r.put(e.Path, nil)
			r.followed[e.Path] = nil
			r.noteChange(e.Path, true)
			_ = now.Unlink()
		} else if now != nil {
			_ = now.Move(upper, e.Name) // else the command has made another
			r.refresh()
		}
	}
	return released
}

// releaseFolder drops an empty copy of a folder that the host no longer has.
func (r *Recorder) releaseFolder(at string, base Base, host *tree.Entry) {
	if !base.Stamp.IsDir() || host.IsDir() || r.isApplying() {
		return
	}
	upper := r.layers[0].OpenBelow(path.Dir(at))
	defer upper.Close()
	if own, _ := upper.Lookup(path.Base(at)); own.IsDir() && own.Mode == base.Stamp.Mode && len(r.Top.Find(at).Names()) == 0 && own.Unlink() == nil {
		r.put(at, nil)
		r.followed[at] = nil
		r.refresh()
	}
}

// pull writes the host's version through the overlay, as an editor would, where a frozen layer or an opaque folder hides it.
func (r *Recorder) pull(at string, f Folder, own, host *tree.Entry) bool {
	merged := r.openMerged(path.Dir(at))
	defer merged.Close()
	if merged == nil || host.IsDir() || host != nil && host.Allocated() > maxPulled || own.HasWriters() != nil {
		return false
	}
	base := &Base{Take: r.newTake(), Stamp: r.archive.Read(host), Context: f.Bases.Child(path.Base(at)).Base().Context}
	if host == nil {
		if old, _ := merged.Lookup(path.Base(at)); old == nil || old.Unlink() != nil {
			return false
		}
		r.followed[at] = nil
	} else if !r.pullFile(at, merged, host, base.Stamp) {
		return false
	}
	return r.put(at, base) != nil
}

func (r *Recorder) pullFile(at string, merged *tree.Dir, host *tree.Entry, read *stamp.Stamp) bool {
	name := temporaryName()
	err := new(tree.Copier).Copy(host, merged, name)
	made, _ := merged.Lookup(name)
	if err != nil || !read.Matches(made, true, r.Stop) {
		_ = made.Remove()
		return false
	}
	return r.putInPlace(made, at)
}

func temporaryName() string { return ".box-" + rand.Text() }

// putInPlace renames a file that was made in the overlay, and makes it the command's own.
func (r *Recorder) putInPlace(made *tree.Entry, at string) bool {
	if owner, _ := r.layers[0].Lookup("."); owner != nil {
		made.Chown(owner.Uid, owner.Gid)
	}
	if made.Replace(made.Parent, path.Base(at)) != nil {
		_ = made.Unlink()
		return false
	}
	r.followed[at] = stamp.Of(r.lookMerged(at))
	return true
}
