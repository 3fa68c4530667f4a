package supervisor

import (
	"encoding/gob"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/jail/rootfs"
	"box/sandbox/internal/jail/template"
	"box/sandbox/internal/net/gateway"
	"box/sandbox/internal/net/netns"
	"box/sandbox/internal/net/secrets"
	"box/sandbox/internal/wire"
	"box/sandbox/internal/workspace/worker"
)

// Enter runs the supervisor, a helper or libcontainer's child, if box started this process as one. It reports whether it did.
func Enter() bool {
	template.Enter()
	switch {
	case helper.Gateway.Is():
		gateway.Main()
	case helper.Worker.Is():
		worker.Main()
	case pid1.IsSupervisor():
		supervise()
	default:
		return false
	}
	return true
}

func supervise() {
	unix.CloseOnExec(controlFD)
	first := newSession(&wire.Link{Socket: os.NewFile(controlFD, "caller")})
	var setup Setup
	if first.decoder.Decode(&setup.Outline) != nil {
		return
	}
	sup := &supervisor{Setup: &setup, umask: unix.Umask(0), terminated: make(chan struct{}), halted: make(chan struct{})}
	sup.gatewayRoot.Dir = rootfs.StagePath + "/gateway"
	sup.serve(first)
	sup.sweeping.Wait()
}

// supervisor is what all the jails of this process have in common.
type supervisor struct {
	*Setup
	admission
	// template is what libcontainer made. Without Clones, it then becomes the one jail.
	template *jail
	walls    pid1.Walls
	// clones waits until each cloned jail has been cleared away.
	clones sync.WaitGroup
	spare  spareClone
	// halted closes once the template's PID 1 is gone, and every process with it.
	halted  chan struct{}
	halting sync.Once
	controls
	updates updates
	workers workers
	direct  directWrites

	// umask is for the commands. It is the caller's, except in an image with no host workspace.
	umask       int
	stage       *rootfs.Stage
	authority   *secrets.Authority
	gatewayRoot netns.Root
	// filter is nil until the caller has sent it. With unassisted, it can have no listener.
	filter, kernelFilter []byte
	unassisted           bool
	// terminated closes at a signal, which is then in terminatedBy.
	terminated   chan struct{}
	terminatedBy unix.Signal
	sweeping     sync.WaitGroup
	askers       askers
}

// session is one caller's connection to the supervisor.
type session struct {
	link    *wire.Link
	decoder *gob.Decoder
	// orders is nil until takeOrders.
	orders  <-chan Order
	reports *json.Encoder
	// abandoned is true once the caller is gone.
	abandoned bool
	// outputs are the read ends of a named box's command's output pipes, which its leftover processes may still write to.
	outputs []*os.File
	// clearing is held while the jail of its last command is cleared away.
	clearing sync.Mutex
	// early is nil unless a jail awaits its next command.
	early *earlyJail
}

func newSession(link *wire.Link) *session {
	return &session{link: link, decoder: gob.NewDecoder(link), reports: json.NewEncoder(link.Socket)}
}

func (s *session) takeOrders() { s.orders = receive[Order](s.decoder) }

// report ignores a write error: if the caller is gone, orders closes.
func (s *session) report(r Report) { _ = s.reports.Encode(r) }

func (s *session) close() {
	_ = s.link.Close()
	for range s.orders {
	}
	wire.CloseAll(s.link.Take(wire.MostFiles))
	s.drainOutputs()
	s.dropEarlyJail() // guard: a jail that was made in vain is removed
}

// drainOutputs drops what a command's leftover processes print from now on, which would otherwise block them.
func (s *session) drainOutputs() {
	for _, output := range s.outputs {
		go func() {
			_, _ = io.Copy(io.Discard, output)
			_ = output.Close()
		}()
	}
	s.outputs = nil
}

func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (sup *supervisor) openStage() (err error) {
	sup.stage, err = rootfs.OpenStage(sup.Workspace, sup.Console, sup.Owners)
	return err
}

// catchSignals turns the signals that systemd sends at a logout into a cancel.
func (sup *supervisor) catchSignals() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	sup.terminatedBy = (<-signals).(unix.Signal)
	close(sup.terminated)
}

var errCallerLeft = errors.New("the caller left")

func (sup *supervisor) awaitDetails(caller *session) error {
	if caller.decoder.Decode(&sup.Details) != nil {
		return errCallerLeft
	}
	if caller.takeOrders(); sup.Plan.Image != nil && sup.Plan.Inside != "" {
		sup.umask = 0o022
	}
	return nil
}

func (sup *supervisor) awaitFilter(caller *session) error {
	order := <-caller.orders
	if sup.filter, sup.kernelFilter, sup.unassisted = order.Filter, order.KernelFilter, order.Unassisted; order.Filter == nil {
		return errCallerLeft
	}
	return nil
}

func (sup *supervisor) isNamed() bool { return sup.Live != "" }

func (sup *supervisor) runsJobs() bool { return sup.Clones && !sup.Warm }

// refusal is an error for which the policy forbids going on.
type refusal struct{ error }

func (o *Outcome) warn(warnings ...string) { o.Warnings = append(o.Warnings, warnings...) }

func (o *Outcome) fail(err error) {
	if err != nil {
		o.Failure, o.Refused = strings.ReplaceAll(err.Error(), "\n", "; "), errors.As(err, &refusal{})
	}
}

// receive delivers a stream of messages, and closes the channel at its end.
func receive[T any](decoder interface{ Decode(any) error }) <-chan T {
	messages := make(chan T)
	go func() {
		defer close(messages)
		for {
			var message T
			if decoder.Decode(&message) != nil {
				return
			}
			messages <- message
		}
	}()
	return messages
}
