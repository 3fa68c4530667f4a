package store

import (
	"os"
	"path/filepath"
	"time"

	"box/sandbox/internal/workspace/tree"
)

// The store's limits. Past MaxBytes the oldest runs are removed, but none that is younger than sparedAge.
const (
	MaxAge    = 30 * 24 * time.Hour
	MaxBytes  = 20 << 30
	sparedAge = time.Hour
)

// A prune is due after a day, or when this much more has been kept.
const (
	pruneEvery = 24 * time.Hour
	pruneAfter = 1 << 30
	// markBytes is how much kept data one byte of the file "kept" stands for. Appending to it needs no lock.
	markBytes = 1 << 20
)

// NoteKept records the size of a run's changes, and reports whether a prune is
// due. It costs the same however many runs there are.
func (s Store) NoteKept(bytes int64) (due bool) {
	stamp, ledger := filepath.Join(s.Dir, "pruned"), filepath.Join(s.Dir, "kept")
	if bytes >= markBytes {
		if file, err := os.OpenFile(ledger, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
			_, _ = file.Write(make([]byte, min(bytes, pruneAfter)/markBytes))
			info, err := file.Stat()
			due = err == nil && info.Size() >= pruneAfter/markBytes
			_ = file.Close()
		}
	}
	last, err := os.Stat(stamp)
	if due = due || err == nil && time.Since(last.ModTime()) > pruneEvery; due || err != nil {
		// If these fail, the store only prunes sooner or later than it should.
		_, _ = os.WriteFile(stamp, []byte("\n"), 0o600), os.Remove(ledger)
	}
	return due
}

// Prune removes the runs that are older than maxAge, and the oldest beyond
// maxBytes. It skips those in use.
func (s Store) Prune(maxAge time.Duration, maxBytes int64) (runs int, freed int64) {
	s.pruneSessions(maxAge)
	s.Sweep()
	var kept int64
	for _, entry := range s.Entries() {
		size, age := tree.Size(s.Run(entry.ID)), time.Since(entry.Touched)
		if (age > maxAge || kept+size > maxBytes && age > sparedAge) && s.removeIfIdle(entry.ID) {
			runs, freed = runs+1, freed+size
		} else {
			kept += size
		}
	}
	return runs, freed
}

func (s Store) removeIfIdle(id string) bool {
	held, err := s.LockRun(id, true)
	if err != nil {
		return false
	}
	defer held.Close()
	return !s.IsPending(id) && s.Remove(id) == nil
}

// Remove deletes a whole run.
func (s Store) Remove(id string) error {
	trashed, err := s.Trash(s.Run(id))
	if err != nil {
		return err
	}
	return os.RemoveAll(trashed)
}

// Trash moves a folder among the active runs, with no lock. If its removal breaks off, a Sweep finishes it.
func (s Store) Trash(dir string) (string, error) {
	trashed := filepath.Join(s.activeDir(), filepath.Base(dir)+"-removed")
	if err := os.MkdirAll(s.activeDir(), 0o700); err != nil {
		return "", err
	}
	return trashed, os.Rename(dir, trashed)
}
