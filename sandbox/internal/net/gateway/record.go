package gateway

import (
	"fmt"
	"hash/maphash"
	"slices"
	"sync"

	"box/receipt"
	"box/sandbox/internal/net/rules"
)

const (
	maxWarnings = 20
	// maxCounted bounds the refusals that are told apart. Beyond it, each counts as new.
	maxCounted = 100_000
	// longestEntry cuts a path or a name that the command made up.
	longestEntry = 400
)

// Record is what a jail reached and what it was refused, in the order of first use.
type Record struct {
	mu       sync.Mutex
	targets  []rules.Target
	tallies  map[rules.Target]*tally
	denied   []receipt.Denial
	seed     maphash.Seed
	places   map[uint64]int
	total    int
	warnings []string
}

func newRecord() *Record {
	return &Record{tallies: map[rules.Target]*tally{}, places: map[uint64]int{}, seed: maphash.MakeSeed()}
}

// hasRoomFor refuses a destination that the receipt could not list.
func (r *Record) hasRoomFor(target rules.Target) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.room(target)
}

func (r *Record) room(target rules.Target) error {
	if r.tallies[target] == nil && len(r.targets) >= receipt.MaxListed {
		return &rules.Refusal{Target: fmt.Sprintf("%s, a destination beyond %d in one run", target, receipt.MaxListed)}
	}
	return nil
}

func (r *Record) reached(target rules.Target) (*tally, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.room(target); err != nil {
		return nil, err
	}
	if r.tallies[target] == nil {
		r.targets, r.tallies[target] = append(r.targets, target), new(tally)
	}
	r.tallies[target].connections.Add(1)
	return r.tallies[target], nil
}

// deny lists a refusal. Without counts, it is half of an attempt whose other half counts.
func (r *Record) deny(refusal *rules.Refusal, counts bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := maphash.String(r.seed, refusal.Target)
	place, known := r.places[key]
	if !known {
		place = r.total
		if r.total++; r.total <= maxCounted {
			r.places[key] = place
		}
		if place < receipt.MaxListed {
			r.denied = append(r.denied, receipt.Denial{Kind: "network", Target: cut(refusal.Target), Hint: cut(refusal.Hint)})
		}
	}
	if counts && place < len(r.denied) {
		r.denied[place].Count++
	}
}

func cut(text string) string {
	if len(text) > longestEntry {
		return text[:longestEntry] + "…"
	}
	return text
}

func (r *Record) warn(warning string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if warning = cut(warning); len(r.warnings) < maxWarnings && !slices.Contains(r.warnings, warning) {
		r.warnings = append(r.warnings, warning)
	}
}

// Summary is the receipt's part of a record.
type Summary struct {
	Reached     []receipt.Connection
	Denied      []receipt.Denial
	DeniedTotal int
	Warnings    []string
}

func (r *Record) summary() Summary {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := Summary{Denied: slices.Clone(r.denied), DeniedTotal: r.total, Warnings: slices.Clone(r.warnings)}
	for i := range s.Denied {
		s.Denied[i].Count = max(1, s.Denied[i].Count)
	}
	for _, target := range r.targets {
		t := r.tallies[target]
		s.Reached = append(s.Reached, receipt.Connection{
			Host: target.Host(), Port: int(target.Port), Connections: t.connections.Load(), BytesSent: t.sent.Load(), BytesReceived: t.received.Load(),
		})
	}
	return s
}
