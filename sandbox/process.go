package sandbox

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/stdio"
	"box/sandbox/internal/supervisor"
)

// Size is that of a terminal, in characters.
type Size struct{ Rows, Cols uint16 }

// Process is a command that has started.
type Process struct {
	// Pid is the command's in its jail.
	Pid int
	// These are pipes for the streams that the Command left nil, and else nil. Read both outputs to their
	// end or close them, or the command may block. With a Terminal, Stdout has all the output.
	Stdin          io.WriteCloser
	Stdout, Stderr io.ReadCloser

	run  *run
	done chan struct{}
	err  error
}

// StartError is from Start, for a command that never ran. Its receipt says why.
type StartError struct{ Receipt *receipt.Receipt }

func (e *StartError) Error() string { return e.Receipt.Message }

// Start is Run, but returns once the command has started. A program that
// cannot be found or run shows at Wait, as exit code 127 or 126.
func Start(ctx context.Context, p *policy.Policy, command Command) (*Process, error) {
	return newRun(p, command).start(ctx)
}

// Start is Box.Run, but returns as the function Start does.
func (b *Box) Start(ctx context.Context, p *policy.Policy, command Command) (*Process, error) {
	return b.newRun(p, command).start(ctx)
}

func (r *run) start(ctx context.Context) (*Process, error) {
	p, c := &Process{run: r, done: make(chan struct{})}, &r.command
	var ours []io.Closer
	if c.Stdin == nil {
		from, to := io.Pipe()
		c.Stdin, p.Stdin, ours = from, to, append(ours, from)
	}
	pipe := func(stream *io.Writer) io.ReadCloser {
		if *stream != nil || c.Capture {
			return nil
		}
		from, to := io.Pipe()
		*stream, ours = to, append(ours, to)
		return outputPipe{from}
	}
	if p.Stdout = pipe(&c.Stdout); c.Terminal == nil {
		p.Stderr = pipe(&c.Stderr)
	}
	r.started = make(chan int, 1)
	go func() {
		defer close(p.done)
		defer close(r.started)
		p.err = r.execute(ctx)
		for _, end := range ours {
			_ = end.Close()
		}
	}()
	if p.Pid = <-r.started; p.Pid == 0 {
		return nil, &StartError{r.receipt}
	}
	return p, nil
}

// outputPipe gives the command SIGPIPE once it is closed, as a real pipe would.
type outputPipe struct{ *io.PipeReader }

func (o outputPipe) Close() error { return o.CloseWithError(syscall.EPIPE) }

// Wait returns as Run does, once the command has ended and its output has been read.
func (p *Process) Wait() (*receipt.Receipt, error) {
	<-p.done
	return p.run.receipt, p.err
}

// Signal sends a signal to the command's process group. Unlike one on Command.Signals, it does not
// cancel the run. After Wait, the error is os.ErrProcessDone.
func (p *Process) Signal(signal syscall.Signal) error {
	select {
	case <-p.done:
		return os.ErrProcessDone
	default:
		p.run.supervisor.Send(supervisor.Order{Signal: signal})
		return nil
	}
}

// Resize changes the size of the command's Terminal, and so sends it SIGWINCH.
func (p *Process) Resize(size Size) error {
	if p.run.command.Terminal == nil {
		return errors.New("the command was started without a Terminal")
	}
	return p.run.streams.Terminal.SetSize(stdio.Size(size))
}
