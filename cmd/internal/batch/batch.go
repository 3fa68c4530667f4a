package batch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"

	"box/policy"
	"box/receipt"
	"box/sandbox"
)

// Shard is one of Count parts of a job file. Job n, counted from 1, belongs to it if n equals Index
// modulo Count. So the shards may be numbered from 0 or from 1.
type Shard struct{ Index, Count int }

// ParseShard reads I/N.
func ParseShard(text string) (Shard, error) {
	index, count, _ := strings.Cut(text, "/")
	i, indexErr := strconv.Atoi(strings.TrimSpace(index))
	n, countErr := strconv.Atoi(strings.TrimSpace(count))
	if indexErr != nil || countErr != nil || n < 1 || i < 0 || i > n {
		return Shard{}, fmt.Errorf("%.40q is not I/N, such as 2/8, with I from 1 to N or from 0 to N-1", text)
	}
	return Shard{i, n}, nil
}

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
}

// Run ends when the jobs do. Ending ctx cancels those that are running, and starts no more.
func (b *Batch) Run(ctx context.Context, jobs io.Reader) (Tally, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	entries := make(chan entry)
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
					if err := b.runAndWrite(ctx, e); err != nil {
						abort(fmt.Errorf("write a receipt: %w", err))
					}
				}
			}
		})
	}
	workers.Wait()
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

// longOutput is the size from which a job's output is worth a garbage collection.
const longOutput = 4 << 20

func (b *Batch) runAndWrite(ctx context.Context, e entry) error {
	r := b.run(ctx, e)
	isLong := r.Output.Stdout.Bytes+r.Output.Stderr.Bytes > longOutput
	err := b.write(r)
	// Left to itself, the collector would keep this output until the next job's had come.
	if r.Output = (receipt.Output{}); isLong {
		debug.FreeOSMemory()
	}
	return err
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

func (b *Batch) write(r *receipt.Receipt) (err error) {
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
		err = r.WriteLine(b.Output)
	// A canceled job is not written, so that it runs again on resuming. An error that the file already has is not repeated.
	case r.Status != receipt.Canceled && !b.Results.failed.contains(failureKey(r.JobLine, r.Message)):
		err = r.WriteLine(b.Results)
	}
	b.Progress(b.tally)
	return err
}
