package apply

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"box/receipt"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/tree"
)

// The files, in a run's folder, by which a transaction is recovered. In order:
//
//  1. git's locks are listed, and then taken
//  2. the next manifest and receipt are written beside the present ones
//  3. the journal is written
//  4. copies are made, where the store is on another volume
//  5. "moving" is made, and the files are renamed
//  6. the next manifest replaces the present one: this is the commit
//  7. locks and spare copies go, the receipt is replaced, and the journal is removed
//
// Before 6, a recovery takes back every step but those whose result the host has changed since. After 6, it finishes 7.
const (
	journalFile = "journal"
	movingFile  = "moving"
	locksFile   = "locks"
	next        = ".next"
	// movedFile is never removed. It says that box has moved the run's files, so their ctimes no longer match the stamps.
	movedFile = "moved"
)

// journalVersion 2 added swaps and the steps for git.
const journalVersion = 2

// journal is a transaction's steps. It is stored as gob, by field name.
type journal struct {
	Version int
	Undo    bool
	Hosts   []string
	Steps   []step
	// Staged is as in Transaction.
	Staged bool

	run    string
	trees  []layerTrees
	copier tree.Copier
	// checkpoint is Transaction.Checkpoint.
	checkpoint func() error
	// plannedManifest caches planned, and keptPaths lists the steps that a revert had to leave.
	plannedManifest *changes.Manifest
	keptPaths       []string
}

func (j *journal) file(name string) string { return filepath.Join(j.run, name) }

func (j *journal) has(name string) bool {
	_, err := os.Lstat(j.file(name))
	return !errors.Is(err, fs.ErrNotExist)
}

// open also drops the folders that are open, which the host may have moved.
func (j *journal) open() (err error) {
	j.close()
	j.copier.Visit = func(*tree.Entry) (bool, error) { return true, j.checkpoint() }
	open := func(top string) *tree.Cursor {
		cursor, openErr := tree.NewCursor(top)
		err = cmp.Or(err, openErr)
		return cursor
	}
	for layer, host := range j.Hosts {
		incoming, outgoing := j.file(changes.NewSide(layer)), j.file(changes.OldSide(layer))
		if err = cmp.Or(err, ignoring(os.Mkdir(outgoing, 0o700), fs.ErrExist)); j.Undo {
			incoming, outgoing = outgoing, incoming
		}
		j.trees = append(j.trees, layerTrees{open(host), open(host), open(incoming), open(outgoing)})
	}
	return err
}

func (j *journal) close() {
	j.copier.Close()
	for _, s := range j.trees {
		for _, cursor := range []*tree.Cursor{s.host, s.stage, s.incoming, s.outgoing} {
			cursor.Close()
		}
	}
	j.trees = nil
}

// inOrder runs the parts of a transaction, with a checkpoint before each.
func (j *journal) inOrder(parts ...func() error) error {
	for _, part := range parts {
		if err := j.checkpoint(); err != nil {
			return err
		}
		if err := part(); err != nil {
			return err
		}
	}
	return nil
}

func (j *journal) eachStep(do func(i int) error) func() error {
	return func() error {
		for i := range j.Steps {
			if err := j.inOrder(func() error { return do(i) }); err != nil {
				return err
			}
		}
		return nil
	}
}

func (j *journal) write(name string, content func(io.Writer) error) func() error {
	return func() error { return store.WriteFile(j.file(name), true, content) }
}

func (j *journal) mark(name string) func() error {
	return func() error { return os.WriteFile(j.file(name), nil, 0o600) }
}

func (j *journal) remove(name string) func() error {
	return func() error { return ignoring(os.Remove(j.file(name)), fs.ErrNotExist) }
}

func (j *journal) promote(name string) func() error {
	return func() error { return os.Rename(j.file(name+next), j.file(name)) }
}

// commit runs the transaction up to its commit.
func (j *journal) commit(manifest *changes.Manifest, record func(io.Writer) error, progress func(done, total int)) error {
	// onHost runs do for each step, and turns an error that the host caused into a raceError. Progress counts from start, unless that is -1.
	onHost := func(do func(i int) error, start int) func() error {
		return j.eachStep(func(i int) error {
			if start >= 0 {
				progress(start+i, 2*len(j.Steps))
			}
			if err := do(i); !isHostRace(err) {
				return err
			}
			return &raceError{manifest.Layers[j.Steps[i].Layer].Shown(j.Steps[i].Path)}
		})
	}
	last := j.promote(changes.ManifestFile)
	if j.Staged {
		last = func() error { return j.inOrder(j.eachStep(j.stageFolders), j.unlockAll) }
	}
	return j.inOrder(
		j.eachStep(j.checkRoom),
		j.write(changes.ManifestFile+next, manifest.Encode),
		j.write(store.ReceiptFile+next, record),
		j.write(journalFile, store.Gob(j)),
		onHost(j.prepare, 0),
		j.syncReplacements,
		j.mark(movedFile), j.open, onHost(j.recheck, -1), j.mark(movingFile),
		onHost(j.perform, len(j.Steps)), onHost(j.verify, -1),
		last,
	)
}

// finishOrRevert brings the host wholly to the new state if the transaction was committed, and else to the old one.
func (j *journal) finishOrRevert() (committed bool, err error) {
	j.copier.Close()
	leftovers := []func() error{j.remove(changes.ManifestFile + next), j.remove(store.ReceiptFile + next)}
	if !j.has(journalFile) {
		return false, j.inOrder(append(leftovers, j.unlockAll)...)
	}
	committed = !j.has(changes.ManifestFile + next)
	var parts []func() error
	if committed && j.has(store.ReceiptFile+next) {
		parts = append(parts, j.promote(store.ReceiptFile))
	} else if !committed && j.has(movingFile) {
		parts = append(parts, j.relock, j.eachStep(func(i int) error { return j.revert(len(j.Steps) - 1 - i) }), j.recordKept)
	}
	parts = append(parts, j.remove(movingFile), j.unlockAll, j.eachStep(func(i int) error { return j.cleanUp(i, committed) }), j.remove(journalFile))
	return committed, j.inOrder(append(parts, leftovers...)...)
}

// Recover finishes or takes back a run's interrupted transaction, and returns a note that says which, or "" if there was none.
func Recover(run string) (string, error) { return recoverWith(run, func() error { return nil }) }

func recoverWith(run string, checkpoint func() error) (string, error) {
	return (&journal{run: run, checkpoint: checkpoint}).recover()
}

func (j *journal) recover() (string, error) {
	defer j.close()
	switch err := store.ReadGob(j.file(journalFile), j); {
	case errors.Is(err, fs.ErrNotExist):
		_, err := j.finishOrRevert()
		return "", err
	case j.Version > journalVersion:
		return "", &store.NewerError{What: "its journal", Version: j.Version}
	case err != nil:
		return "", fmt.Errorf("read the journal: %w", err)
	}
	if slices.ContainsFunc(j.Steps, func(s step) bool { return s.Layer < 0 || s.Layer >= len(j.Hosts) }) { // guard: a journal's step has a folder
		return "", errors.New("read the journal: a step has no folder")
	}
	if err := j.open(); err != nil {
		return "", err
	}
	committed, err := j.finishOrRevert()
	verb := map[bool]string{true: "finished", false: "took back"}[committed]
	noun := map[bool]string{true: "undo", false: "apply"}[j.Undo]
	done := fmt.Sprintf("%s the interrupted %s of run %s", verb, noun, filepath.Base(j.run))
	if len(j.keptPaths) > 0 {
		done += ", but for " + receipt.Some(j.keptPaths) + ", which the host has changed since"
	}
	return done, err
}
