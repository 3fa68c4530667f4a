package stdio

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

const (
	// smallCapture is how much of a stream is kept on the heap, and captureChunk the size of each mapping after that.
	smallCapture = 64 << 10
	captureChunk = 1 << 20
)

// capture keeps a stream for the receipt. A buffer that grows by copying would hold several times its
// content, so long output goes into mappings, each of which is given back as it is copied into the result.
type capture struct {
	mu sync.Mutex
	// chunks[0] is on the heap. No character is split between two of them.
	chunks [][]byte
	taken  bool
}

func (c *capture) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.taken {
		return len(data), nil
	}
	if c.chunks == nil {
		c.chunks = [][]byte{nil}
	}
	for rest := data; len(rest) > 0; {
		last, size := &c.chunks[len(c.chunks)-1], captureChunk
		if len(c.chunks) == 1 {
			size = smallCapture
		}
		n := min(len(rest), size-len(*last))
		if *last, rest = append(*last, rest[:n]...), rest[n:]; len(rest) == 0 {
			break
		}
		next, err := unix.Mmap(-1, 0, captureChunk, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if err != nil {
			return len(data) - len(rest), fmt.Errorf("keep it in memory: %w", err)
		}
		end := wholeCharacters(*last)
		next, *last = append(next[:0], (*last)[end:]...), (*last)[:end]
		c.chunks = append(c.chunks, next)
	}
	return len(data), nil
}

// wholeCharacters returns the length of text without a character that it ends in the middle of.
func wholeCharacters(text []byte) int {
	for at := len(text) - 1; at >= max(0, len(text)-utf8.UTFMax); at-- {
		if utf8.RuneStart(text[at]) && !utf8.FullRune(text[at:]) {
			return at
		}
	}
	return len(text)
}

// take returns the stream as text if it is UTF-8, and else as bytes. It empties the capture for good.
func (c *capture) take() (text *string, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	size, isText := 0, true
	for _, chunk := range c.chunks {
		size, isText = size+len(chunk), isText && utf8.Valid(chunk)
	}
	if isText {
		var all strings.Builder
		all.Grow(size)
		c.drain(all.Write)
		return new(all.String()), nil
	}
	all := bytes.NewBuffer(make([]byte, 0, size))
	c.drain(all.Write)
	return nil, all.Bytes()
}

func (c *capture) drain(write func([]byte) (int, error)) {
	for i, chunk := range c.chunks {
		if _, _ = write(chunk); i > 0 { // a write to memory cannot fail
			_ = unix.Munmap(chunk[:cap(chunk)])
		}
	}
	c.chunks, c.taken = nil, true
}
