package netns

import (
	"hash/maphash"
	"slices"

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

// Summary is what a jail reached and what it was refused, in the order of first use.
type Summary struct {
	Reached     []receipt.Connection
	Denied      []receipt.Denial
	DeniedTotal int
	Warnings    []string
}

// Record builds one command's Summary.
type Record struct {
	Summary
	number int
	// targets and refusals give places in Reached and Denied. Refusals go by hash, since there can be very many.
	targets  map[rules.Target]int
	refusals map[uint64]int
	seed     maphash.Seed
}

func newRecord(number int) *Record {
	return &Record{number: number, targets: map[rules.Target]int{}, refusals: map[uint64]int{}, seed: maphash.MakeSeed()}
}

func (r *Record) entry(target rules.Target) *receipt.Connection {
	if _, listed := r.targets[target]; !listed {
		r.targets[target] = len(r.Reached)
		r.Reached = append(r.Reached, receipt.Connection{Host: cut(target.Host()), Port: int(target.Port)})
	}
	return &r.Reached[r.targets[target]]
}

func (r *Record) deny(refusal *rules.Refusal, counts bool) {
	key := maphash.String(r.seed, refusal.Target)
	place, known := r.refusals[key]
	if !known {
		place = r.DeniedTotal
		if r.DeniedTotal++; r.DeniedTotal <= maxCounted {
			r.refusals[key] = place
		}
		if place < receipt.MaxListed {
			r.Denied = append(r.Denied, receipt.Denial{Kind: "network", Target: cut(refusal.Target), Hint: cut(refusal.Hint)})
		}
	}
	if counts && place < len(r.Denied) {
		r.Denied[place].Count++
	}
}

func cut(text string) string {
	if len(text) > longestEntry {
		return text[:longestEntry] + "…"
	}
	return text
}

func (r *Record) warn(warning string) {
	if warning = cut(warning); len(r.Warnings) < maxWarnings && !slices.Contains(r.Warnings, warning) {
		r.Warnings = append(r.Warnings, warning)
	}
}
