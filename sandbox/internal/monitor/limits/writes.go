package limits

import (
	"bytes"
	"cmp"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// ioCounts is what /proc/PID/io says. A process's figures include the children that it has waited for.
type ioCounts struct {
	// calls counts the reads and writes, and passed the bytes that the writes were given, whatever they led to.
	calls, passed int64
	// dirtied is the bytes of files' pages that were written, and canceled those that were then deleted.
	dirtied, canceled int64
}

func parseIO(text []byte) (counts ioCounts, ok bool) {
	values := map[string]int64{}
	for line := range bytes.Lines(text) {
		name, value, _ := bytes.Cut(bytes.TrimSpace(line), []byte(": "))
		values[string(name)], _ = strconv.ParseInt(string(value), 10, 64)
	}
	_, ok = values["write_bytes"]
	return ioCounts{values["syscr"] + values["syscw"], values["wchar"], values["write_bytes"], values["cancelled_write_bytes"]}, ok
}

// writeMeter bounds the data that the run itself has put into files, so that another program's is not held against it.
type writeMeter struct {
	mu                sync.Mutex
	written, reserved int64
	// dropped is true once a process has had the kernel drop its children's figures.
	dropped bool
	// hiding says since when each process has kept its figures from box. Its parent gets them when it ends.
	hiding map[int]time.Time
}

// longestExec is how long a process may be unreadable without being taken to hide. Each is, for a moment of its exec.
const longestExec = time.Second

// update returns the bound, and whether it can be relied on.
func (m *writeMeter) update(p *Procs) (bound int64, holds bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var sum int64
	hiding, isHidden := map[int]time.Time{}, false
	for _, pid := range p.pids() {
		counts, ok := parseIO(p.read(pid, "io"))
		proc, _ := parseStat(pid, p.read(pid, "stat"))
		if !ok && proc.pid != 0 && proc.alive() {
			hiding[pid] = cmp.Or(m.hiding[pid], time.Now())
			isHidden = isHidden || time.Since(hiding[pid]) > longestExec
		}
		m.dropped = m.dropped || proc.ignoresChildren && pid != 1
		sum += max(counts.passed, counts.dirtied)
	}
	m.written, m.hiding = max(m.written, sum), hiding
	return m.written + m.reserved, !m.dropped && !isHidden // guard: writes that the kernel does not count
}

// reserve counts space that is taken without being written.
func (m *writeMeter) reserve(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reserved += bytes
}

// countsWrites reports whether the kernel charges each page that is written on a filesystem to the writer.
func countsWrites(path string) bool {
	var fs unix.Statfs_t
	_ = unix.Statfs(path, &fs) // zero is no known filesystem
	switch uint32(fs.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.OVERLAYFS_SUPER_MAGIC:
		return true
	}
	return false
}

// watchesFiles reports whether a process has an inotify instance, to which a walk would show.
func (p *Procs) watchesFiles() bool {
	const inotify = "anon_inode:inotify"
	link := make([]byte, len(inotify)+1)
	for path := range p.descriptors() {
		if n, err := unix.Readlinkat(int(p.dir.Fd()), path, link); err == nil && string(link[:n]) == inotify {
			return true
		}
	}
	return false
}
