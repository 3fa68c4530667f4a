// Package verdict turns the supervisor's outcome, or an error of box's own, into a receipt's status and message.
package verdict

import (
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/monitor/limits"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/supervisor"
)

// judge has what is known of a run whose command has ended.
type judge struct {
	receipt *receipt.Receipt
	outcome *supervisor.Outcome
	policy  *policy.Policy
	plan    *plan.Plan
}

// Judge completes a receipt from the outcome: its figures, status, exit code and message. pl is nil in
// a named box. If box itself failed, Judge returns that error, which the caller passes to Fail.
func Judge(rec *receipt.Receipt, o *supervisor.Outcome, p *policy.Policy, pl *plan.Plan) error {
	j := &judge{rec, o, p, pl}
	j.record()
	if err := FailureOf(o); err != nil {
		return err
	}
	if o.ExecError != 0 && len(o.Hits) == 0 {
		j.judgeExec(o.ExecError)
		return nil
	}
	j.judgeStatus(*o.Status)
	j.judgeModule()
	if o.Canceled != 0 {
		j.judgeCancel(o.Canceled)
	}
	j.judgeLimits()
	j.explainLogins()
	return nil
}

// record copies the supervisor's facts into the receipt.
func (j *judge) record() {
	o, rec := j.outcome, j.receipt
	rec.Usage, rec.ProcessesEnded, rec.Sandbox.VM = o.Usage, o.ProcessesEnded, o.VM
	if o.Commit != "" {
		rec.GitCommit = &o.Commit
	}
	if o.PolicySHA256 != "" {
		rec.Sandbox.PolicySHA256 = &o.PolicySHA256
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
		if j.policy.Audit {
			rec.Processes, rec.ProcessesTotal = append([]receipt.Process{}, seen.Processes...), &seen.ProcessesTotal
		}
	}
	rec.Denied = rec.Denied[:min(len(rec.Denied), receipt.MaxListed)]
	rec.Dropped, rec.DroppedTotal, rec.Stale, rec.UnmatchedRules = o.Dropped, o.DroppedTotal, o.Stale, o.Unmatched
	rec.Warnings = append(rec.Warnings, slices.Concat(o.Warnings, o.Network.Warnings, rec.Cautions())...)
	if o.ProcessesEnded != nil && *o.ProcessesEnded > 0 {
		rec.Warnings = append(rec.Warnings, fmt.Sprintf("box ended the processes that the command left running (%d)", *o.ProcessesEnded))
	}
}

func (j *judge) conclude(status receipt.Status, code int, message string) {
	j.receipt.Status, j.receipt.ExitCode, j.receipt.Message = status, code, message
}

func signalName(signal syscall.Signal) string {
	if name := unix.SignalName(signal); name != "" {
		return name
	}
	return fmt.Sprintf("SIG%d", signal)
}

func (j *judge) judgeStatus(status syscall.WaitStatus) {
	if !status.Signaled() {
		j.conclude(receipt.Exited, status.ExitStatus(), fmt.Sprintf("exited with code %d", status.ExitStatus()))
		return
	}
	j.receipt.Signal = new(signalName(status.Signal()))
	j.conclude(receipt.Signaled, receipt.ExitSignalBase+int(status.Signal()), "ended by "+*j.receipt.Signal)
}

// judgeCancel gives the signal's exit code even if the command handled it and
// exited with 0: the caller must not take a run that was cut short for a success.
func (j *judge) judgeCancel(signal syscall.Signal) {
	j.conclude(receipt.Canceled, receipt.ExitSignalBase+int(signal), "canceled by "+signalName(signal)+"; the command "+PastTense(j.receipt))
}

// PastTense says how a command ended, to follow the words "the command".
func PastTense(r *receipt.Receipt) string {
	if r.Signal != nil {
		return "was " + r.Message
	}
	return r.Message
}

