package gateway

import (
	"sync"
	"time"

	"box/sandbox/internal/net/rules"
	"box/sandbox/internal/net/tcp"
	"box/sandbox/internal/wire"
)

// countPause spaces the counts of bytes, and so is how far behind they are if the gateway dies.
const countPause = 250 * time.Millisecond

// supervisor is a tcp.Supervisor. Its calls fail only once that process is gone, and this one then ends too.
type supervisor struct {
	peer *wire.Peer
	asks bool

	flushing sync.Mutex
	mu       sync.Mutex
	unsent   Traffics
}

func (s *supervisor) Deny(refusal *rules.Refusal, counts bool) {
	Deny.Try(s.peer, Denial{*refusal, counts})
}
func (s *supervisor) Warn(warning string)             { Warn.Try(s.peer, warning) }
func (s *supervisor) OnlyHostServes(port uint16) bool { return OnlyHostServes.Try(s.peer, port) }
func (s *supervisor) Ask(target string) bool          { return Ask.Try(s.peer, target) }
func (s *supervisor) CanAsk() bool                    { return s.asks && CanAsk.Try(s.peer, false) }

func (s *supervisor) HasRoomFor(target rules.Target) error {
	refusal, err := HasRoom.Call(s.peer, target)
	if refusal != nil {
		return refusal
	}
	return err
}

func (s *supervisor) Reached(target rules.Target) (tcp.Meter, error) {
	reached, err := Reach.Call(s.peer, target)
	if reached.Refusal != nil {
		return nil, reached.Refusal
	}
	return func(sent, received int64) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.unsent == nil {
			s.unsent = Traffics{}
			time.AfterFunc(countPause, s.flush)
		}
		old := s.unsent[reached.Account]
		s.unsent[reached.Account] = Traffic{old.Sent + sent, old.Received + received}
	}, err
}

func (s *supervisor) flush() {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	s.mu.Lock()
	unsent := s.unsent
	s.unsent = nil
	s.mu.Unlock()
	if unsent != nil {
		Count.Try(s.peer, unsent)
	}
}
