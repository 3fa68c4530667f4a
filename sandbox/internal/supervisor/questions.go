package supervisor

import (
	"context"
	"slices"
	"sync"
)

// askers holds the running commands whose callers have a user at a keyboard.
type askers struct {
	mu  sync.Mutex
	all []*process
}

func (a *askers) add(p *process) (remove func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.all = append(a.all, p)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.all = slices.DeleteFunc(a.all, func(other *process) bool { return other == p })
	}
}

// latest returns nil if there is none.
func (a *askers) latest() *process {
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
func (p *process) ask(ctx context.Context, text string) bool {
	if p == nil {
		return false
	}
	q := question{text, make(chan bool, 1)}
	for questions := p.questions; ; questions = nil {
		select {
		case questions <- q:
		case yes := <-q.answer:
			return yes
		case <-p.ended:
			return false
		case <-ctx.Done():
			return false
		}
	}
}
