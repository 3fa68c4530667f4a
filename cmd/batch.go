package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"box/cmd/internal/batch"
	"box/cmd/internal/signing"
	"box/receipt"
	"box/sandbox"
)

const maxWorkers = 1024

type batchFlags struct {
	projectFlags
	batch.Batch
	from, out string
	// signature is nil unless the policy has a key.
	signature *signatureFile
}

func newBatch() *cobra.Command {
	f := &batchFlags{}
	f.overrides = []override{{"box batch", "filesystem.changes", "discard"}}
	c := &cobra.Command{
		Use:   "batch JOBS.jsonl [flags]",
		Short: "Run many jobs, each in a fresh jail, and print a receipt as each ends",
		Long: `Run the jobs in a file, or with "-" on stdin, each in a jail of its own. A job is
one line of JSON, in which only "command" is required:

  {"id": "t1", "command": ["python3", "t.py"], "files": {"t.py": "print(1)"},
   "stdin": "", "env": {"CI": "1"}, "limits": {"timeout": "3s"},
   "cwd": "sub", "user": "app", "fetch": ["report.xml", "out/**/*.json"]}

"files_base64" and "stdin_base64" take bytes. Fetched files come back in the
receipt's "files". No job sees the job file or the results.

Changes are discarded unless you give --changes hold. The exit code is 0 if every
job got a verdict, whatever that was, and else 125.`,
		Example: `  box batch jobs.jsonl -j 8 --timeout 10s --out results.jsonl
  box batch jobs.jsonl --from prepared --shard 3/16`,
		Args: atMost(1),
		RunE: func(c *cobra.Command, args []string) error { return f.run(c.Context(), firstOrEmpty(args)) },
	}
	flags := c.Flags()
	flags.IntVarP(&f.Workers, "jobs", "j", runtime.GOMAXPROCS(0), "run `N` jobs at once, by default one for each CPU")
	flags.StringVar(&f.from, "from", "", "start each job with the files and the policy of the box `NAME`")
	flags.Func("shard", "run only part `I/N` of the jobs", func(text string) (err error) {
		f.Shard, err = batch.ParseShard(text)
		return err
	})
	flags.StringVar(&f.out, "out", "", "add the receipts to `FILE`, and skip the jobs that it has a verdict for")
	f.register(flags)
	flags.Lookup("jobs").DefValue = "0" // this machine's number would be wrong in a manual page
	flags.Lookup("changes").Usage = "`MODE` for a job's changes: discard or hold (default discard)"
	flags.Lookup("output").Usage = "`SIZE` of a job's stdout, stderr and fetched files (default 64MB)"
	flags.Lookup("sign").Usage = "sign the file of --out with the OpenSSH `KEY`, in FILE.sig"
	flags.Lookup("publish").Hidden = true // jobs cannot share a port, and the refusal says so
	return c
}

func (f *batchFlags) run(ctx context.Context, file string) (err error) {
	if f.Workers < 1 || f.Workers > maxWorkers {
		return fmt.Errorf("-j takes a number from 1 to %d", maxWorkers)
	}
	jobs, err := openJobs(file)
	if err != nil {
		return err
	}
	defer runtime.KeepAlive(jobs) // a pool that restarts hides it by its descriptor again
	if err := f.openPool(ctx, jobs); err != nil {
		return err
	}
	defer f.Pool.Close()
	if f.out != "" {
		if f.Results, err = batch.OpenResults(f.out); err != nil {
			return err
		}
		defer f.Results.Close()
	}
	if err := f.checkResults(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		for received := range catchSignals() {
			if received != syscall.SIGUSR1 && received != syscall.SIGUSR2 {
				cancel(exitCode(receipt.ExitSignalBase + received.(syscall.Signal)))
			}
		}
	}()
	meter := &batchMeter{began: time.Now(), onTerminal: term.IsTerminal(int(os.Stderr.Fd()))}
	f.Output, f.Progress = meter, meter.show
	tally, err := f.Run(ctx, jobs)
	meter.finish(tally, err)
	// A batch that was stopped is signed too, so that it can resume.
	if f.signature != nil {
		err = cmp.Or(f.signature.write(f.results()), err)
	}
	if err == nil && tally.Unjudged > 0 {
		return exitCode(receipt.ExitBoxFailed)
	}
	return err
}

