// Package contents keeps earlier versions of files by their digests, in files that only grow.
// A version that is lost only prevents a merge or a diff, and loses no change, so nothing here returns an error.
package contents

import (
	"bufio"
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"
)

// Suffix ends the name of a store's file.
const Suffix = ".contents"

// A record is this header, then the key, then the data.
const headerSize = 12 // the key's length, the data's length and the data's checksum

// A place is where a record's data is.
type place struct {
	file           *os.File
	offset         int64
	size, checksum uint32
}

// Store reads several files, and appends to its own.
type Store struct {
	own    string
	unread []string

	files  []*os.File
	places map[string]place
	// out is own's file once it is open, and end the length of its whole records.
	out    *os.File
	writer *bufio.Writer
	end    int64
}

// Open reads no file until it is needed. With "" for own, the store is read-only.
func Open(own string, others ...string) *Store {
	return &Store{own: own, unread: others}
}

// Include adds a file to read.
func (s *Store) Include(path string) { s.unread = append(s.unread, path) }

func (s *Store) load() {
	if s.places == nil {
		s.places = map[string]place{}
		s.end = s.read(s.own)
	}
	for _, path := range s.unread {
		s.read(path)
	}
	s.unread = nil
}

func (s *Store) read(path string) (end int64) {
	file, err := os.Open(path)
	if err != nil {
		return 0
	}
	s.files = append(s.files, file)
	size, _ := file.Seek(0, io.SeekEnd)
	const longestKey = 64
	for buffer := make([]byte, headerSize+longestKey); ; {
		n, _ := file.ReadAt(buffer, end)
		keySize := int64(binary.BigEndian.Uint32(buffer))
		at := place{file, end + headerSize + keySize, binary.BigEndian.Uint32(buffer[4:]), binary.BigEndian.Uint32(buffer[8:])}
		if keySize == 0 || headerSize+keySize > int64(n) || at.offset+int64(at.size) > size {
			return end
		}
		s.places[string(buffer[headerSize:headerSize+keySize])], end = at, at.offset+int64(at.size)
	}
}

// Put keeps data, unless the store has its key. It reports whether the store grew.
func (s *Store) Put(key, data []byte) bool {
	if s.own == "" || key == nil {
		return false
	}
	s.load()
	if _, has := s.places[string(key)]; has || !s.openOwn() {
		return false
	}
	at := place{s.out, s.end + headerSize + int64(len(key)), uint32(len(data)), crc32.ChecksumIEEE(data)}
	var header []byte
	for _, field := range []uint32{uint32(len(key)), at.size, at.checksum} {
		header = binary.BigEndian.AppendUint32(header, field)
	}
	_, _ = s.writer.Write(append(header, key...))
	_, _ = s.writer.Write(data)
	s.places[string(key)], s.end = at, at.offset+int64(at.size)
	return true
}

// openOwn drops a last record that a crash cut short.
func (s *Store) openOwn() bool {
	if s.out == nil {
		file, err := os.OpenFile(s.own, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return false
		}
		_ = file.Truncate(s.end)
		s.out, s.files, s.writer = file, append(s.files, file), bufio.NewWriterSize(io.NewOffsetWriter(file, s.end), 64<<10)
	}
	return true
}

// Get returns what was kept under a key.
func (s *Store) Get(key []byte) (data []byte, found bool) {
	if key == nil {
		return nil, false
	}
	s.load()
	at, has := s.places[string(key)]
	if !has {
		return nil, false
	}
	s.Flush()
	data = make([]byte, at.size)
	_, err := at.file.ReadAt(data, at.offset)
	return data, err == nil && crc32.ChecksumIEEE(data) == at.checksum
}

// CopyTo adds all that the store has to another.
func (s *Store) CopyTo(other *Store) {
	s.load()
	for key := range s.places {
		if data, found := s.Get([]byte(key)); found {
			other.Put([]byte(key), data)
		}
	}
}

// Flush lets other processes see what was put.
func (s *Store) Flush() {
	if s.writer != nil {
		_ = s.writer.Flush()
	}
}

// Close flushes the store, and closes its files.
func (s *Store) Close() {
	s.Flush()
	for _, file := range s.files {
		_ = file.Close()
	}
	s.files = nil
}
