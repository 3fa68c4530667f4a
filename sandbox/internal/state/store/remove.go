package store

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// removeTree removes a tree of any depth that no command uses any more. os.RemoveAll needs a descriptor for each
// level, and a tree that it left would use up the descriptors of every later run that tried again.
func removeTree(top string) error {
	if err := os.RemoveAll(top); !errors.Is(err, unix.EMFILE) {
		return err
	}
	for {
		entries, err := os.ReadDir(top)
		if err != nil {
			return err
		}
		if len(entries) == 0 {
			return os.Remove(top)
		}
		for _, entry := range entries {
			path := filepath.Join(top, entry.Name())
			if entry.IsDir() {
				err = moveEntries(path, top)
			}
			if err := errors.Join(err, os.Remove(path)); err != nil {
				return err
			}
		}
	}
}

// moveEntries empties one folder into another, under new names.
func moveEntries(from, to string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := os.Rename(filepath.Join(from, entry.Name()), filepath.Join(to, rand.Text())); err != nil {
			return err
		}
	}
	return nil
}
