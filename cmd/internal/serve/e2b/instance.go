package e2b

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"box/cmd/internal/serve/web"
	"box/sandbox"
)

// mostTasks bounds a sandbox's commands, contexts and watchers, and apart from them its open calls.
var mostTasks int64 = 256

// instance is a sandbox or a snapshot.
type instance struct {
	api *API
	id  string
	// place sorts it by age.
	place string
	// life ends with the sandbox or the server, and work counts what runs until then.
	life context.Context
	end  context.CancelFunc
	work sync.WaitGroup

	// changing is held while the record and the box change together.
	changing sync.Mutex
	record   atomic.Pointer[record]
	timer    *time.Timer

	tasks, calls atomic.Int64
	processes    table[uint32, *process]
	watchers     table[string, *watcher]
	contexts     table[string, *cellContext]
	kernels      table[*cellContext, *kernel]
	accounts     atomic.Pointer[accounts]
}

func newInstance(a *API, id string, r record) *instance {
	s := &instance{api: a, id: id, place: fmt.Sprintf("%020d%s", r.Started.UnixNano(), id)}
	s.life, s.end = context.WithCancel(context.Background())
	s.changing.Lock()
	defer s.changing.Unlock()
	s.keep(r)
	// A timer would keep a killed sandbox in memory until its timeout.
	context.AfterFunc(s.life, func() {
		s.changing.Lock()
		defer s.changing.Unlock()
		s.keep(*s.record.Load())
	})
	return s
}

// keep needs s.changing.
func (s *instance) keep(r record) {
	if s.record.Store(&r); s.timer != nil {
		s.timer.Stop()
	}
	if !r.Paused && r.Source == "" && s.life.Err() == nil {
		s.timer = time.AfterFunc(time.Until(r.Ends), s.expire)
	}
}

func (s *instance) expire() {
	switch r := s.record.Load(); {
	case r.Paused || s.life.Err() != nil:
	case time.Now().Before(r.Ends):
		// The clock was set back, or the timeout has just been moved.
		s.changing.Lock()
		defer s.changing.Unlock()
		s.keep(*s.record.Load())
	case !r.AutoPause:
		_ = s.kill() // else its time to live removes it
	case s.pause(!r.AutoPauseStops) != nil:
		_ = s.pause(false) // whatever failed, and if a client paused it first, it keeps its files
	}
}

// change edits the record, and stores it in the box.
func (s *instance) change(edit func(*record, *sandbox.Box) error) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	_, box, err := s.api.find(s.id, http.StatusNotFound)
	if err != nil {
		return err
	}
	r := *s.record.Load()
	if err := edit(&r, box); err != nil {
		return err
	}
	if err := box.Amend(r.labels(), r.ttl()); err != nil {
		return err
	}
	s.keep(r)
	return nil
}

func (s *instance) pause(keepsMemory bool) error {
	return s.change(func(r *record, box *sandbox.Box) error {
		if r.Paused {
			return web.Errorf(http.StatusConflict, "the sandbox is paused already")
		}
		if r.Paused = true; !keepsMemory {
			return box.Stop()
		}
		return box.Freeze()
	})
}

// resume also makes the sandbox last for at least some time.
func (s *instance) resume(lasts time.Duration, keepsMemory bool) error {
	return s.change(func(r *record, box *sandbox.Box) error {
		wasPaused := r.Paused
		if ends := time.Now().Add(lasts); wasPaused || ends.After(r.Ends) {
			r.Paused, r.Ends = false, ends
		}
		if wasPaused && !keepsMemory {
			return box.Stop()
		} else if wasPaused {
			return box.Thaw()
		}
		return nil
	})
}

func (s *instance) kill() error {
	// First, so that a command that ends with the box is not reported as having failed.
	s.api.forget(s)
	defer s.api.layers.freeSoon()
	if err := sandbox.AbandonBox(s.id); !errors.Is(err, sandbox.ErrNoBox) {
		return err
	}
	return nil
}

// take counts one more of something in, until release is called.
func take(count *atomic.Int64, what string) (release func(), err error) {
	if count.Add(1) > mostTasks { // guard: a sandbox's streams are bounded
		count.Add(-1)
		return nil, web.Errorf(http.StatusTooManyRequests, "the sandbox has %d %s, which is the most", mostTasks, what)
	}
	return sync.OnceFunc(func() { count.Add(-1) }), nil
}

func (s *instance) takeTask() (release func(), err error) {
	return take(&s.tasks, "commands, contexts and watchers")
}

// table is a map for many goroutines.
type table[K comparable, V any] struct{ entries sync.Map }

func (t *table[K, V]) get(key K) (value V, found bool) {
	stored, found := t.entries.Load(key)
	value, _ = stored.(V)
	return value, found
}

func (t *table[K, V]) values() (all []V) {
	for _, stored := range t.entries.Range {
		all = append(all, stored.(V))
	}
	return all
}
