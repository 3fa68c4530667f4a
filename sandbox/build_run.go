package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"path/filepath"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/image/build"
	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/supervisor"
	"box/sandbox/internal/workspace/layers/pack"
	"box/sandbox/internal/workspace/worker"
)

// buildRun is what sets a RUN apart from other runs.
type buildRun struct {
	// changes is where the supervisor leaves what the command wrote to the image.
	changes, script string
}

func (b *buildRun) adjust(setup *supervisor.Setup) {
	if b == nil {
		return
	}
	pl := &setup.Plan
	if setup.KeepRoot = b.changes; b.script != "" {
		pl.AddOwnFile(build.ScriptName, b.script, nil)
	}
	// A Dockerfile's ARG USER or ENV TERM wins over the jail's own, though not over a secret's placeholder.
	overrides := maps.Clone(pl.Fallbacks)
	maps.Copy(overrides, pl.Overrides)
	pl.Overrides = overrides
}

// run does a RUN, and packs what it changed.
func (j *buildJob) run(ctx context.Context, image *cache.Image, command *build.Command, to io.Writer) (pack.Result, error) {
	p := j.policy.Clone()
	if command.Offline { // guard: RUN --network=none
		p.Network, p.Secrets = policy.Network{}, nil
	}
	r := newRun(p, Command{Args: command.Args, Dir: j.Context, Cwd: command.Dir})
	if j.Output != nil {
		// A terminal would give the command a pty, and with it other behaviour.
		r.command.Stdout = &struct{ io.Writer }{j.Output}
		r.command.Stderr = r.command.Stdout
	}
	if err := r.openStore(); err != nil {
		return pack.Result{}, err
	}
	// If the build is killed, the next run sweeps this away.
	folder, err := r.store.Begin(store.NewID())
	if err != nil {
		return pack.Result{}, err
	}
	defer folder.Remove() //nolint:errcheck // likewise
	r.image, r.unrecorded, r.unmounted, r.build = image, true, true, &buildRun{filepath.Join(folder.Dir, "changes"), command.Script}
	err = r.execute(ctx)
	j.result.Steps[len(j.result.Steps)-1].Receipt = r.receipt
	if err == nil && (r.receipt.Status != receipt.Exited || r.receipt.ExitCode != 0) { // guard: a failed RUN ends the build
		err = errors.New(describeFailure(r.receipt))
	}
	if err != nil {
		return pack.Result{}, err
	}
	// Each jail has its own of these two.
	changes := pack.Task{Owners: image.Owners, Layer: r.build.changes, Omit: []string{"etc/hosts", "etc/resolv.conf"}}
	return packFor(ctx, worker.Task{Op: worker.Pack, Packing: changes, Dir: changes.Layer}, to)
}

func describeFailure(r *receipt.Receipt) string {
	notice := r.Notice()
	if r.Limit != nil || notice == "" {
		return cmp.Or(notice, r.Message)
	}
	return r.Message + "; " + notice
}

func packInWorker(ctx context.Context, task pack.Task, to io.Writer) (pack.Result, error) {
	return packFor(ctx, worker.Task{Op: worker.Pack, Packing: task}, to)
}

func packFor(ctx context.Context, task worker.Task, to io.Writer) (pack.Result, error) {
	result, err := perform(ctx, task, to, nil)
	return result.Packed, err
}
