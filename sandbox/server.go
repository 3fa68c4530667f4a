package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"box/sandbox/internal/supervisor"
	"box/sandbox/internal/verdict"
)

// server is the caller's handle on a supervisor of many commands: a named box's, or a pool's.
type server struct {
	// start starts the supervisor, unless another caller has.
	start func(context.Context) error

	mu sync.Mutex
	// home is the folder of the supervisor's socket.
	home string
	// idle has the connections that earlier commands have left, to a supervisor that TakesDone.
	idle []*supervisor.Client
	// isClosed is true once no more are to be kept.
	isClosed bool
}

// submit has the supervisor accept the run's command, and starts that supervisor if need be.
func (s *server) submit(ctx context.Context, r *run) error {
	// A supervisor that is ending hangs up before it accepts, so nothing runs twice.
	const attempts = 20
	for range attempts {
		if r.supervisor = s.connect(); r.supervisor != nil && s.offer(r) {
			return nil
		}
		if err := s.start(ctx); err != nil {
			return err
		}
	}
	if r.receipt.Box == "" {
		return errSupervisorKilled
	}
	return fmt.Errorf("box %s keeps stopping before it takes the command", r.receipt.Box)
}

// offer sends the command over the run's connection, and reports whether the supervisor has accepted it.
func (s *server) offer(r *run) bool {
	r.sendCommand()
	report := <-r.supervisor.Reports
	if report.Accepted {
		r.planned, r.protocol = true, report.Protocol
		return true
	}
	r.supervisor.Close()
	r.supervisor = nil
	s.closeIdle()
	return false
}

// connect returns nil if no supervisor listens.
func (s *server) connect() (client *supervisor.Client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.idle) - 1; last >= 0 {
		client, s.idle = s.idle[last], s.idle[:last]
		return client
	}
	return supervisor.Dial(s.home)
}

// release takes a run's connection back, when there is an outcome or no hope of one.
func (s *server) release(r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.protocol >= supervisor.TakesDone && r.outcome != nil && !s.isClosed {
		s.idle = append(s.idle, r.supervisor.Renew())
	} else if r.supervisor != nil {
		r.supervisor.Leave()
	}
}

// isRecent reports whether the supervisor is known to be of this release or a later one.
func (s *server) isRecent() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.idle) > 0
}

func (s *server) close() {
	s.mu.Lock()
	s.isClosed = true
	s.mu.Unlock()
	s.closeIdle()
}

func (s *server) closeIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, client := range s.idle {
		client.Leave()
	}
	s.idle = nil
}

// startServer starts a supervisor of many commands, and waits until it takes them.
func (r *run) startServer(ctx context.Context, outlasts bool, adjust func(*supervisor.Outline)) (*supervisor.Client, *supervisor.Setup, error) {
	if err := inOrder(r.sealSecrets, r.checkHost, r.openStore, func() error { return r.holdImage(ctx) }); err != nil {
		return nil, nil, err
	}
	// The supervisor boots while the plan is made.
	client, err := supervisor.Start(outlasts)
	if err != nil {
		return nil, nil, err
	}
	setup, err := r.prepare(client, "", adjust)
	if err == nil {
		err = awaitServer(client, setup)
	}
	if err != nil {
		client.Close()
		return nil, nil, err
	}
	return client, setup, nil
}

// awaitServer sends a new supervisor of many commands the rest of its Setup, and waits until it takes them.
func awaitServer(client *supervisor.Client, setup *supervisor.Setup) error {
	if err := sendDetails(client, setup); err != nil {
		return err
	}
	if report := <-client.Reports; !report.Ready {
		return verdict.FailureOf(cmp.Or(report.Outcome, &supervisor.Outcome{Failure: errSupervisorKilled.Error(), Built: true}))
	}
	return nil
}
