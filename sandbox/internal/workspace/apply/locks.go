package apply

import (
	"errors"
	"io/fs"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/tree"
)

// lockTimeout is how long box waits for the host's git. An editor's `git status` takes far less.
const lockTimeout = 3 * time.Second

// lock is one of git's lock files. Box writes its tempName in those that it takes, so that a recovery removes no other.
type lock struct {
	Layer      int
	Host, Path string
	// Makes is true for a ref's lock, whose folder box may have to make.
	Makes bool

	shown string
}

// lock takes all the locks or none. It returns a conflict if git holds one for longer than lockTimeout.
func (j *journal) lock(locks []lock) (*Conflict, error) {
	if len(locks) == 0 { // guard: git's locks
		return nil, nil
	}
	for i := range locks {
		locks[i].Host = j.Hosts[locks[i].Layer]
	}
	if err := store.WriteFile(j.file(locksFile), false, store.Gob(locks)); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(lockTimeout); ; time.Sleep(10 * time.Millisecond) {
		var err error
		var last lock
		for _, last = range locks {
			if err = j.inOrder(func() error { return j.takeLock(last) }); err != nil {
				break
			}
		}
		if !isHostRace(err) {
			return nil, err
		}
		// Git may be waiting for one of those that box has taken.
		if err := j.unlock(func(lock) bool { return true }); err != nil {
			return nil, err
		}
		if time.Now().After(deadline) {
			reason := "git is at work; try again when it has ended, or remove " + last.shown + ".lock if it has crashed"
			if !errors.Is(err, fs.ErrExist) {
				reason = "its folder is gone"
			}
			return &Conflict{Path: last.shown, Reason: reason, Final: true}, nil
		}
	}
}

func (j *journal) takeLock(l lock) error {
	host, err := tree.NewCursor(l.Host)
	if err != nil {
		return err
	}
	defer host.Close()
	dir, err := host.Dir(path.Dir(l.Path))
	if dir == nil && l.Makes {
		// If a ref's file is where the folder should be, that ref is locked itself, or is a conflict.
		if dir, err = host.MakeDir(path.Dir(l.Path), 0o777); errors.Is(err, unix.ENOTDIR) {
			return nil
		}
	}
	if dir == nil {
		return errors.Join(err, fs.ErrNotExist)
	}
	made, err := j.createTemporary(dir, []byte(j.tempName()))
	if err != nil {
		return err
	}
	if err := made.Publish(dir, path.Base(l.Path)); err != nil {
		return errors.Join(err, made.Unlink())
	}
	return nil
}

// unlock removes those of the chosen locks that are the transaction's own. It can be repeated.
func (j *journal) unlock(chosen func(lock) bool) (err error) {
	var locks []lock
	_ = store.ReadGob(j.file(locksFile), &locks) // a list that a power cut tore names none
	for _, l := range locks {
		host, openErr := tree.NewCursor(l.Host)
		if err = errors.Join(err, openErr); openErr != nil || !chosen(l) {
			host.Close()
			continue
		}
		err = errors.Join(err, host.Get(path.Join(path.Dir(l.Path), j.tempName()+".lock")).Remove())
		if e := host.Get(l.Path); e != nil && e.Size == int64(len(j.tempName())) && string(git.ReadEntry(e)) == j.tempName() {
			err = errors.Join(err, e.Unlink())
		}
		j.pruneRefFolders(host, l.Path)
		host.Close()
	}
	return err
}

func (j *journal) unlockAll() error {
	if err := j.unlock(func(lock) bool { return true }); err != nil {
		return err
	}
	return j.remove(locksFile)()
}
