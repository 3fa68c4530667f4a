package e2b

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"box/cmd/internal/serve/web"
	"box/policy"
	"box/receipt"
	"box/sandbox"
)

// process is a command that a client started. It goes on when that client leaves, and what nobody is connected for is dropped.
type process struct {
	*sandbox.Process
	info      processInfo
	isPty     bool
	listeners table[*listener, *listener]
	typing    sync.Mutex
	// end is set before ended closes.
	end   *endEvent
	ended chan struct{}
}

// listener is one client's stream. Its channel has no buffer, so a slow client slows the command, as a pipe would.
type listener struct {
	events chan *dataEvent
	left   <-chan struct{}
}

func (p *process) listen(ctx context.Context) *listener {
	l := &listener{make(chan *dataEvent), ctx.Done()}
	p.listeners.entries.Store(l, l)
	context.AfterFunc(ctx, func() { p.listeners.entries.Delete(l) })
	return l
}

// writerFunc is an io.Writer.
type writerFunc func([]byte)

func (write writerFunc) Write(data []byte) (int, error) {
	write(data)
	return len(data), nil
}

// output returns a writer that sends each chunk to every listener.
func (p *process) output(wrap func([]byte) *dataEvent) io.Writer {
	return new(writerFunc(func(data []byte) {
		event := wrap(bytes.Clone(data))
		for _, l := range p.listeners.values() {
			select {
			case l.events <- event:
			case <-l.left:
			}
		}
	}))
}

// policyFor returns a command's policy. Unless the server sets limits of time and output, the sandbox's own timeout is the only one.
func (c *call) policyFor(env map[string]string) (*policy.Policy, error) {
	p, all := c.box.Policy(), map[string]string{}
	lifted := p.Limits.Lifted()
	if !c.api.isSet["limits.timeout"] { // guard: a server's timeout holds even if it is the default
		p.Limits.Timeout = lifted.Timeout
	}
	if !c.api.isSet["limits.output"] {
		p.Limits.Output = lifted.Output
	}
	maps.Copy(all, c.record.Load().Env)
	maps.Copy(all, env)
	if err := p.Set("env.set", all, "", "the request"); err != nil {
		return nil, web.Errorf(http.StatusBadRequest, "%v", err)
	}
	return p, nil
}

// startTask starts a command that lasts until it ends or the sandbox does, and then calls ended.
func (c *call) startTask(env map[string]string, command sandbox.Command, started func(*sandbox.Process), ended func(*receipt.Receipt)) error {
	p, err := c.policyFor(env)
	if err != nil {
		return err
	}
	release, err := c.takeTask()
	if err != nil {
		return err
	}
	running, err := c.box.Start(c.life, p, command)
	if err != nil {
		release()
		return web.Errorf(http.StatusBadRequest, "%v", err)
	}
	started(running)
	c.work.Go(func() {
		rec, _ := running.Wait() // the receipt has the error
		release()
		ended(rec)
	})
	return nil
}

func (t *terminal) size() sandbox.Size {
	size := cmp.Or(cmp.Or(t, &terminal{}).Size, &terminalSize{})
	return sandbox.Size{Rows: uint16(min(size.Rows, 1<<16-1)), Cols: uint16(min(size.Cols, 1<<16-1))}
}

func (c *call) start(ctx context.Context, q *startRequest, to *connect.ServerStream[processResponse]) error {
	if q.Process == nil {
		return web.Errorf(http.StatusBadRequest, "the request names no process")
	}
	p := &process{info: processInfo{Config: q.Process, Tag: q.Tag}, isPty: q.Pty != nil, ended: make(chan struct{})}
	command := sandbox.Command{Args: append([]string{q.Process.Cmd}, q.Process.Args...), Cwd: c.resolve(q.Process.Cwd)}
	if p.isPty {
		command.Terminal, command.Stdout = new(q.Pty.size()), p.output(func(data []byte) *dataEvent { return &dataEvent{Pty: data} })
	} else {
		command.Stdout = p.output(func(data []byte) *dataEvent { return &dataEvent{Stdout: data} })
		command.Stderr = p.output(func(data []byte) *dataEvent { return &dataEvent{Stderr: data} })
		if q.Stdin != nil && !*q.Stdin {
			command.Stdin = bytes.NewReader(nil)
		}
	}
	l := p.listen(ctx)
	err := c.startTask(q.Process.Envs, command, func(running *sandbox.Process) {
		p.Process, p.info.Pid = running, uint32(running.Pid)
		c.processes.entries.Store(p.info.Pid, p)
	}, func(rec *receipt.Receipt) {
		c.processes.entries.CompareAndDelete(p.info.Pid, p)
		p.end = endOf(rec)
		close(p.ended)
	})
	if err != nil {
		return err
	}
	return c.follow(ctx, p, l, to)
}

