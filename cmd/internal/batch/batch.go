package batch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"sync"
	"time"

	"box/policy"
	"box/receipt"
	"box/sandbox"
)

// Tally counts a batch's jobs.
type Tally struct {
	// Passed jobs exited with 0, and Failed ones have another verdict.
	Passed, Failed int
	// Unjudged jobs were canceled, or box failed to run them. Skipped ones already had a verdict in Results.
	Unjudged, Skipped int
}

// Batch is one pass over a job file.
type Batch struct {
	Pool    *sandbox.Pool
	Policy  *policy.Policy
	Workers int
	Shard   Shard
	// Output gets a receipt as each job ends, unless there are Results.
	Output  io.Writer
	Results *Results
	// Progress is called after each job.
	Progress func(Tally)

	mu    sync.Mutex
	tally Tally
	// lastWritten closes when the latest receipt for Results is in it, or dropped.
	lastWritten chan struct{}
	// waiting has a token for each receipt that is not written yet.
	waiting chan struct{}
	// isStalled is true once a write to Output was given up.
	isStalled bool
}

// Run ends when the jobs do. Ending ctx cancels those that are running, and starts no more.
func (b *Batch) Run(ctx context.Context, jobs io.Reader) (Tally, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	entries := make(chan entry)
	b.waiting = make(chan struct{}, maxWaiting)
	// A read cannot be interrupted, so Run does not wait for this goroutine.
	go func() {
		defer close(entries)
		if err := b.feed(ctx, newReader(jobs, b.Policy), entries); err != nil {
			abort(fmt.Errorf("read the jobs: %w", err))
		}
	}()
	var workers sync.WaitGroup
	for range b.Workers {
		workers.Go(func() {
			for ctx.Err() == nil {
				select {
				case <-ctx.Done():
				case e, open := <-entries:
					if !open {
						return
					}
					b.deliver(ctx, b.run(ctx, e), abort)
				}
			}
		})
	}
	if workers.Wait(); b.lastWritten != nil {
		<-b.lastWritten
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.tally, context.Cause(ctx)
}

func (b *Batch) feed(ctx context.Context, jobs *reader, entries chan<- entry) error {
	for number := 1; ; number++ {
		e, err := jobs.next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case b.Shard.Count > 0 && number%b.Shard.Count != b.Shard.Index%b.Shard.Count:
			continue
		case e.err == nil && b.Results != nil && b.Results.judged.contains(e.ID):
			b.mu.Lock()
			b.tally.Skipped++
			b.mu.Unlock()
			continue
		}
		select {
		case entries <- e:
		case <-ctx.Done():
			return nil
		}
	}
}

const (
	// longOutput is the size from which a job's output is worth a garbage collection.
	longOutput = 4 << 20
	// signalSpread is how long a cancel may take to reach all of a batch's processes.
	signalSpread = 500 * time.Millisecond
	maxWaiting   = 4096
)

// deliver writes a receipt. A scheduler cancels by signalling every process, so a job can die of that before box hears
// of it. In Results that failure would stay for good, so it waits, in its turn, while the next jobs run.
func (b *Batch) deliver(ctx context.Context, r *receipt.Receipt, abort func(error)) {
	size := r.Output.Stdout.Bytes + r.Output.Stderr.Bytes
	for _, content := range r.Files {
		size += int64(len(content))
	}
	write := func() {
		if err := b.write(ctx, r); err != nil {
			abort(fmt.Errorf("write a receipt: %w", err))
		}
		// Left to itself, the collector would keep this output until the next job's had come.
		if r.Output, r.Files = (receipt.Output{}), nil; size > longOutput {
			debug.FreeOSMemory()
		}
	}
	if b.Results == nil {
		write()
		return
	}
	due, written := time.Now().Add(signalSpread), make(chan struct{})
	b.waiting <- struct{}{}
	b.mu.Lock()
	previous := b.lastWritten
	b.lastWritten = written
	b.mu.Unlock()
	go func() {
		defer func() { <-b.waiting; close(written) }()
		if r.ExitCode != 0 && r.Usage.WallMS != nil { // guard: a cancel is no verdict
			select {
			case <-time.After(time.Until(due)):
			case <-ctx.Done():
				r.Status = receipt.Canceled
			}
		}
		if previous != nil {
			<-previous
		}
		write()
	}()
	if size > longOutput {
		<-written
	}
}

func (b *Batch) run(ctx context.Context, e entry) (r *receipt.Receipt) {
	if e.err != nil {
		r = sandbox.Reject(sandbox.Command{Args: e.Args, Capture: true}, e.err)
	} else {
		r, e.err = b.Pool.Run(ctx, e.Job)
	}
	if r.Job, r.JobLine = e.ID, e.line; e.err != nil {
		r.Message = fmt.Sprintf("line %d: %s", e.line, r.Message)
	}
	return r
}

func (b *Batch) write(ctx context.Context, r *receipt.Receipt) (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case !hasVerdict(r.Status, r.ExitCode):
		b.tally.Unjudged++
	case r.ExitCode == 0:
		b.tally.Passed++
	default:
		b.tally.Failed++
	}
	switch {
	case b.Results == nil:
		err = b.print(ctx, *r)
	// A canceled job is not written, so that it runs again on resuming. An error that the file already has is not repeated.
	case r.Status != receipt.Canceled && !b.Results.failed.contains(failureKey(r.JobLine, r.Message)):
		err = r.WriteLine(b.Results)
	}
	if !b.isStalled {
		b.Progress(b.tally)
	}
	return err
}

// print waits for a slow reader, as any program would, until a moment after a cancel.
func (b *Batch) print(ctx context.Context, r receipt.Receipt) error {
	if b.isStalled {
		return nil
	}
	printed := make(chan error, 1)
	go func() { printed <- r.WriteLine(b.Output) }()
	select {
	case err := <-printed:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-printed:
		return err
	case <-time.After(time.Second):
		b.isStalled = true
		return nil
	}
}
