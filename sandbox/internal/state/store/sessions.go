package store

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// sessionAge is how long a session's /tmp lasts after its last command.
const sessionAge = 24 * time.Hour

// Session returns the folder that the commands of one name and workspace share.
func (s Store) Session(name, workspace string) string {
	return filepath.Join(s.Dir, "sessions", fmt.Sprintf("%.12x", sha256.Sum256([]byte(name+"\x00"+workspace)))) // guard: a session for each agent; a session for each workspace
}

// JoinSession keeps a session's folder from being pruned, until the result is closed.
func JoinSession(dir string) (*os.File, error) { return LockNew(dir, unix.LOCK_SH) }

// pruneSessions moves old sessions to the trash. A session's folder has the time of its last command, which made a socket there.
func (s Store) pruneSessions(maxAge time.Duration) {
	for _, name := range List(filepath.Join(s.Dir, "sessions")) {
		dir := filepath.Join(s.Dir, "sessions", name)
		if held, err := Lock(dir, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			if info, err := held.Stat(); err == nil && time.Since(info.ModTime()) > min(maxAge, sessionAge) {
				_, _ = s.Trash(dir)
			}
			_ = held.Close()
		}
	}
}
