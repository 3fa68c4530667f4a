package worker

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"box/receipt"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/patch"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

// FileStat sums up one change.
type FileStat struct {
	Path               string
	Kind               receipt.Kind
	Protected, Applied bool
	patch.Stat
}

// inGit reports whether a change is to git's own files, which no patch may touch.
func (c change) inGit() bool {
	return slices.ContainsFunc(strings.Split(c.shown, "/"), func(part string) bool { return strings.EqualFold(part, ".git") || part == ".." })
}

// review gives work the chosen changes of a run, or of a named box.
func (w *worker) review(work func([]change) error) error {
	if w.Box != nil {
		return w.withBox(func(b *boxReader) error { return b.review(work) })
	}
	return w.withLayers(func(layers []*versions) error {
		var all []change
		for _, v := range layers {
			if w.Chosen {
				w.Choice.Selected(v.Layer, func(at string, n *changes.Node) { all = append(all, v.change(at, n)) })
			} else {
				all = append(all, v.listed(w.Choice.Paths)...)
			}
		}
		return w.checkPaths(all, work)
	})
}

// checkPaths calls work, unless a chosen path has no change, which is likely a typo.
func (w *worker) checkPaths(all []change, work func([]change) error) error {
	for _, path := range w.Choice.Paths {
		if !w.Chosen && !slices.ContainsFunc(all, func(ch change) bool { return tree.Below(ch.shown, path) }) {
			return fmt.Errorf("there is no change at %s", path)
		}
	}
	return work(all)
}

// review reads a named box's files in its layers, without copying them.
func (b *boxReader) review(work func([]change) error) error {
	applied := b.Box.Applied()
	if b.Since != nil {
		applied = "" // what was applied since the snapshot has still changed since
	}
	all, opened, err := b.scan(b.Box.All(), applied)
	if b.Since != nil && err == nil {
		earlier, more, scanErr := b.scan(b.Box.Paths(b.Since.Frozen...), "")
		all, opened, err = since(earlier, all), append(opened, more...), scanErr
	}
	for _, v := range opened {
		defer v.close()
	}
	if err != nil {
		return err
	}
	switch {
	case len(all)+len(b.Choice.Paths) > 0 || b.Op == Paths:
	case b.Since != nil:
		b.note("box %s has not changed since snapshot %s", b.Box.Name, b.Since.Tag)
	default:
		b.note("box %s does not differ from its workspace", b.Box.Name)
	}
	return b.checkPaths(all, work)
}

func (b *boxReader) scan(folders []string, applied string) (all []change, opened []*versions, err error) {
	sources, err := b.sources(folders, applied)
	scan := b.newScan()
	scan.List.OnlyTotal = true
	for i, source := range sources {
		if err := scan.Add(source); err != nil {
			return nil, opened, incomplete(err)
		}
		v := &versions{Layer: scan.Manifest.Layers[i], host: openTree(source.Host), kept: source.Bases.Contents, stop: b.Canceled}
		for _, folder := range source.Layers {
			v.current = append(v.current, openTree(folder))
		}
		all, opened = append(all, v.listed(b.Choice.Paths)...), append(opened, v)
	}
	return all, opened, err
}

// since returns the changes between a snapshot and the present, from the changes that each has against the host.
func since(earlier, present []change) (all []change) {
	was := map[string]change{}
	for _, ch := range earlier {
		was[ch.shown] = ch
	}
	for _, ch := range present {
		if before, found := was[ch.shown]; found {
			ch.earlier, ch.from = before.Node, before.from
		}
		delete(was, ch.shown)
		all = append(all, ch)
	}
	for _, ch := range was {
		// The snapshot listed a folder because it was empty. If it is unlisted now, it may only have been filled.
		if ch.reverted = true; !ch.New.IsDir() {
			all = append(all, ch)
		}
	}
	slices.SortFunc(all, func(a, b change) int { return strings.Compare(a.shown, b.shown) })
	return slices.DeleteFunc(all, func(ch change) bool {
		if ch.earlier == nil {
			return false
		}
		if !ch.earlier.New.HasContent() || !ch.New.HasContent() {
			return ch.earlier.New.Type() == ch.New.Type() && (ch.New == nil || ch.New.Mode == ch.earlier.New.Mode)
		}
		old, _ := ch.from.newEntry(ch.at, ch.earlier)
		current, _ := ch.to.newEntry(ch.at, ch.Node)
		return old != nil && current != nil && (old.Ino == current.Ino || ch.earlier.New.Mode == ch.New.Mode && stamp.Equal(old, current, nil))
	})
}

// paths lists the changes without reading them.
func (w *worker) paths(all []change) error {
	for _, ch := range all {
		w.Files = append(w.Files, FileStat{Path: ch.shown, Kind: ch.kind(), Protected: ch.Protected, Applied: ch.Applied})
	}
	return nil
}

// remarks collects the paths for the notes that follow a diff.
type remarks struct{ omitted, protected, lost, overlapping []string }

func (w *worker) diff(all []change) (err error) {
	buffered := bufio.NewWriter(w.Stream)
	var to io.Writer
	if w.Op == Diff {
		to = buffered
	}
	var r remarks
	for _, ch := range all {
		if !ch.Protected && slices.ContainsFunc(w.Choice.Except, func(path string) bool { return tree.Below(ch.shown, path) }) {
			continue
		}
		stat, err := r.write(to, ch)
		if err = errors.Join(err, w.pause()); err != nil {
			return err
		}
		if w.Op == Stat {
			w.Files = append(w.Files, FileStat{ch.shown, ch.kind(), ch.Protected, ch.Applied, stat})
		}
	}
	if len(r.overlapping) > 0 && w.Since == nil {
		w.note("the host has since changed %s too; `box apply --merge` takes both sides' changes", receipt.Some(r.overlapping))
	}
	if len(r.lost) > 0 {
		w.note("box does not have both versions of %s, which the host has changed; the run's shows whole, if box has that", receipt.Some(r.lost))
	}
	if w.Op == Diff && len(r.omitted) > 0 {
		w.note("a patch cannot hold git's own files, folders, special files or files over 1 GB, so it lacks %s; --stat lists them all", receipt.Some(r.omitted))
	}
	if w.Op == Diff && len(r.protected) > 0 {
		w.note("protected: %s", receipt.Some(r.protected))
	}
	return buffered.Flush()
}

func (r *remarks) write(to io.Writer, ch change) (stat patch.Stat, err error) {
	if ch.Protected {
		r.protected = append(r.protected, ch.shown)
	}
	was, is := ch.stamps()
	if ch.inGit() || ch.Git || !was.HasContent() && !is.HasContent() {
		r.omitted = append(r.omitted, ch.shown)
		return stat, nil
	}
	old, current, err := ch.sides()
	switch lacksNew := is.HasContent() && current == nil; {
	case err != nil:
		return stat, err
	case lacksNew || was.HasContent() && old == nil:
		if r.lost = append(r.lost, ch.shown); current == nil {
			return stat, nil
		}
	case !ch.Applied && old != nil && current != nil && !was.LooksLike(ch.to.host.Get(ch.at)) && !was.Matches(ch.to.host.Get(ch.at), true, nil):
		r.overlapping = append(r.overlapping, ch.shown)
	}
	if !patch.Fits(old) || !patch.Fits(current) {
		r.omitted = append(r.omitted, ch.shown)
		return stat, nil
	}
	return patch.Write(to, ch.shown, old, current)
}
