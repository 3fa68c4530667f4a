package gateway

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

func (g *Gateway) mayAsk(target rules.Target, refusal *rules.Refusal) bool {
	g.answers.mu.Lock()
	defer g.answers.mu.Unlock()
	_, asked := g.answers.given[target]
	if !g.Network.Ask || !refusal.Unlisted || asked || len(g.answers.given) >= maxQuestions {
		return false
	}
	hasUser, _ := CanAsk.Call(g.records.supervisor, false)
	return hasUser
}

// permit judges a target, and asks the user if the policy says so.
func (g *Gateway) permit(target rules.Target) error {
	refusal := g.check(target)
	if refusal != nil && g.mayAsk(target, refusal) {
		g.answers.asking.Lock()
		defer g.answers.asking.Unlock()
		if g.mayAsk(target, refusal) {
			g.ask(target)
		}
		refusal = g.check(target)
	}
	if refusal != nil {
		return refusal
	}
	return nil
}

func (g *Gateway) ask(target rules.Target) {
	yes, _ := Ask.Call(g.records.supervisor, target.HostPort())
	if yes {
		g.rules.Store(g.rules.Load().With(target))
		g.records.warn("the user allowed " + target.HostPort() + " when asked")
	}
	g.answers.mu.Lock()
	defer g.answers.mu.Unlock()
	if g.answers.given == nil {
		g.answers.given = map[rules.Target]bool{}
	}
	g.answers.given[target] = yes
}