func (f *batchFlags) results() *io.SectionReader {
	return io.NewSectionReader(f.Results, 0, math.MaxInt64)
}

// checkResults keeps a batch that resumes from signing lines that anyone could have written.
func (f *batchFlags) checkResults(ctx context.Context) error {
	if f.signature == nil {
		return nil
	}
	if info, err := f.Results.Stat(); err != nil || info.Size() == 0 {
		return err
	}
	if signature, _ := signing.ReadText(f.out + signing.Suffix); !f.signature.HasSigned(ctx, f.results(), signature) { // guard: results that nobody signed
		return fmt.Errorf("sign (--sign): %s has results that this key has not signed; name another file with --out", f.out)
	}
	return nil
}

func openJobs(file string) (*os.File, error) {
	if file == "" && term.IsTerminal(int(os.Stdin.Fd())) {
		return nil, errors.New("no jobs; the form is `box batch JOBS.jsonl`, with - for stdin")
	}
	if file == "" || file == "-" {
		return os.Stdin, nil
	}
	return os.Open(file)
}

func (f *batchFlags) openPool(ctx context.Context, jobs *os.File) error {
	p, box, err := f.projectOrBox(f.from)
	if err != nil {
		return err
	}
	if f.Policy = p.policy; p.policy.Sign != "" {
		if f.signature, err = openSignature(ctx, p.policy.Sign, "--out FILE", f.out); err != nil {
			return err
		}
	}
	options := sandbox.PoolOptions{Workspace: p.workspace, From: box, Signed: f.signature != nil, Pulling: new(progressMeter).showPull}
	options.Hide = f.ownFiles(jobs) // guard: a job sees no job file or results
	f.Pool, err = sandbox.OpenPool(ctx, p.policy, options)
	return err
}

// ownFiles lists the files that hold other jobs and their answers. A descriptor leads to its file however that was named.
func (f *batchFlags) ownFiles(jobs *os.File) []string {
	results := cmp.Or(f.out, "/proc/self/fd/1")
	files := []string{fmt.Sprint("/proc/self/fd/", jobs.Fd()), results}
	// A link's own name may have the shard's number, or that of its target.
	target, _ := filepath.EvalSymlinks(results)
	for _, name := range slices.Compact([]string{f.out, target}) {
		if name != "" {
			files = append(files, f.Shard.Siblings(name)...)
		}
	}
	return files
}

// batchMeter keeps a line of progress below the receipts, on a terminal.
type batchMeter struct {
	progressMeter
	onTerminal bool
	began      time.Time
}

func (m *batchMeter) Write(line []byte) (int, error) {
	if m.shown && term.IsTerminal(int(os.Stdout.Fd())) {
		m.clear()
	}
	return os.Stdout.Write(line)
}

func (m *batchMeter) show(tally batch.Tally) {
	m.draw(func() string { return m.describe(tally) })
}

func (m *batchMeter) finish(tally batch.Tally, stop error) {
	m.clear()
	if errors.As(stop, new(exitCode)) {
		say("stopped after " + m.describe(tally))
	} else if m.onTerminal || tally.Unjudged > 0 {
		say(m.describe(tally))
	}
}

func (m *batchMeter) describe(t batch.Tally) string {
	text := fmt.Sprintf("%s in %.1fs: %d passed, %d failed", receipt.Count(t.Passed+t.Failed+t.Unjudged, "job"), time.Since(m.began).Seconds(), t.Passed, t.Failed)
	if t.Unjudged > 0 {
		text += fmt.Sprintf(", %d without a verdict", t.Unjudged)
	}
	if t.Skipped > 0 {
		text += fmt.Sprintf("; %d were done before", t.Skipped)
	}
	return text
}
