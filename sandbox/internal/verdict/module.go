package verdict

import (
	"fmt"

	"box/receipt"
)

// judgeModule adds what WebAssembly's runtime has said to the command's status.
func (j *judge) judgeModule() {
	m, rec := j.outcome.Module, j.receipt
	if rec.Sandbox.Module = m.Receipt; m.Receipt != nil {
		m.Receipt.Seed = j.policy.Seed
	}
	switch {
	case m.IsMissing:
		j.conclude(receipt.Error, receipt.ExitNotFound, rec.Command[0]+": "+m.Unusable)
	case m.Unusable != "":
		j.conclude(receipt.Error, receipt.ExitCannotRun, fmt.Sprintf("cannot run %s: %s", rec.Command[0], m.Unusable))
	case m.Trap != "" && rec.Signal != nil:
		rec.Message += " at a trap: " + m.Trap
	}
}
