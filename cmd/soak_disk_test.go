package cmd_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// filler takes all of the small disk's blocks or inodes, now and then.
type filler struct{ fault }

// prepare makes one of the test's own writes. A failure is reported at once, or it would later look like box's.
func (st *story) prepare(write func() error) {
	for ; ; st.filler.awaitEnd() {
		wasFull := st.filler.watch()
		if err := write(); err == nil {
			return
		} else if !errors.Is(err, unix.ENOSPC) || !wasFull() {
			st.failures.Add(1)
			st.t.Errorf("%s: the test's own write failed: %v", st.name, err)
			return
		}
	}
}

func (f *filler) start(s *soak) (stop func()) {
	return s.between(4, 9, func(random *rand.Rand) {
		what, fill := "blocks", fillBlocks
		if random.IntN(3) == 0 {
			what, fill = "inodes", fillInodes
		}
		f.during(func() {
			dir, goal := soakDisk+"/filler", s.runs.Load()+int64(*soakWorkers/2+1)
			_ = os.Mkdir(dir, 0o700) // the fill reports it
			// What others free meanwhile is taken in turns, so a write can fail at any step.
			for began := time.Now(); s.runs.Load() < goal && time.Since(began) < 3*time.Second; time.Sleep(20 * time.Millisecond) {
				if err := fill(dir); !errors.Is(err, unix.ENOSPC) {
					s.t.Errorf("fill the disk: %v", err)
				}
			}
			if err := os.RemoveAll(dir); err != nil {
				s.t.Error(err)
			}
			s.awaitBlocks()
		})
		s.count("times the disk had no " + what)
	})
}

// awaitBlocks waits for the blocks of removed files. A child that was forked during a fill has its file open until it execs.
func (s *soak) awaitBlocks() {
	hasRoom := func() bool {
		var disk unix.Statfs_t
		return unix.Statfs(soakDisk, &disk) == nil && disk.Bavail > disk.Blocks/2
	}
	if !hasRoom() {
		s.count("times the blocks came back late")
	}
	for began := time.Now(); !hasRoom(); time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > patience {
			s.t.Error("the disk stays over half full")
			return
		}
	}
}

func fillBlocks(dir string) error {
	file, err := os.CreateTemp(dir, "")
	if err != nil {
		return err
	}
	defer file.Close()
	for at, size := int64(0), int64(16<<20); size >= 4096; {
		if err = unix.Fallocate(int(file.Fd()), 0, at, size); err == nil {
			at += size
		} else if !errors.Is(err, unix.EINTR) {
			size /= 2
		}
	}
	return err
}

func fillInodes(dir string) (err error) {
	for err == nil {
		err = unix.Mknod(fmt.Sprint(dir, "/", rand.Uint64()), unix.S_IFREG|0o600, 0)
	}
	return err
}
