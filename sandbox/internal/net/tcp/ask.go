package tcp

import (
	"sync"

	"box/sandbox/internal/net/rules"
)

// maxQuestions keeps a command from wearing the user down.
const maxQuestions = 50

// answers remembers what the user was asked.
type answers struct {
	// asking lets one question be open at a time.
	asking sync.Mutex
	mu     sync.Mutex
	given  map[rules.Target]bool
}

func (s *Server) mayAsk(target rules.Target, refusal *rules.Refusal) bool {
	s.answers.mu.Lock()
	defer s.answers.mu.Unlock()
	_, asked := s.answers.given[target]
	return refusal.Unlisted && !asked && len(s.answers.given) < maxQuestions && s.CanAsk()
}

// CheckName judges a name that is looked up. The user is asked at the connection, which has a port and no short timeout.
func (s *Server) CheckName(target rules.Target) *rules.Refusal {
	if refusal := s.check(target); refusal != nil && !s.mayAsk(target, refusal) {
		return refusal
	}
	return nil
}

// permit judges a target, and asks the user if the policy says so.
func (s *Server) permit(target rules.Target) error {
	refusal := s.check(target)
	if refusal != nil && s.mayAsk(target, refusal) {
		s.answers.asking.Lock()
		defer s.answers.asking.Unlock()
		if s.mayAsk(target, refusal) {
			s.ask(target)
		}
		refusal = s.check(target)
	}
	if refusal != nil {
		return refusal
	}
	return nil
}

func (s *Server) ask(target rules.Target) {
	yes := s.Ask(target.HostPort())
	if yes {
		s.Warn("the user allowed " + target.HostPort() + " when asked")
	}
	s.answers.mu.Lock()
	defer s.answers.mu.Unlock()
	if yes {
		s.Rules.Store(s.Rules.Load().With(target))
	}
	if s.answers.given == nil {
		s.answers.given = map[rules.Target]bool{}
	}
	s.answers.given[target] = yes
}

// SetRules replaces the rules, and keeps what the user has allowed when asked.
func (s *Server) SetRules(next *rules.Rules) {
	s.answers.mu.Lock()
	defer s.answers.mu.Unlock()
	for target, yes := range s.answers.given {
		if yes {
			next = next.With(target)
		}
	}
	s.Rules.Store(next)
}
