package netns

import (
	"fmt"
	"slices"
	"sync"

	"box/receipt"
	"box/sandbox/internal/net/gateway"
	"box/sandbox/internal/net/rules"
)

// records gives each event to every command that is running in the jail. What
// happens between commands goes to the next one.
type records struct {
	mu   sync.Mutex
	open []*Record
	made int
	// claimed is false while the one open record waits for a command.
	claimed bool
}

func (all *records) add() {
	all.made++
	all.open = append(all.open, newRecord(all.made))
}

// Begin opens a command's record.
func (n *Network) Begin() *Record {
	all := &n.records
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.claimed || len(all.open) == 0 {
		all.add()
	}
	all.claimed = true
	return all.open[len(all.open)-1]
}

// End closes a command's record.
func (n *Network) End(record *Record) Summary {
	all := &n.records
	all.mu.Lock()
	defer all.mu.Unlock()
	all.open = slices.DeleteFunc(all.open, func(r *Record) bool { return r == record })
	all.claimed = len(all.open) > 0
	for i := range record.Denied {
		record.Denied[i].Count = max(1, record.Denied[i].Count)
	}
	return record.Summary
}

func (all *records) each(change func(*Record)) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.open) == 0 {
		all.add()
	}
	for _, r := range all.open {
		change(r)
	}
}

func (all *records) deny(refusal *rules.Refusal, counts bool) {
	all.each(func(r *Record) { r.deny(refusal, counts) })
}

func (all *records) warn(warning string) { all.each(func(r *Record) { r.warn(warning) }) }

// reach adds connections to a destination, unless some receipt could not list it.
func (all *records) reach(target rules.Target, connections int64) (reached gateway.Reached) {
	all.each(func(r *Record) {
		if _, listed := r.targets[target]; !listed && len(r.Reached) >= receipt.MaxListed {
			reached.Refusal = &rules.Refusal{Target: fmt.Sprintf("%s, a destination beyond %d in one run", target, receipt.MaxListed)}
		} else if connections > 0 && reached.Refusal == nil {
			r.entry(target).Connections += connections
			reached.Account = gateway.Account{Target: target, Newest: r.number}
		}
	})
	return reached
}

func (all *records) count(traffics gateway.Traffics) {
	all.each(func(r *Record) {
		for account, traffic := range traffics {
			if i, listed := r.targets[account.Target]; listed && r.number <= account.Newest {
				r.Reached[i].BytesSent += traffic.Sent
				r.Reached[i].BytesReceived += traffic.Received
			}
		}
	})
}
