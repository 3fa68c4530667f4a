package sandbox

import (
	"errors"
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

// judge turns the outcome into the receipt's status, exit code and message.
func (r *run) judge() error {
	r.record()
	o := r.outcome
	select {
	case <-r.streams.Exceeded:
		// The output may have passed its limit only after the command ended.
		if o.Exceeded == "" {
			o.Exceeded = limits.Output
		}
	default:
	}
	if err := failureOf(o); err != nil {
		return err
	}
	if o.ExecError != 0 && len(o.Hits) == 0 {
		r.judgeExec(o.ExecError)
		return nil
	}
	r.judgeStatus(*o.Status)
	if o.Canceled != 0 {
		r.judgeCancel(o.Canceled)
	}
	r.judgeLimits()
	return nil
}

func failureOf(o *supervisor.Outcome) error {
	switch {
	case o.Refused:
		return refusal{errors.New(o.Failure)}
	case o.Failure != "" && !o.Built:
		return diagnose(errors.New(o.Failure))
	case o.Failure != "":
		return errors.New(o.Failure)
	}
	return nil
}

func (r *run) conclude(status receipt.Status, code int, message string) {
	r.receipt.Status, r.receipt.ExitCode, r.receipt.Message = status, code, message
}

func signalName(signal syscall.Signal) string {
	if name := unix.SignalName(signal); name != "" {
		return name
	}
	return fmt.Sprintf("SIG%d", signal)
}

func (r *run) judgeStatus(status syscall.WaitStatus) {
	if !status.Signaled() {
		r.conclude(receipt.Exited, status.ExitStatus(), fmt.Sprintf("exited with code %d", status.ExitStatus()))
		return
	}
	r.receipt.Signal = new(signalName(status.Signal()))
	r.conclude(receipt.Signaled, receipt.ExitSignalBase+int(status.Signal()), "ended by "+*r.receipt.Signal)
}

// judgeCancel gives the signal's exit code even if the command handled it and
// exited with 0: the caller must not take a run that was cut short for a success.
func (r *run) judgeCancel(signal syscall.Signal) {
	r.conclude(receipt.Canceled, receipt.ExitSignalBase+int(signal), "canceled by "+signalName(signal)+"; the command "+pastTense(r.receipt))
}

func pastTense(r *receipt.Receipt) string {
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
	limits.Output:  {noun: "output"},
	limits.Memory:  {"memory", "a process was killed at"},
	limits.Pids:    {"process and thread", "the command ran into"},
}

func (r *run) judgeLimits() {
	o := r.outcome
	hits := slices.DeleteFunc(slices.Clone(o.Hits), func(name string) bool { return name == o.Exceeded })
	if o.Exceeded != "" {
		hits = slices.Insert(hits, 0, o.Exceeded)
	}
	if len(hits) == 0 {
		return
	}
	r.receipt.Limit = &hits[0]
	sentences := make([]string, len(hits))
	for i, name := range hits {
		sentences[i] = r.describeHit(name)
	}
	message := strings.Join(sentences, "; ")
	switch {
	case o.Canceled != 0 || o.Exceeded == "" && r.receipt.ExitCode == 0:
		r.receipt.Message += "; " + message
	case o.Exceeded == limits.Timeout:
		r.conclude(receipt.LimitExceeded, receipt.ExitTimeout, message)
	case o.Exceeded != "":
		r.conclude(receipt.LimitExceeded, receipt.ExitSignalBase+int(unix.SIGKILL), message)
	default:
		r.conclude(receipt.LimitExceeded, r.receipt.ExitCode, message)
	}
}

func (r *run) describeHit(name string) string {
	words := limitWords[name]
	if name == r.outcome.Exceeded {
		words.effect = "stopped at"
	} else if words.effect == "" {
		words.effect = "the command also passed"
	}
	settings := r.policy.Settings()
	value := settings[slices.IndexFunc(settings, func(s policy.Setting) bool { return s.Key == "limits."+name })].Value
	fix := "raise it with --" + strings.ReplaceAll(name, "_", "-")
	if r.receipt.Box != "" && name != limits.Timeout && name != limits.Output && name != limits.CPUTime {
		fix += " of box create"
	}
	return fmt.Sprintf("%s the %v %s limit; %s", words.effect, value, words.noun, fix)
}

func (r *run) judgeExec(errno syscall.Errno) {
	program := r.command.Args[0]
	if seen := r.outcome.Audit; errno == unix.EPERM && seen != nil && seen.DeniedTotal > 0 {
		r.conclude(receipt.Refused, receipt.ExitCannotRun, "the policy did not let "+program+" start")
		return
	}
	if errno != unix.ENOENT && errno != unix.ENOTDIR {
		r.conclude(receipt.Error, receipt.ExitCannotRun, fmt.Sprintf("cannot run %s: %v", program, errno))
		return
	}
	r.conclude(receipt.Error, receipt.ExitNotFound, program+": command not found"+r.notFoundHint(program))
}

// notFoundHint looks for the program on the host, to say why the jail lacks it.
func (r *run) notFoundHint(program string) string {
	if strings.Contains(program, "/") && !filepath.IsAbs(program) {
		program = filepath.Join(r.command.Dir, program)
	}
	path, err := exec.LookPath(program)
	switch {
	case err != nil && strings.ContainsAny(program, " |;&"):
		return "; to run a line of shell, put sh -c before it"
	case r.policy.Image != "" && !plan.Within(program, r.receipt.Workspace):
		return "; the image lacks it, or its interpreter"
	case err != nil:
		return ""
	case r.plan == nil:
		return "; the host has it, so it or its interpreter is outside this box, or was deleted there"
	}
	if path = plan.Destination(path); !r.plan.Shows(path) {
		return fmt.Sprintf("; %s is outside the jail, so add it with --read", path)
	}
	return "; the file is there, so its interpreter is missing or outside the jail (see its #! line)"
}
