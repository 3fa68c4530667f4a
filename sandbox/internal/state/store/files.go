package store

import (
	"bufio"
	"bytes"
	"encoding/gob"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/tree"
)

// WriteFile replaces a file in one step. With durable, it also outlasts a power cut. It does not use renameio, which
// would sync for every run's receipt, and leave a new temporary name behind at each kill. The caller must be the only writer.
func WriteFile(path string, durable bool, content func(io.Writer) error) error {
	file, err := os.OpenFile(path+".part", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = content(file); err == nil && durable {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// Gob returns content for WriteFile.
func Gob(value any) func(io.Writer) error {
	return func(to io.Writer) error {
		// The encoder writes each type's description apart.
		buffered := bufio.NewWriter(to)
		return errors.Join(gob.NewEncoder(buffered).Encode(value), buffered.Flush())
	}
}

// ReadGob reads a file that was written with Gob.
func ReadGob(path string, value any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return gob.NewDecoder(bytes.NewReader(data)).Decode(value)
}

// List returns the names in a folder, sorted. Each of the store's folders is made at its first use, so a missing one is empty.
func List(dir string) []string {
	folder, _ := tree.Open(dir)
	defer folder.Close()
	names, _ := folder.Names()
	return names
}

// SyncFilesystem writes to disk all of the filesystem that holds a folder.
func SyncFilesystem(dir string) error {
	folder, err := tree.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return unix.Syncfs(folder.Fd())
}
