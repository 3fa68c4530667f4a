// Package transfer is the host's side of a copy to or from a named box. What a box or an archive
// sends is first unpacked in a staging folder, and reaches its destination only once it is whole.
package transfer

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"

	"box/sandbox/internal/workspace/tree"
)

// Kind is what a Step does.
type Kind int

// The values of Kind.
const (
	// Send writes the tree at Name to the stream.
	Send Kind = iota + 1
	// Receive unpacks the stream as Staged. Folder is the staging folder.
	Receive
	// Place moves what Stage has received to Name.
	Place
	// Clear empties Folder, whatever the modes in it are.
	Clear
)

// Staged is the name of the tree in a staging folder.
const Staged = "new"

const bufferSize = 256 << 10

// Step is the work of one worker.
type Step struct {
	Kind Kind
	// Folder is all that the worker may use. Its path has no links. Name and Stage are entries of it, and Name may be ".".
	Folder, Name, Stage string
	// Tar makes the stream a tar. One that is sent has its top under TarName.
	Tar     bool
	TarName string
	// Most bounds the bytes that are received, unless it is negative.
	Most int64
	// Private lists folders that are never sent, by their paths in Folder.
	Private []string
}

// Tally is what a step has copied.
type Tally struct {
	// Files counts all but folders.
	Files int
	Bytes int64
	// LeftOut has the first of the paths that were not copied, and LeftOutTotal counts them all.
	LeftOut      []string
	LeftOutTotal int
}

func (t *Tally) count(h *tar.Header) {
	if h.Typeflag != tar.TypeDir {
		t.Files, t.Bytes = t.Files+1, t.Bytes+h.Size
	}
}

// leaveOut fails for the top, without which there would be no copy.
func (t *Tally) leaveOut(name string) error {
	const most = 10
	if name == "." {
		return errors.New("it is not a file, a folder or a link")
	}
	if t.LeftOutTotal++; len(t.LeftOut) < most {
		t.LeftOut = append(t.LeftOut, name)
	}
	return nil
}

// Reads reports whether the step only reads its Folder.
func (s Step) Reads() bool { return s.Kind == Send }

// Do does the step, and stops if pause returns an error.
func (s Step) Do(stream io.ReadWriter, pause func() error) (Tally, error) {
	folder, err := tree.NewCursor(s.Folder)
	if err != nil {
		return Tally{}, err
	}
	defer folder.Close()
	switch s.Kind {
	case Send:
		return s.send(folder, bufio.NewWriterSize(stream, bufferSize), pause)
	case Receive:
		return s.receive(folder, bufio.NewReaderSize(stream, bufferSize), pause)
	case Place:
		return Tally{}, s.place(folder)
	}
	return Tally{}, folder.Get(".").Each((*tree.Entry).Remove)
}
