package patch

import (
	"bufio"
	"cmp"
	"compress/zlib"
	"crypto/sha1"
	"encoding/ascii85"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Git's base 85 has the digits of Ascii85, with other characters for them.
const gitDigits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"

const bytesPerLine = 52

// writeBinary writes each side whole, so that the patch can be reversed too.
func writeBinary(to io.Writer, path string, before, after side) error {
	oldID, oldErr := before.blobID()
	newID, newErr := after.blobID()
	text, modeChanges := header(path, before, after)
	if err := errors.Join(oldErr, newErr); err != nil || oldID == newID && !modeChanges {
		return err
	}
	// A bufio.Writer keeps its first error for Flush.
	out := bufio.NewWriter(to)
	var err error
	if _, _ = out.WriteString(text); oldID != newID {
		_, _ = fmt.Fprintf(out, "index %s..%s\nGIT binary patch\n", oldID, newID)
		err = errors.Join(after.writeLiteral(out), before.writeLiteral(out))
	}
	return cmp.Or(out.Flush(), err)
}

func (s side) size() int64 {
	if s.Side == nil {
		return 0
	}
	return s.Size
}

func (s side) copyTo(to io.Writer) error {
	if s.size() <= MaxText {
		_, err := to.Write(s.text)
		return err
	}
	return s.readInto(to)
}

func (s side) blobID() (string, error) {
	if s.Side == nil {
		return strings.Repeat("0", 2*sha1.Size), nil
	}
	hash := sha1.New()
	_, _ = fmt.Fprintf(hash, "blob %d\x00", s.Size)
	err := s.copyTo(hash)
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}

func (s side) writeLiteral(to *bufio.Writer) error {
	_, _ = fmt.Fprintf(to, "literal %d\n", s.size())
	lines := &base85Lines{to: to}
	deflate := zlib.NewWriter(lines)
	return errors.Join(s.copyTo(deflate), deflate.Close(), lines.flush(), to.WriteByte('\n'))
}

// base85Lines writes git's lines: a letter for the length, then the digits.
type base85Lines struct {
	to      io.Writer
	pending []byte
}

func (l *base85Lines) Write(data []byte) (int, error) {
	for _, b := range data {
		if l.pending = append(l.pending, b); len(l.pending) == bytesPerLine {
			if err := l.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(data), nil
}

func (l *base85Lines) flush() error {
	if len(l.pending) == 0 {
		return nil
	}
	line := []byte{gitDigits[9+len(l.pending)]} // A is 1, and z is 52
	l.pending = append(l.pending, 0, 0, 0)
	for rest := l.pending; len(rest) >= 4; rest = rest[4:] {
		digits := []byte("!!!!!")
		// Ascii85 has a short form for four zeros, and git has none.
		if string(rest[:4]) != "\x00\x00\x00\x00" {
			ascii85.Encode(digits, rest[:4])
		}
		for _, digit := range digits {
			line = append(line, gitDigits[digit-'!'])
		}
	}
	l.pending = l.pending[:0]
	_, err := l.to.Write(append(line, '\n'))
	return err
}
