package gateway

import (
	"sync"
	"time"

	"box/sandbox/internal/net/rules"
	"box/sandbox/internal/wire"
)

// countPause spaces the counts of bytes, and so is how far behind they are if the gateway dies.
const countPause = 250 * time.Millisecond

// records tells the supervisor what the receipt is to say. Once that is gone, this process ends too.
type records struct {
	supervisor *wire.Peer

	flushing sync.Mutex
	mu       sync.Mutex
	unsent   Traffics
}

func (r *records) deny(refusal *rules.Refusal) { r.denyCounting(refusal, true) }

func (r *records) denyCounting(refusal *rules.Refusal, counts bool) {
	_, _ = Deny.Call(r.supervisor, Denial{*refusal, counts})
}

func (r *records) warn(warning string) { _, _ = Warn.Call(r.supervisor, warning) }

func (r *records) hasRoomFor(target rules.Target) error {
	refusal, err := HasRoom.Call(r.supervisor, target)
	if refusal != nil {
		return refusal
	}
	return err
}

func (r *records) reached(target rules.Target) (meter, error) {
	reached, err := Reach.Call(r.supervisor, target)
	if reached.Refusal != nil {
		err = reached.Refusal
	}
	return meter{r, reached.Account}, err
}

func (r *records) flush() {
	r.flushing.Lock()
	defer r.flushing.Unlock()
	r.mu.Lock()
	unsent := r.unsent
	r.unsent = nil
	r.mu.Unlock()
	if unsent != nil {
		_, _ = Count.Call(r.supervisor, unsent)
	}
}

// meter counts the bytes of one connection. The zero meter counts nothing.
type meter struct {
	records *records
	account Account
}

func (m meter) addSent(n int64)     { m.add(n, 0) }
func (m meter) addReceived(n int64) { m.add(0, n) }

func (m meter) add(sent, received int64) {
	r := m.records
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unsent == nil {
		r.unsent = Traffics{}
		time.AfterFunc(countPause, r.flush)
	}
	old := r.unsent[m.account]
	r.unsent[m.account] = Traffic{old.Sent + sent, old.Received + received}
}
