package e2b

import (
	"context"
	"crypto/rand"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"box/cmd/internal/serve/web"
	"box/sandbox"
)

// mostEvents bounds what waits for a client. Past it the watch waits, and the kernel keeps some more.
const mostEvents = 1024

// watcher is a watch that stands. events closes at its end, and err is then set.
type watcher struct {
	events chan *fileEvent
	err    error
	stop   context.CancelFunc
}

func eventType(mask uint32) int32 {
	for i, kind := range []uint32{unix.IN_CREATE | unix.IN_MOVED_TO, unix.IN_MODIFY, unix.IN_DELETE, unix.IN_MOVED_FROM, unix.IN_ATTRIB} {
		if mask&kind != 0 {
			return int32(i + 1)
		}
	}
	return 0
}

// watch returns once the watch stands. That lasts as long as ctx.
func (c *call) watch(ctx context.Context, q *watchRequest) (*watcher, error) {
	release, err := c.takeTask()
	if err != nil {
		return nil, err
	}
	w, watch := &watcher{events: make(chan *fileEvent, mostEvents)}, c.box.Watch
	if ctx, w.stop = context.WithCancel(ctx); q.Recursive {
		watch = c.box.WatchTree
	}
	c.work.Go(func() {
		defer close(w.events)
		defer release()
		w.err = watch(ctx, c.resolve(q.Path), func(e sandbox.FileEvent) {
			if e.Mask != 0 && eventType(e.Mask) == 0 {
				return
			}
			select {
			case w.events <- &fileEvent{e.Name, eventType(e.Mask)}:
			case <-ctx.Done():
			}
		})
	})
	if _, stands := <-w.events; !stands {
		w.stop()
		return nil, w.err
	}
	return w, nil
}

func (c *call) watchDir(ctx context.Context, q *watchRequest, to *connect.ServerStream[watchResponse]) error {
	w, err := c.watch(ctx, q)
	if w == nil {
		return err
	}
	defer w.stop()
	keepAlive := time.NewTicker(keepAlivePause)
	defer keepAlive.Stop()
	for next := (&watchResponse{Start: &empty{}}); err == nil; {
		err = to.Send(next)
		select {
		case event, open := <-w.events:
			if next = (&watchResponse{Filesystem: event}); !open {
				return w.err
			}
		case <-keepAlive.C:
			next = &watchResponse{Keepalive: &empty{}}
		}
	}
	return err
}

func (c *call) createWatcher(_ context.Context, q *watchRequest) (*watcherID, error) {
	w, err := c.watch(c.life, q)
	id := &watcherID{ID: rand.Text()}
	if w != nil {
		c.watchers.entries.Store(id.ID, w)
	}
	return id, err
}

var errNoWatcher = web.Errorf(http.StatusNotFound, "the sandbox has no such watcher")

func (c *call) watcherEvents(_ context.Context, q *watcherID) (*eventList, error) {
	w, found := c.watchers.get(q.ID)
	if !found {
		return nil, errNoWatcher
	}
	list := &eventList{}
	for len(list.Events) < mostEvents {
		select {
		case event, open := <-w.events:
			if open {
				list.Events = append(list.Events, event)
				continue
			} else if len(list.Events) == 0 {
				c.watchers.entries.Delete(q.ID)
				return list, w.err
			}
		default:
		}
		break
	}
	return list, nil
}

func (c *call) removeWatcher(_ context.Context, q *watcherID) (*empty, error) {
	w, found := c.watchers.get(q.ID)
	if !found {
		return nil, errNoWatcher
	}
	w.stop()
	c.watchers.entries.Delete(q.ID)
	return &empty{}, nil
}
