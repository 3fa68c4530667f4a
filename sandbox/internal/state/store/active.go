package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/scope"
)

// cgroupList names the cgroups that a run made, one a line.
const cgroupList = "cgroups"

// Active is the folder of a run in progress. Its lock ends with the process
// that holds it, which is how a sweep knows the folders of dead runs.
type Active struct {
	Dir  string
	lock *os.File
}

func (s Store) activeDir() string { return filepath.Join(s.Dir, "active") }

// Active returns the folder that Begin makes.
func (s Store) Active(id string) string { return filepath.Join(s.activeDir(), id) }

// CountActive returns how many runs and named boxes are in progress.
func (s Store) CountActive() int { return len(List(s.activeDir())) }

// Lock takes a flock on a folder. Closing the file releases it.
func Lock(dir string, how int) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return file, nil
}

// LockNew is Lock that makes the folder if it is missing.
func LockNew(dir string, how int) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return Lock(dir, how)
}

// Begin makes and locks the folder of a new run.
func (s Store) Begin(id string) (*Active, error) {
	// This keeps a sweep from seeing the folder before it is locked.
	all, err := LockNew(s.activeDir(), unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer all.Close()
	a := &Active{Dir: s.Active(id)}
	if err := os.Mkdir(a.Dir, 0o700); err != nil {
		return nil, err
	}
	a.lock, err = Lock(a.Dir, unix.LOCK_EX)
	return a, err
}

// NoteCgroups records cgroups, or a scope.Scope, before they are made, for a sweep to find.
func (a *Active) NoteCgroups(dirs []string) error {
	return os.WriteFile(filepath.Join(a.Dir, cgroupList), []byte(strings.Join(dirs, "\n")), 0o600)
}

// Keep moves a file or folder into a finished run's folder, under the name keptAs.
func (s Store) Keep(id, folder, keptAs string) error {
	if err := os.MkdirAll(s.Run(id), 0o700); err != nil {
		return err
	}
	return os.Rename(folder, filepath.Join(s.Run(id), keptAs))
}

// Remove deletes the run's folder and its cgroups. While a cgroup is still in
// use its record stays, so that a later sweep tries again.
func (a *Active) Remove() error {
	defer a.lock.Close()
	// Removing a folder can wait for the disk, so the parts are removed in parallel.
	parts, _ := a.lock.Readdirnames(-1)
	var removing sync.WaitGroup
	for _, part := range parts {
		if part != cgroupList {
			removing.Go(func() { _ = os.RemoveAll(filepath.Join(a.Dir, part)) })
		}
	}
	removing.Wait()
	list, _ := os.ReadFile(filepath.Join(a.Dir, cgroupList)) // a run that lacks it made none
	for dir := range strings.Lines(string(list)) {
		dir = strings.TrimSuffix(dir, "\n")
		if strings.HasSuffix(dir, scope.Suffix) {
			if err := scope.Scope(dir).Stop(); err != nil {
				return fmt.Errorf("stop the scope %s: %w", dir, err)
			}
			continue
		}
		// On a read-only mount, rmdir fails with EROFS even for a cgroup that is gone.
		if err := unix.Rmdir(dir); err != nil && !errors.Is(unix.Access(dir, unix.F_OK), fs.ErrNotExist) { // guard: a cgroup that is gone stops no sweep
			return fmt.Errorf("remove the cgroup %s: %w", dir, err)
		}
	}
	return removeTree(a.Dir)
}

// Sweep removes what killed runs left. What it cannot remove waits for the next one.
func (s Store) Sweep() {
	for _, dead := range s.claimDead() {
		_ = dead.Remove()
	}
}

func (s Store) claimDead() []*Active {
	all, err := Lock(s.activeDir(), unix.LOCK_EX|unix.LOCK_NB)
	if err != nil {
		return nil
	}
	defer all.Close()
	names, _ := all.Readdirnames(-1)
	var dead []*Active
	for _, name := range names {
		dir := filepath.Join(s.activeDir(), name)
		if held, err := Lock(dir, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			dead = append(dead, &Active{Dir: dir, lock: held})
		}
	}
	return dead
}
