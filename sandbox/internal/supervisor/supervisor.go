package supervisor

import (
	"encoding/gob"
	"encoding/json"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/jail/rootfs"
	"box/sandbox/internal/net/secrets"
	"box/sandbox/internal/wire"
)

// Enter plays this process's part if box re-executed itself, and reports whether it did.
func Enter() bool {
	enterContainerInit()
	if !pid1.IsSupervisor() {
		return false
	}
	unix.CloseOnExec(controlFD)
	control := &link{socket: os.NewFile(controlFD, "caller")}
	decoder := gob.NewDecoder(control)
	var opening Opening
	if decoder.Decode(&opening) != nil {
		return true
	}
	caller := newSession(control, decoder)
	if opening.Setup == nil {
		if task := opening.Task.Unpack(); task != nil {
			caller.work(*task)
		}
		return true
	}
	sup := &supervisor{Setup: opening.Setup, umask: unix.Umask(0), terminated: make(chan struct{})}
	map[Mode]func(*session){Single: sup.serveSingle, Jobs: sup.serveJobs, Named: sup.serveBox}[sup.Mode](caller)
	sup.sweeping.Wait()
	return true
}

// supervisor is what all the jails of this process have in common.
type supervisor struct {
	*Setup
	// umask is the caller's, for the commands.
	umask     int
	stage     *rootfs.Stage
	authority *secrets.Authority
	// filter is nil until the caller has sent it. With unassisted, it can have no listener.
	filter, kernelFilter []byte
	unassisted           bool
	// terminated closes at a signal, which is then in terminatedBy.
	terminated   chan struct{}
	terminatedBy unix.Signal
	sweeping     sync.WaitGroup
	askers       askers
}

// session is one caller's line to the supervisor.
type session struct {
	link    *link
	orders  <-chan Order
	reports *json.Encoder
	// abandoned is true once the caller is gone.
	abandoned bool
}

func newSession(l *link, decoder *gob.Decoder) *session {
	return &session{link: l, orders: receive[Order](decoder), reports: json.NewEncoder(l.socket)}
}

// report ignores a caller who is gone, which shows in the orders.
func (s *session) report(r Report) { _ = s.reports.Encode(r) }

func (s *session) close() {
	_ = s.link.socket.Close()
	for range s.orders {
	}
	closeAll(s.link.take(wire.MostFiles))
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
	sup.stage, err = rootfs.OpenStage(sup.Plan.Workspace, sup.Console)
	return err
}

// catchSignals serves the end of a login session, when systemd sends these.
func (sup *supervisor) catchSignals() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	sup.terminatedBy = (<-signals).(unix.Signal)
	close(sup.terminated)
}

// awaitFilter reports false if the caller left first.
func (sup *supervisor) awaitFilter(caller *session) bool {
	order := <-caller.orders
	sup.filter, sup.kernelFilter, sup.unassisted, caller.abandoned = order.Filter, order.KernelFilter, order.Unassisted, order.Filter == nil
	return !caller.abandoned
}

func (sup *supervisor) serveSingle(caller *session) {
	j := sup.newJail(sup.ID, sup.Policy.Limits)
	err := j.buildCold(func() error { return j.root.Fill() })
	if err == nil && sup.awaitFilter(caller) {
		if order := <-caller.orders; order.Command != nil {
			// The streams stay open until the supervisor exits, so that the caller sees them end only then.
			err = j.runAlone(caller, order.Command, caller.link.take(order.Command.Attached))
		}
	}
	j.collect(caller, err)
	j.cleanUp()
	caller.report(Report{Outcome: &j.outcome})
}
