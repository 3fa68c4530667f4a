// Package sqlite knows which files make up an SQLite database, and what it holds
// whichever way its pages are split between the main file and the write-ahead log.
// The layouts are those of sqlite.org/fileformat2.html.
package sqlite

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"io"
	"strings"

	"box/sandbox/internal/workspace/tree"
)

// The suffixes of the files beside a database: its write-ahead log, its shared memory, which holds no data, and its rollback journal.
const (
	Log     = "-wal"
	Memory  = "-shm"
	Journal = "-journal"
)

const (
	magic           = "SQLite format 3\x00"
	logHeaderSize   = 32
	frameHeaderSize = 24
)

// Main returns the name of the database that a file would belong to.
func Main(name string) string {
	for _, ending := range []string{Log, Memory, Journal} {
		if main, found := strings.CutSuffix(name, ending); found && main != "" && !strings.HasSuffix(main, "/") {
			return main
		}
	}
	return name
}

// Files returns the names of all the files that a database may have, its own first.
func Files(main string) []string { return []string{main, main + Log, main + Memory, main + Journal} }

// IsDatabase is false for a nil entry.
func IsDatabase(e *tree.Entry) bool { return pageSize(e) > 0 }

func pageSize(e *tree.Entry) int {
	const smallestPage = 512
	if !e.IsFile() || e.Size == 0 || e.Size%smallestPage != 0 {
		return 0
	}
	header := e.Head(int64(len(magic)) + 2)
	if !bytes.HasPrefix(header, []byte(magic)) {
		return 0
	}
	// 1 stands for 65536.
	return max(smallestPage, int(header[len(magic)])<<8|int(header[len(magic)+1])<<16)
}

// State identifies a database's pages: it is the XOR of a hash of each.
type State [16]byte

// pages holds the hash of each page, and their State.
type pages struct {
	hashes []State
	state  State
}

func hashPage(number int, page []byte) State {
	hash := sha256.New()
	_ = binary.Write(hash, binary.BigEndian, uint32(number)) // writing to a hash cannot fail
	hash.Write(page)
	return State(hash.Sum(nil))
}

func (p *pages) set(number int, hash State) {
	for len(p.hashes) < number {
		p.hashes = append(p.hashes, State{})
	}
	subtle.XORBytes(p.state[:], p.state[:], p.hashes[number-1][:])
	subtle.XORBytes(p.state[:], p.state[:], hash[:])
	p.hashes[number-1] = hash
}

func (p *pages) cut(count int) {
	for len(p.hashes) > count {
		p.set(len(p.hashes), State{})
		p.hashes = p.hashes[:len(p.hashes)-1]
	}
}

// States returns a database's state before its log, and after each commit in it.
// log may be nil. The result is nil for a file that is no database or is nearly all holes, or once stop returns true.
func States(main, log *tree.Entry, stop func() bool) []State {
	size := pageSize(main)
	if size == 0 || main.Size > 100*main.Allocated()+1<<20 {
		return nil
	}
	file, err := main.Open()
	if err != nil {
		return nil
	}
	defer file.Close()
	var p pages
	for from, page := bufio.NewReaderSize(file, 64<<10), make([]byte, size); ; {
		if _, err := io.ReadFull(from, page); err != nil {
			break
		} else if stop() {
			return nil
		}
		p.set(len(p.hashes)+1, hashPage(len(p.hashes)+1, page))
	}
	if !log.IsFile() {
		return []State{p.state}
	}
	return p.replay(log, size, stop)
}

func (p *pages) replay(log *tree.Entry, pageSize int, stop func() bool) []State {
	file, err := log.Open()
	if err != nil {
		return nil
	}
	defer file.Close()
	states, from := []State{p.state}, bufio.NewReaderSize(file, 64<<10)
	header, frame := make([]byte, logHeaderSize), make([]byte, frameHeaderSize+pageSize)
	// Each frame adds at most one page, and SQLite skips one page for its locks. A higher number would only waste memory.
	mostPages := len(p.hashes) + int(min(log.Size, 100*log.Allocated()))/len(frame) + 1
	for _, err = io.ReadFull(from, header); err == nil && !stop(); {
		_, err = io.ReadFull(from, frame)
		number, countIfCommit := int(binary.BigEndian.Uint32(frame)), int(binary.BigEndian.Uint32(frame[4:]))
		// A frame whose salt differs from the header's is left over from before SQLite restarted the log.
		if err != nil || number == 0 || string(frame[8:16]) != string(header[16:24]) {
			return states
		}
		if number > mostPages {
			return nil
		}
		if p.set(number, hashPage(number, frame[frameHeaderSize:])); countIfCommit > 0 {
			p.cut(countIfCommit)
			states = append(states, p.state)
		}
	}
	if err == nil {
		return nil
	}
	return states
}
