package gateway

import (
	"errors"
	"slices"
	"sync"

	"box/sandbox/internal/net/rules"
)

// records gives each event to every command that is running in the jail. What
// happens between commands goes to the next one.
type records struct {
	mu   sync.Mutex
	open []*Record
	// claimed is false while the one open record waits for a command.
	claimed bool
}

// Begin opens a command's record.
func (g *Gateway) Begin() *Record {
	all := &g.records
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.claimed || len(all.open) == 0 {
		all.open = append(slices.Clip(all.open), newRecord())
	}
	all.claimed = true
	return all.open[len(all.open)-1]
}

// End closes a command's record.
func (g *Gateway) End(record *Record) Summary {
	all := &g.records
	all.mu.Lock()
	defer all.mu.Unlock()
	all.open = slices.DeleteFunc(slices.Clone(all.open), func(r *Record) bool { return r == record })
	all.claimed = len(all.open) > 0
	return record.summary()
}

func (all *records) current() []*Record {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.open) == 0 {
		all.open = []*Record{newRecord()}
	}
	return all.open
}

func (all *records) deny(refusal *rules.Refusal) { all.denyCounting(refusal, true) }

func (all *records) denyCounting(refusal *rules.Refusal, counts bool) {
	for _, r := range all.current() {
		r.deny(refusal, counts)
	}
}

func (all *records) warn(warning string) {
	for _, r := range all.current() {
		r.warn(warning)
	}
}

func (all *records) hasRoomFor(target rules.Target) (err error) {
	for _, r := range all.current() {
		err = errors.Join(err, r.hasRoomFor(target))
	}
	return err
}

func (all *records) reached(target rules.Target) (counts tallies, err error) {
	for _, r := range all.current() {
		count, err := r.reached(target)
		if err != nil {
			return nil, err
		}
		counts = append(counts, count)
	}
	return counts, nil
}