// endOf uses the words that clients know. Where box ended the command, the error is the receipt's.
func endOf(rec *receipt.Receipt) *endEvent {
	end := &endEvent{ExitCode: int32(rec.ExitCode), Exited: true, Status: fmt.Sprint("exit status ", rec.ExitCode)}
	if rec.Status == receipt.Signaled && rec.Signal != nil {
		end = &endEvent{ExitCode: -1, Status: fmt.Sprint("signal: ", unix.SignalNum(*rec.Signal))}
	}
	if rec.Limit != nil && rec.ExitCode != 0 || rec.Status != receipt.Exited && rec.Status != receipt.Signaled {
		end.Error = rec.Message
	} else if rec.ExitCode != 0 {
		end.Error = end.Status
	}
	return end
}

func (c *call) follow(ctx context.Context, p *process, l *listener, to *connect.ServerStream[processResponse]) error {
	keepAlive := time.NewTicker(keepAlivePause)
	defer keepAlive.Stop()
	for event := (&processEvent{Start: &startEvent{p.info.Pid}}); ; {
		if err := to.Send(&processResponse{Event: event}); err != nil || event.End != nil {
			return err
		}
		select {
		case data := <-l.events:
			event = &processEvent{Data: data}
		case <-keepAlive.C:
			event = &processEvent{Keepalive: &empty{}}
		case <-p.ended:
			if event = (&processEvent{End: p.end}); c.life.Err() != nil {
				return c.life.Err()
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *call) selected(s *selector) (*process, error) {
	for _, p := range c.processes.values() {
		if s != nil && (p.info.Pid == s.Pid || s.Tag != "" && p.info.Tag == s.Tag) {
			return p, nil
		}
	}
	return nil, web.Errorf(http.StatusNotFound, "the sandbox has no such command running")
}

func (c *call) reconnect(ctx context.Context, q *selectRequest, to *connect.ServerStream[processResponse]) error {
	p, err := c.selected(q.Process)
	if err != nil {
		return err
	}
	return c.follow(ctx, p, p.listen(ctx), to)
}

func (c *call) listProcesses(context.Context, *empty) (*processList, error) {
	list := &processList{}
	for _, p := range c.processes.values() {
		list.Processes = append(list.Processes, &p.info)
	}
	slices.SortFunc(list.Processes, func(a, b *processInfo) int { return cmp.Compare(a.Pid, b.Pid) })
	return list, nil
}

// withProcess answers a call that returns nothing.
func (c *call) withProcess(s *selector, act func(*process) error) (*empty, error) {
	p, err := c.selected(s)
	if err != nil {
		return nil, err
	}
	return &empty{}, act(p)
}

func (c *call) resize(_ context.Context, q *updateRequest) (*empty, error) {
	return c.withProcess(q.Process, func(p *process) error { return p.Resize(q.Pty.size()) })
}

func (c *call) sendSignal(ctx context.Context, q *signalRequest) (*empty, error) {
	return c.withProcess(q.Process, func(p *process) error {
		signal := syscall.Signal(q.Signal)
		if signal != syscall.SIGTERM && signal != syscall.SIGKILL {
			return web.Errorf(http.StatusBadRequest, "the signal is neither SIGTERM nor SIGKILL")
		}
		// A client that has killed a command expects it to be gone.
		if p.Signal(signal) == nil && signal == syscall.SIGKILL {
			select {
			case <-p.ended:
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
		}
		return nil
	})
}

var errNoStdin = web.Errorf(http.StatusBadRequest, "the command's stdin is closed, or it was started without one")

func (c *call) sendInput(ctx context.Context, q *inputRequest) (*empty, error) {
	return c.withProcess(q.Process, func(p *process) error {
		if p.Stdin == nil {
			return errNoStdin
		}
		typed, written := cmp.Or(q.Input, &input{}), make(chan error, 1)
		// It waits for as long as the command does not read, and keeps its place among the sandbox's tasks meanwhile.
		release, err := c.takeTask()
		if err != nil {
			return err
		}
		go func() {
			defer release()
			p.typing.Lock()
			defer p.typing.Unlock()
			_, err := p.Stdin.Write(append(typed.Stdin, typed.Pty...))
			written <- err
		}()
		select {
		case err := <-written:
			if errors.Is(err, io.ErrClosedPipe) {
				return errNoStdin
			}
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

func (c *call) closeStdin(_ context.Context, q *selectRequest) (*empty, error) {
	return c.withProcess(q.Process, func(p *process) error {
		if p.isPty {
			return web.Errorf(http.StatusBadRequest, "a terminal's input cannot be closed; send Ctrl-D")
		} else if p.Stdin == nil {
			return nil
		}
		return p.Stdin.Close()
	})
}

func streamInput(ctx context.Context, from *connect.ClientStream[streamInputRequest]) (*connect.Response[empty], error) {
	c := callOf(ctx)
	var chosen *selector
	for from.Receive() {
		var err error
		if q := from.Msg(); q.Start != nil {
			chosen = q.Start.Process
			_, err = c.selected(chosen)
		} else if q.Data != nil {
			_, err = c.sendInput(ctx, &inputRequest{Process: chosen, Input: q.Data.Input})
		}
		if err != nil {
			return nil, c.rpcError(err)
		}
	}
	return connect.NewResponse(&empty{}), from.Err()
}
