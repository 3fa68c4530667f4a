package sandbox

import (
	"time"

	"box/sandbox/internal/state/store"
	"box/sandbox/internal/supervisor"
)

// answerTimeout is how long a template has to show that it is not stuck.
const answerTimeout = 500 * time.Millisecond

// runKind is what is known of a run before its plan. Two of one kind are likely to have one template.
type runKind struct{ workspace, session, policy string }

func (r *run) kind() runKind {
	return runKind{r.command.Workspace, r.command.Session, *r.receipt.Sandbox.PolicySHA256}
}

// inquiry is a template that has been asked for a run's jail. client is nil if it does not listen, or once the run has that.
type inquiry struct {
	server *server
	client *supervisor.Client
}

// inquire has a template show that it works, and make a jail. The command comes only after the answer,
// since a supervisor that was stuck would run it once it went on.
func (r *run) inquire(s *server) *inquiry {
	client := s.connect()
	if client != nil {
		client.Send(supervisor.Order{Control: supervisor.Status, Command: &supervisor.Command{ID: r.receipt.ID, Limits: r.policy.Limits}})
	}
	return &inquiry{s, client}
}

func (q *inquiry) isAnswered() bool {
	if q.client == nil {
		return false
	}
	select {
	case report := <-q.client.Reports:
		return report.Status != nil && !report.Status.Stopped
	case <-time.After(answerTimeout): // guard: a stuck template is left
		return false
	}
}

// withdraw gives the run another id, since the jail that is now removed has this one.
func (q *inquiry) withdraw(r *run) {
	if q.client != nil {
		q.client.Leave()
		q.client, r.receipt.ID = nil, store.NewID()
	}
}

// guess asks the likely template for a jail, which is then made while the run is planned.
func (t *Templates) guess(r *run) *inquiry {
	t.mu.Lock()
	last, kind := t.last, t.lastKind
	t.mu.Unlock()
	if last == nil || kind != r.kind() {
		return &inquiry{}
	}
	return r.inquire(last)
}
