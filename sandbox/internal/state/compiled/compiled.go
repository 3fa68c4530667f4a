// Package compiled is the cache of WebAssembly modules' native code. It lies in box's cache folder, which no
// jail can see. Nothing here reads what an entry holds.
package compiled

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Beyond these, the longest unused entries go when one is added.
	maxBytes, maxEntries = 2 << 30, 2000
	// useGrain is how stale an entry's time of last use may be. It saves most starts a write.
	useGrain = time.Hour
	// lockPause is the time between attempts at a lock that another compilation holds.
	lockPause  = 10 * time.Millisecond
	partSuffix = ".part"
)

// Cache is a folder of entries.
type Cache struct{ Dir string }

// In returns the one in box's cache folder.
func In(cacheDir string) Cache { return Cache{filepath.Join(cacheDir, "wasm")} }

// Entry is the path of one module's code, for one compiler and processor.
type Entry string

// Entry returns the place for a module's code. variant tells compilers and processors apart.
func (c Cache) Entry(module, variant [sha256.Size]byte) Entry {
	return Entry(fmt.Sprintf("%s/%x-%x", c.Dir, module, variant[:8]))
}

// Open returns nil if there is no such entry.
func (e Entry) Open() (*os.File, fs.FileInfo) {
	file, err := os.Open(string(e))
	if err != nil {
		return nil, nil
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return nil, nil
	}
	if time.Since(info.ModTime()) > useGrain {
		_ = os.Chtimes(string(e), time.Time{}, time.Now()) // else it is only pruned sooner
	}
	return file, info
}

// Replace has write make the entry, and shows it only once it is whole. stale is what Open returned. If another
// run has replaced that meanwhile, write is not called, so jobs that start together compile a module once.
func (e Entry) Replace(ctx context.Context, stale fs.FileInfo, write func(io.Writer) error) error {
	part, err := e.lock(ctx)
	if err != nil {
		return err
	}
	defer part.Close()
	if now, err := os.Stat(string(e)); err == nil && !os.SameFile(now, stale) { // guard: a module is compiled once
		return os.Remove(part.Name())
	}
	if err = part.Truncate(0); err == nil {
		err = write(part)
	}
	if err == nil {
		Cache{filepath.Dir(string(e))}.prune(time.Time{}, maxBytes, maxEntries-1)
		// A power cut may leave it torn. Its reader checks a sum, and then asks for a new one.
		return os.Rename(part.Name(), string(e))
	}
	return errors.Join(err, os.Remove(part.Name()))
}

// lock returns the file in which the entry is made, once no other run has it.
func (e Entry) lock(ctx context.Context) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(string(e)), 0o700); err != nil {
		return nil, err
	}
	for {
		part, err := tryLock(string(e)+partSuffix, os.O_CREATE)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return part, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(lockPause):
		}
	}
}

func tryLock(path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|flags, 0o600)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		// The last holder may have renamed or removed it.
		locked, _ := file.Stat()
		if named, _ := os.Stat(path); os.SameFile(locked, named) {
			return file, nil
		}
		err = unix.EWOULDBLOCK
	}
	return nil, errors.Join(err, file.Close())
}

// Prune removes the entries that were last used more than maxAge ago, and what killed compilations left.
func (c Cache) Prune(maxAge time.Duration) (freed int64) {
	return c.prune(time.Now().Add(-maxAge), maxBytes, maxEntries)
}

func (c Cache) prune(before time.Time, room int64, places int) (freed int64) {
	listed, _ := os.ReadDir(c.Dir) // it is made at its first use
	var files []fs.FileInfo
	for _, entry := range listed {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range files {
		path := filepath.Join(c.Dir, info.Name())
		if filepath.Ext(path) == partSuffix {
			if part, err := tryLock(path, 0); err == nil {
				_, _ = os.Remove(path), part.Close()
			}
			continue
		}
		room, places = room-info.Size(), places-1
		if (room < 0 || places < 0 || info.ModTime().Before(before)) && os.Remove(path) == nil { // guard: the compile cache is bounded
			freed += info.Size()
		}
	}
	return freed
}
