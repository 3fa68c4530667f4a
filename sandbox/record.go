package sandbox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode/utf8"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/jail/host"
	"box/sandbox/internal/monitor/limits"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/stdio"
	"box/sandbox/internal/verdict"
	"box/sandbox/internal/workspace/worker"
)

// newRun returns a run whose receipt says that nothing has happened yet.
func newRun(p *policy.Policy, command Command) *run {
	command.Dir, _ = filepath.Abs(command.Dir) // check reports a folder that is gone
	if command.Dir == "" && p != nil && !p.Filesystem.OnHost() {
		command.Dir = "/" // it only says where the log lists the run
	}
	command.Workspace, _ = filepath.Abs(cmp.Or(command.Workspace, command.Dir))
	silent := receipt.Stream{SHA256: fmt.Sprintf("%x", sha256.Sum256(nil))}
	if command.Capture {
		silent.Text = new("")
	}
	r := &receipt.Receipt{
		Version: receipt.Version, ID: store.NewID(), StartedAt: time.Now().UTC().Truncate(time.Second),
		Command: append([]string{}, command.Args...), Workdir: command.Dir, Workspace: command.Workspace,
		Limits:  map[string]receipt.Limit{},
		Output:  receipt.Output{Stdout: silent, Stderr: silent},
		Changes: receipt.Changes{Mode: string(policy.Hold), State: receipt.NoChanges, Files: []receipt.File{}},
		Network: []receipt.Connection{}, Denied: []receipt.Denial{}, Warnings: []string{},
		Sandbox: receipt.Sandbox{Isolation: policy.Namespaces, Rootless: os.Geteuid() != 0, BoxVersion: Version(), Kernel: host.Kernel()},
	}
	if p != nil && p.Validate() == nil {
		r.Changes.Mode, r.Sandbox.Isolation, r.Sandbox.PolicySHA256 = string(p.Filesystem.Changes), p.Isolation, new(p.SHA256())
		r.WorkspaceSource = sourceOf(p)
	}
	return &run{policy: p, command: command, receipt: r, began: time.Now()}
}

// runInternal runs a command of box's own, such as a probe, and does not store it.
func runInternal(ctx context.Context, p *policy.Policy, command Command) (*run, error) {
	r := newRun(p, command)
	r.unrecorded = true
	return r, r.execute(ctx)
}

// judge completes the receipt from the supervisor's outcome.
func (r *run) judge() error {
	unread := r.judgeOutput()
	err := cmp.Or(verdict.Judge(r.receipt, r.outcome, r.policy, r.plan), unread)
	if status := r.outcome.Status; err == nil && r.plan != nil && !r.unrecorded && r.receipt.Job == "" && status != nil && status.ExitStatus() > 0 {
		r.nameMissingFolders()
	}
	return err
}

// judgeOutput holds the output and the fetched files to their limit, which they may pass only after the command has ended.
func (r *run) judgeOutput() (err error) {
	o, set := r.outcome, r.policy.Limits
	var fetched int64
	var isOver bool
	if o.Fetched != nil {
		fetched, isOver, err = r.job.collect(o.Fetched, r.receipt, set)
	}
	truncates := set.OnOutput == policy.Truncate
	if truncates && r.command.Capture && set.Output != policy.None { // guard: truncated output makes room for fetched files
		isOver = stdio.Fit(&r.receipt.Output, set.Output-fetched) || isOver
	}
	if isOver = isOver || r.streams.PassedLimit(); isOver && truncates {
		o.Hits = append(o.Hits, limits.Output)
	} else if isOver {
		o.Exceeded = cmp.Or(o.Exceeded, limits.Output)
	}
	return err
}

// nameMissingFolders may explain a failure. Looking only then keeps it out of the time of a start.
func (r *run) nameMissingFolders() {
	const most = 3
	missing := r.plan.Missing(os.Getenv)
	for _, p := range missing[:min(len(missing), most)] {
		r.warn(fmt.Sprintf("%s points to %s, which the jail lacks; show it with %s", p.From, p.To, r.plan.Hint("--read", p.To)))
	}
}

// keep stores a run, unless it failed before it had a plan, and applies its changes if the policy says so.
func (r *run) keep(ctx context.Context) error {
	if r.unrecorded || !r.planned || r.receipt.Job != "" && r.receipt.Changes.State != receipt.Held {
		return nil
	}
	err := r.save(r.request())
	switch {
	case err == nil && r.policy.Filesystem.Changes == policy.Apply:
		warnings := len(r.receipt.Warnings)
		r.awaitCleanUp() // a check may read what the command wrote directly, which only then is the caller's
		if err = r.applyAtOnce(ctx); err != nil {
			verdict.Fail(r.receipt, err)
		}
		// After an interrupted apply, the recovery writes the receipt, and this one would overwrite it with a stale state.
		if (err != nil || len(r.receipt.Warnings) > warnings || r.receipt.Changes.Open != nil) && !errors.Is(err, errInterrupted) { // guard: an unsettled apply keeps its receipt
			_ = r.save(nil) // on failure, the stored receipt lacks only these messages
		}
	case err != nil && r.receipt.Changes.Held > 0:
		err = fmt.Errorf("the changes are in %s, but cannot be applied without their receipt: %w", r.store.Run(r.receipt.ID), err)
		verdict.Fail(r.receipt, err)
	case err != nil:
		r.warn("the receipt could not be stored: " + err.Error())
		_ = os.RemoveAll(r.store.Run(r.receipt.ID)) // else it is listed as damaged until it expires // guard: no run is stored without its receipt
		err = nil
	}
	var kept int64
	if disk := r.receipt.Usage.DiskBytes; disk != nil && r.receipt.Changes.Total > 0 && r.receipt.Box == "" {
		kept = *disk
	}
	if r.store.NoteKept(kept) {
		pruneInBackground(r.store, worker.Prune)
	} else if mode := r.policy.Filesystem.Changes; r.receipt.Box == "" && (mode == policy.Apply || mode == policy.Direct) {
		pruneCachesIfDue(r.store, r.receipt)
	}
	return err
}

func (r *run) save(request *store.Request) error {
	record := store.Record{Receipt: *r.receipt, StartedNS: r.began.UnixNano()}
	if !r.policy.Filesystem.OnHost() {
		record.Origin, record.Base = r.command.Dir, cmp.Or(r.plan, &plan.Plan{}).Workspace
	}
	return r.store.Save(record, request)
}

// request returns what a replay or an apply needs beyond the receipt, or nil if the receipt has it all.
func (r *run) request() *store.Request {
	if r.receipt.Box != "" || r.policy.SHA256() == policy.Default().SHA256() && r.command.Cwd == "" && utf8.ValidString(strings.Join(r.command.Args, " ")+r.command.Dir+r.command.Workspace) {
		return nil
	}
	return &store.Request{Args: r.command.Args, Dir: r.command.Dir, Workspace: r.command.Workspace, Cwd: r.command.Cwd, Policy: *r.policy, Captured: r.command.Capture}
}
