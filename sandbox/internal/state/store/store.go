// Package store is box's state folder: the runs in progress, and what finished
// runs left.
package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Store is a state folder.
type Store struct{ Dir string }

// NewID returns a run's id.
func NewID() string { return strings.ToLower(rand.Text()[:10]) }

// Locate returns box's folder below an XDG variable, or below its usual place in home.
func Locate(variable, usual string) (string, error) {
	if base := os.Getenv(variable); filepath.IsAbs(base) {
		return filepath.Join(base, "box"), nil
	}
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return filepath.Join(home, usual, "box"), nil
	}
	return "", fmt.Errorf("box has nowhere to keep its files; set HOME or %s", variable)
}

// Open makes the caller's state folder if need be, and checks that it is theirs alone.
func Open() (Store, error) {
	dir, err := openOwn("state", "XDG_STATE_HOME", ".local/state")
	return Store{Dir: dir}, err
}

// OpenCache does the same for the cache folder, and returns its path.
func OpenCache() (string, error) { return openOwn("cache", "XDG_CACHE_HOME", ".cache") }

func openOwn(what, variable, usual string) (string, error) {
	dir, err := Locate(variable, usual)
	if err != nil {
		return "", err
	}
	if dir, err = makePrivate(dir); err != nil {
		return "", fmt.Errorf("cannot use box's %s folder: %w; point %s at a folder of your own", what, err, variable)
	}
	return dir, nil
}

func makePrivate(dir string) (string, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	info, err := os.Stat(dir)
	if err != nil {
		return "", err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || int(stat.Uid) != os.Geteuid() {
		return "", errors.New(dir + " belongs to another user")
	}
	if info.Mode().Perm() != 0o700 {
		if err := os.Chmod(dir, 0o700); err != nil {
			return "", err
		}
	}
	return filepath.EvalSymlinks(dir)
}
