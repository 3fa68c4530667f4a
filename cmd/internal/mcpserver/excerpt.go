package mcpserver

import (
	"fmt"
	"strings"
	"sync"
)

// halfExcerpt is how much of a long output's start a model gets, and as much of its end.
const halfExcerpt = 8 << 10

// excerpt keeps the start and the end of what is written to it.
type excerpt struct {
	mu      sync.Mutex
	kept    []byte
	dropped int
}

func (e *excerpt) Write(data []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.kept = append(e.kept, data...)
	if over := len(e.kept) - 2*halfExcerpt; over > 0 {
		e.kept, e.dropped = append(e.kept[:halfExcerpt], e.kept[halfExcerpt+over:]...), e.dropped+over
	}
	return len(data), nil
}

func (e *excerpt) String() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	text := string(e.kept)
	if e.dropped > 0 {
		text = fmt.Sprintf("%s\n[%d bytes left out]\n%s", text[:halfExcerpt], e.dropped, text[halfExcerpt:])
	}
	return strings.ToValidUTF8(text, "\ufffd")
}
