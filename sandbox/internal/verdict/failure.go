package verdict

import (
	"errors"
	"fmt"
	"syscall"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/jail/host"
	"box/sandbox/internal/supervisor"
)

// refusal marks an error as box's refusal to run, not a failure.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// Refuse marks an error so that its receipt has the status "refused".
func Refuse(err error) error { return refusal{err} }

// HostRefusal says that the host's settings do not allow a jail.
type HostRefusal struct {
	host.Diagnosis
	failure error
}

func (h HostRefusal) Error() string {
	return fmt.Sprintf("cannot build a jail: %s; %s (%v)", h.Cause, h.Fix, h.failure)
}

// Diagnose adds the cause and the fix to a failure, if the host's settings explain it.
func Diagnose(failure error) error {
	if diagnosis, found := host.Gather().Diagnose(failure.Error()); found {
		return refusal{HostRefusal{diagnosis, failure}}
	}
	return failure
}

// Interrupted is a signal that came before there was a command to pass it to.
type Interrupted syscall.Signal

func (i Interrupted) Error() string { return "canceled by " + signalName(syscall.Signal(i)) }

// FailureOf returns the supervisor's own failure, or nil.
func FailureOf(o *supervisor.Outcome) error {
	switch {
	case o.Canceled != 0 && !o.Built:
		return Interrupted(o.Canceled)
	case o.Refused:
		return refusal{errors.New(o.Failure)}
	case o.Failure != "" && !o.Built:
		return Diagnose(errors.New(o.Failure))
	case o.Failure != "":
		return errors.New(o.Failure)
	}
	return nil
}

// Fail records a failure of box's own.
func Fail(r *receipt.Receipt, err error) {
	r.Status, r.ExitCode, r.Message = receipt.Error, receipt.ExitBoxFailed, err.Error()
	if errors.As(err, &refusal{}) || errors.As(err, new(*policy.UntrustedError)) {
		r.Status = receipt.Refused
	}
	if signal, ok := errors.AsType[Interrupted](err); ok {
		r.Status, r.ExitCode = receipt.Canceled, receipt.ExitSignalBase+int(signal)
	}
}
