package supervisor

import (
	"context"
	"slices"
	"sync"
)

// askers holds the running commands whose callers have a user at a keyboard.
type askers struct {
	mu  sync.Mutex
	all []*supervision
}

func (a *askers) add(s *supervision) (remove func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.all = append(a.all, s)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.all = slices.DeleteFunc(a.all, func(other *supervision) bool { return other == s })
	}
}

// latest returns nil if there is none.
func (a *askers) latest() *supervision {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.all) == 0 {
		return nil
	}
	return a.all[len(a.all)-1]
}

// question waits for the user.
type question struct {
	text   string
	answer chan bool
}

// ask may be called from any goroutine. The answer is no if the command ends first.
func (s *supervision) ask(ctx context.Context, text string) bool {
	if s == nil {
		return false
	}
	q := question{text, make(chan bool, 1)}
	for questions := s.questions; ; questions = nil {
		select {
		case questions <- q:
		case yes := <-q.answer:
			return yes
		case <-s.ended:
			return false
		case <-ctx.Done():
			return false
		}
	}
}
