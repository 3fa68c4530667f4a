package worker

import "box/sandbox/internal/jail/helper"

// transfer has only the one folder of its step, and none of the store.
func (w *worker) transfer() (err error) {
	grants := helper.Grants{Write: []string{w.Step.Folder}}
	if w.Step.Reads() {
		grants = helper.Grants{Read: grants.Write}
	}
	if err := helper.Worker.Confine(grants); err != nil { // guard: a copy's worker is confined
		return err
	}
	w.Tally, err = w.Step.Do(w.Stream, w.pause)
	return err
}
