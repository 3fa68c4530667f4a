package baseline

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/contents"
	"box/sandbox/internal/workspace/layers"
)

// Beside each overlay's folder, a named box's layer has a log of the baselines that were recorded while
// it took the writes, and a file of their contents. A log is a series of frames: a length, a checksum, and
// a gob of records. Each apply of the box leaves such a pair in the box's folder.
const (
	logSuffix   = ".baselines"
	frameHeader = 8
	// Each frame takes a decoder of its own, which would slow a box's every start. So past mostFrames, a start makes them one.
	mostFrames = 16
)

// record has no Path if it only says whether the log, up to there, has a baseline for every path in the layers.
type record struct {
	Path     string
	Base     *Base
	Complete bool
}

func frame(records []record) []byte {
	var body bytes.Buffer
	_ = gob.NewEncoder(&body).Encode(records) // it has nothing that can fail
	header := binary.BigEndian.AppendUint32(nil, uint32(body.Len()))
	return append(binary.BigEndian.AppendUint32(header, crc32.ChecksumIEEE(body.Bytes())), body.Bytes()...)
}

// readLog returns the log up to the first frame that a crash cut short. The paths of a lost frame are recorded again, as late ones.
func readLog(file string, visit func(record)) (intact []byte, frames int, err error) {
	data, err := os.ReadFile(file)
	for rest := data; len(rest) >= frameHeader; rest = data[len(intact):] {
		var records []record
		end := frameHeader + int(binary.BigEndian.Uint32(rest))
		if end > len(rest) || crc32.ChecksumIEEE(rest[frameHeader:end]) != binary.BigEndian.Uint32(rest[4:]) ||
			gob.NewDecoder(bytes.NewReader(rest[frameHeader:end])).Decode(&records) != nil {
			break
		}
		for _, r := range records {
			visit(r)
		}
		intact, frames = data[:len(intact)+end], frames+1
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, nil
	}
	return intact, frames, err
}

// load reads the baselines of an overlay's folders, which come newest first. With lasting, new ones go into the first folder's log.
func (s *Set) load(folders []string, lasting bool) error {
	for i, folder := range slices.Backward(folders) {
		var all []record
		var commit string
		intact, frames, err := readLog(folder+logSuffix, func(r record) {
			if s.complete = r.Complete; r.Path != "" {
				if r.Base != nil && r.Base.Commit == commit {
					r.Base.Commit = commit // one copy serves all the paths
				} else if r.Base != nil {
					commit = r.Base.Commit
				}
				s.put(r.Path, r.Base)
				all = append(all, r)
			}
		})
		if err != nil {
			return err
		}
		s.Contents.Include(folder + contents.Suffix)
		if i == 0 && lasting {
			s.log = folder + logSuffix
			file, _ := os.OpenFile(s.log, os.O_WRONLY, 0) // there may be none yet
			_, _ = file.Truncate(int64(len(intact))), file.Close()
		}
		if lasting && frames > mostFrames {
			joinFrames(folder, append(all, record{Complete: s.complete}))
		}
	}
	return nil
}

// joinFrames writes a folder's log anew, or else leaves it as it is. A frozen one is shared by forks, which may start at once.
func joinFrames(folder string, records []record) {
	if lock, err := store.Lock(filepath.Dir(folder), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		defer lock.Close()
		_ = writeLog(folder+logSuffix, records)
	}
}

func writeLog(file string, records []record) error {
	return store.WriteFile(file, true, func(to io.Writer) error { _, err := to.Write(frame(records)); return err })
}

// markComplete stores whether the log has every baseline. Store false before the layer can be written again, or a crash would hide the gap.
func (s *Set) markComplete(complete bool) error {
	if s.log != "" {
		s.unsaved = append(s.unsaved, record{Complete: complete})
	}
	return s.save()
}

func (s *Set) save() error {
	if s.Contents.Flush(); len(s.unsaved) == 0 {
		return nil
	}
	file, err := os.OpenFile(s.log, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	end, err := file.Seek(0, io.SeekEnd)
	if err == nil {
		_, err = file.Write(frame(s.unsaved))
	}
	if err != nil {
		return errors.Join(err, file.Truncate(end), file.Close())
	}
	s.unsaved = nil
	return file.Close()
}

// loadApplied reads which of a named box's versions have been applied, and reports whether that has changed.
func (s *Set) loadApplied() (changed bool) {
	if s.appliedIn == "" {
		return false
	}
	entries, _ := os.ReadDir(s.appliedIn) // the first apply makes it
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return !strings.HasSuffix(e.Name(), s.slot+logSuffix) })
	var state strings.Builder
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			fmt.Fprintln(&state, entry.Name(), info.Size(), info.ModTime().UnixNano())
		}
	}
	if state.String() == s.appliedAs {
		return false
	}
	s.appliedAs = state.String()
	s.Top.walk(".", func(_ string, t *Tree) { t.applied = nil })
	for _, entry := range entries {
		file := filepath.Join(s.appliedIn, entry.Name())
		s.Contents.Include(strings.TrimSuffix(file, logSuffix) + contents.Suffix)
		// If the record cannot be read, the worst result is a needless conflict.
		_, _, _ = readLog(file, func(r record) {
			if t := s.Top.Find(r.Path); t != nil && r.Base != nil && t.recorded.Take == r.Base.Take {
				t.applied = r.Base
			}
		})
	}
	return true
}

// WriteApplied records, under a name that sorts by time and ends with the overlay's
// slot, which of a named box's versions are on the host. kept is their contents' file.
func WriteApplied(name string, bases map[string]Base, kept string) error {
	if len(bases) == 0 {
		return errors.Join(os.RemoveAll(name+logSuffix), os.RemoveAll(name+contents.Suffix))
	}
	var records []record
	for at, base := range bases {
		records = append(records, record{Path: at, Base: &base})
	}
	_ = os.Link(kept, name+contents.Suffix) // it may be there, or nothing was kept
	return writeLog(name+logSuffix, records)
}

// Merge gives a layer that was made from others, which come newest first, their baselines.
func Merge(target string, from ...string) error {
	slots, err := layers.Slots(from...)
	for _, slot := range slots {
		err = errors.Join(err, mergeSlot(filepath.Join(target, slot), layers.InSlot(slot, from...)))
	}
	return err
}

func mergeSlot(target string, folders []string) error {
	var logs []byte
	for _, folder := range slices.Backward(folders) {
		intact, _, err := readLog(folder+logSuffix, func(record) {})
		if err != nil {
			return err
		}
		logs = append(logs, intact...)
	}
	// A file of contents only grows, so a copy of one layer can share it by a hard link.
	if len(folders) > 1 || os.Link(folders[0]+contents.Suffix, target+contents.Suffix) != nil {
		from, to := contents.Open(""), contents.Open(target+contents.Suffix)
		defer from.Close()
		defer to.Close()
		for _, folder := range folders {
			from.Include(folder + contents.Suffix)
		}
		from.CopyTo(to)
	}
	if len(logs) == 0 {
		return nil
	}
	return os.WriteFile(target+logSuffix, logs, 0o600)
}
