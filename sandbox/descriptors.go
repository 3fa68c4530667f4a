package sandbox

import (
	"fmt"
	"os"

	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/supervisor"
)

func checkDescriptors(descriptors map[int]*os.File) error {
	if len(descriptors) > pid1.MostDescriptors {
		return fmt.Errorf("the command would get %d descriptors beyond its streams, and box passes at most %d; use files for the rest", len(descriptors), pid1.MostDescriptors)
	}
	for number, file := range descriptors {
		if number <= 2 || number != int(int32(number)) || file == nil {
			return fmt.Errorf("descriptor %d needs a file, and a number from 3", number)
		}
	}
	return nil
}

// checkSupervisor asks a named box whether it takes descriptors and a file for stdin, since a supervisor
// of an earlier release would skip both without a word.
func (r *run) checkSupervisor() error {
	if r.receipt.Box == "" || r.streams.InputFile == nil && len(r.command.Descriptors) == 0 || r.server.isRecent() {
		return nil
	}
	client := supervisor.Dial(r.server.home)
	if client == nil {
		return nil
	}
	defer client.Leave()
	status := client.Control(supervisor.Order{Control: supervisor.Status})
	if status == nil || status.Stopped || status.Protocol >= supervisor.TakesDescriptors {
		return nil
	}
	const earlier, fix = "an earlier release of box is still running box ", "; `box snapshot` stops a box that has no processes"
	if len(r.command.Descriptors) > 0 {
		return fmt.Errorf(earlier+"%s, and passes no descriptor beyond the three streams"+fix, r.receipt.Box)
	}
	r.streams.InputFile = nil
	r.warn("stdin is a pipe, with no size and no seeking: " + earlier + r.receipt.Box + fix)
	return nil
}
