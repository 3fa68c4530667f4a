package keeper

import (
	"encoding/gob"
	"encoding/json"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/pid1"
	"box/sandbox/internal/rootfs"
	"box/sandbox/internal/seal"
)

// Enter plays this process's part if box re-executed itself, and reports whether it did.
func Enter() bool {
	enterContainerInit()
	if !pid1.IsKeeper() {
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
	if opening.Plan == nil {
		if task := opening.Task.Unpack(); task != nil {
			caller.work(*task)
		}
		return true
	}
	k := &keeper{Plan: opening.Plan, umask: unix.Umask(0), terminated: make(chan struct{})}
	map[Mode]func(*session){Single: k.keepSingle, Jobs: k.keepJobs, Named: k.keepBox}[k.Mode](caller)
	k.sweeping.Wait()
	return true
}

// keeper is what all the jails of this process have in common.
type keeper struct {
	*Plan
	// umask is the caller's, for the commands.
	umask     int
	stage     *rootfs.Stage
	authority *seal.Authority
	// filter is nil until the caller has sent it. With unassisted, it can have no listener.
	filter, kernelFilter []byte
	unassisted           bool
	// terminated closes at a signal, which is then in terminatedBy.
	terminated   chan struct{}
	terminatedBy unix.Signal
	sweeping     sync.WaitGroup
	askers       askers
}

// session is one caller's line to the keeper.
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
	closeAll(s.link.take(maxAttached))
}

func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (k *keeper) openStage() (err error) {
	k.stage, err = rootfs.OpenStage(k.View.Workspace, k.Console)
	return err
}

// catchSignals serves the end of a login session, when systemd sends these.
func (k *keeper) catchSignals() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	k.terminatedBy = (<-signals).(unix.Signal)
	close(k.terminated)
}

// awaitFilter reports false if the caller left first.
func (k *keeper) awaitFilter(caller *session) bool {
	order := <-caller.orders
	k.filter, k.kernelFilter, k.unassisted, caller.abandoned = order.Filter, order.KernelFilter, order.Unassisted, order.Filter == nil
	return !caller.abandoned
}

func (k *keeper) keepSingle(caller *session) {
	j := k.newJail(k.ID, k.Policy.Limits)
	err := j.buildCold(func() error { return j.root.Fill() })
	if err == nil && k.awaitFilter(caller) {
		if order := <-caller.orders; order.Command != nil {
			// The streams stay open until the keeper exits, so that the caller sees them end only then.
			err = j.runAlone(caller, order.Command, caller.link.take(order.Command.Attached))
		}
	}
	j.settle(caller, err)
	j.cleanUp()
	caller.report(Report{Outcome: &j.outcome})
}