// limitWords has each limit's name for a message, and the words for a hit that did not stop the run.
var limitWords = map[string]struct{ noun, effect string }{
	limits.Timeout: {noun: "time"},
	limits.CPUTime: {noun: "CPU time"},
	limits.Disk:    {noun: "disk"},
	limits.Output:  {"output", "its output was truncated at"},
	limits.Memory:  {"memory", "a process was killed at"},
	limits.Pids:    {"process and thread", "the command ran into"},
}

func (j *judge) judgeLimits() {
	o := j.outcome
	hits := slices.DeleteFunc(slices.Clone(o.Hits), func(name string) bool { return name == o.Exceeded })
	if o.Exceeded != "" {
		hits = slices.Insert(hits, 0, o.Exceeded)
	}
	if len(hits) == 0 {
		return
	}
	j.receipt.Limit = &hits[0]
	sentences := make([]string, len(hits))
	for i, name := range hits {
		sentences[i] = j.describeHit(name)
	}
	message := strings.Join(sentences, "; ")
	isOnlyTruncated := len(hits) == 1 && hits[0] == limits.Output
	switch {
	case o.Canceled != 0 || o.Exceeded == "" && (j.receipt.ExitCode == 0 || isOnlyTruncated):
		j.receipt.Message += "; " + message
	case o.Exceeded == limits.Timeout:
		j.conclude(receipt.LimitExceeded, receipt.ExitTimeout, message)
	case o.Exceeded != "":
		j.conclude(receipt.LimitExceeded, receipt.ExitSignalBase+int(unix.SIGKILL), message)
	default:
		j.conclude(receipt.LimitExceeded, j.receipt.ExitCode, message)
	}
}

func (j *judge) describeHit(name string) string {
	words := limitWords[name]
	if name == j.outcome.Exceeded {
		words.effect = "stopped at"
	} else if words.effect == "" {
		words.effect = "the command also passed"
	}
	settings := j.policy.Settings()
	value := settings[slices.IndexFunc(settings, func(s policy.Setting) bool { return s.Key == "limits."+name })].Value
	fix := "raise it with --" + strings.ReplaceAll(name, "_", "-")
	if j.receipt.Box != "" && name != limits.Timeout && name != limits.Output && name != limits.CPUTime {
		fix += " of box create"
	}
	return fmt.Sprintf("%s the %v %s limit; %s", words.effect, value, words.noun, fix)
}

func (j *judge) judgeExec(errno syscall.Errno) {
	program := j.receipt.Command[0]
	if seen := j.outcome.Audit; errno == unix.EPERM && seen != nil && seen.DeniedTotal > 0 {
		j.conclude(receipt.Refused, receipt.ExitCannotRun, "the policy did not let "+program+" start")
		return
	}
	if errno != unix.ENOENT && errno != unix.ENOTDIR {
		j.conclude(receipt.Error, receipt.ExitCannotRun, fmt.Sprintf("cannot run %s: %v", program, errno))
		return
	}
	j.conclude(receipt.Error, receipt.ExitNotFound, program+": command not found"+j.notFoundHint(program))
}

// notFoundHint looks for the program on the host, to say why the jail lacks it.
func (j *judge) notFoundHint(program string) string {
	if strings.Contains(program, "/") && !filepath.IsAbs(program) {
		program = filepath.Join(j.receipt.Workdir, program)
	}
	path, err := exec.LookPath(program)
	switch {
	case err != nil && strings.ContainsAny(program, " |;&"):
		return "; to run a line of shell, put sh -c before it"
	case j.policy.Image != "" && (!j.policy.Filesystem.OnHost() || !plan.Within(program, j.receipt.Workspace)):
		return "; the image lacks it, or its interpreter"
	case err != nil:
		return ""
	case j.plan == nil:
		return "; the host has it, so it or its interpreter is outside this box, or was deleted there"
	}
	if path = plan.Destination(path); !j.plan.Shows(path) {
		return fmt.Sprintf("; %s is outside the jail, so add it with --read", path)
	}
	return "; the file is there, so its interpreter is missing or outside the jail (see its #! line)"
}
