package sandbox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/jail/host"
	"box/sandbox/internal/state/store"
)

// newRun returns a run whose receipt says that nothing has happened yet.
func newRun(p *policy.Policy, command Command) *run {
	command.Dir, _ = filepath.Abs(command.Dir) // check reports a folder that is gone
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
	}
	return &run{policy: p, command: command, receipt: r, began: time.Now()}
}

// runInternal runs a command of box's own, such as a probe, and does not store it.
func runInternal(ctx context.Context, p *policy.Policy, command Command) (*run, error) {
	r := newRun(p, command)
	r.unrecorded = true
	return r, r.execute(ctx)
}

// record copies the supervisor's facts into the receipt.
func (r *run) record() {
	o, rec := r.outcome, r.receipt
	rec.Usage, rec.ProcessesEnded = o.Usage, o.ProcessesEnded
	if o.Commit != "" {
		rec.GitCommit = &o.Commit
	}
	if o.Limits != nil {
		rec.Limits = o.Limits
	}
	rec.Changes.State = cmp.Or(o.Changes.State, receipt.NoChanges)
	rec.Changes.Total, rec.Changes.Files = o.Changes.Total, append(rec.Changes.Files, o.Changes.Files...)
	rec.Changes.Held = o.Changes.Held
	rec.Network, rec.NetworkTotal = append(rec.Network, o.Network.Reached...), len(o.Network.Reached)
	rec.Denied, rec.DeniedTotal = append(append(rec.Denied, o.Denied...), o.Network.Denied...), len(o.Denied)+o.Network.DeniedTotal
	if seen := o.Audit; seen != nil {
		rec.Denied, rec.DeniedTotal = append(rec.Denied, seen.Denied...), rec.DeniedTotal+seen.DeniedTotal
		if r.policy.Audit {
			rec.Processes, rec.ProcessesTotal = append([]receipt.Process{}, seen.Processes...), &seen.ProcessesTotal
		}
	}
	rec.Denied = rec.Denied[:min(len(rec.Denied), receipt.MaxListed)]
	rec.Dropped, rec.DroppedTotal, rec.Stale, rec.UnmatchedRules = o.Dropped, o.DroppedTotal, o.Stale, o.Unmatched
	r.warn(slices.Concat(o.Warnings, o.Network.Warnings, rec.Cautions())...)
	if o.ProcessesEnded != nil && *o.ProcessesEnded > 0 {
		r.warn(fmt.Sprintf("box ended the processes that the command left running (%d)", *o.ProcessesEnded))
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
		if err = r.applyAtOnce(ctx); err != nil {
			r.fail(err)
		}
		// After an interrupted apply, the recovery writes the receipt, and this one would overwrite it with a stale state.
		if (err != nil || len(r.receipt.Warnings) > warnings || r.receipt.Changes.Open != nil) && !errors.Is(err, errInterrupted) { // guard: an unsettled apply keeps its receipt
			_ = r.save(nil) // on failure, the stored receipt lacks only these messages
		}
	case err != nil && r.receipt.Changes.Held > 0:
		err = fmt.Errorf("the changes are in %s, but cannot be applied without their receipt: %w", r.store.Run(r.receipt.ID), err)
		r.fail(err)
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
		pruneInBackground(r.store)
	}
	return err
}

func (r *run) save(request *store.Request) error {
	return r.store.Save(store.Record{Receipt: *r.receipt, StartedNS: r.began.UnixNano()}, request)
}

// request returns what a replay or an apply needs beyond the receipt, or nil if the receipt has it all.
func (r *run) request() *store.Request {
	if r.receipt.Box != "" || r.policy.SHA256() == policy.Default().SHA256() && utf8.ValidString(strings.Join(r.command.Args, " ")+r.command.Dir+r.command.Workspace) {
		return nil
	}
	return &store.Request{Args: r.command.Args, Dir: r.command.Dir, Workspace: r.command.Workspace, Policy: *r.policy}
}

// refusal marks an error as box's refusal to run, not a failure.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// hostRefusal says that the host's settings do not allow a jail.
type hostRefusal struct {
	host.Diagnosis
	failure error
}

func (h hostRefusal) Error() string {
	return fmt.Sprintf("cannot build a jail: %s; %s (%v)", h.Cause, h.Fix, h.failure)
}

// diagnose adds the cause and the fix to a failure, if the host's settings explain it.
func diagnose(failure error) error {
	if diagnosis, found := host.Gather().Diagnose(failure.Error()); found {
		return refusal{hostRefusal{diagnosis, failure}}
	}
	return failure
}

// fail records a failure of box's own.
func (r *run) fail(err error) {
	r.receipt.Status, r.receipt.ExitCode, r.receipt.Message = receipt.Error, receipt.ExitBoxFailed, err.Error()
	if errors.As(err, &refusal{}) || errors.As(err, new(*policy.UntrustedError)) {
		r.receipt.Status = receipt.Refused
	}
	if signal := interrupted(0); errors.As(err, &signal) {
		r.receipt.Status, r.receipt.ExitCode = receipt.Canceled, receipt.ExitSignalBase+int(signal)
	}
}
