package view

import (
	"time"

	"github.com/tetratelabs/wazero/sys"
	"golang.org/x/sys/unix"
)

// fixed takes from files' attributes what would differ between two runs on the same workspace.
type fixed struct {
	began, shown int64
	// numbers has those that the module knows inodes by, given in the order in which it came to see them.
	numbers map[inode]sys.Inode
	last    sys.Inode
}

type inode struct{ device, number uint64 }

// Fix has each file that was changed since the run began show one time. Older files keep their own, which
// Python and make compare to tell whether a source has changed.
func (v *View) Fix(began, shown time.Time) {
	v.fixed = &fixed{began: began.UnixNano(), shown: shown.UnixNano(), numbers: map[inode]sys.Inode{}}
}

func (f *fixed) show(st sys.Stat_t) sys.Stat_t {
	if f == nil {
		return st
	}
	if f.began <= st.Mtim && st.Mtim <= time.Now().UnixNano() { // guard: a seed fixes the times of new files
		st.Mtim = f.shown
	}
	id := inode{st.Dev, st.Ino}
	if f.numbers[id] == 0 {
		f.last++
		f.numbers[id] = f.last
	}
	if st.Dev, st.Ino, st.Atim, st.Ctim = 1, f.numbers[id], st.Mtim, st.Mtim; st.Mode.IsDir() {
		st.Size, st.Nlink = 0, 1
	}
	return st
}

// removing forgets the inode that remove frees, since the filesystem may or may not use it again.
func (f *fixed) removing(parent int, base string, remove func() error) error {
	var st unix.Stat_t
	isLast := f != nil && unix.Fstatat(parent, base, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && (st.Nlink == 1 || st.Mode&unix.S_IFMT == unix.S_IFDIR)
	err := remove()
	if err == nil && isLast {
		delete(f.numbers, inode{st.Dev, st.Ino})
	}
	return err
}
