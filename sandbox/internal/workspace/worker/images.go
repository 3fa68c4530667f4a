package worker

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/state/compiled"
)

func (w *worker) unpack() error {
	if err := pid1.SupervisorError(); err != nil {
		return err
	}
	unix.Umask(0)
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make a private mount namespace: %w", err)
	}
	return w.Unpacking.Do(w.Stream, func(overlay string) error {
		return helper.Worker.Confine(helper.Grants{Write: []string{overlay, w.Unpacking.Cache.LayersDir()}})
	})
}

// pack removes Dir afterwards. That holds what a RUN wrote, which only a worker can delete.
func (w *worker) pack() (err error) {
	grants := helper.Grants{Read: w.Packing.Reads()}
	if w.Dir != "" {
		grants.Write = []string{filepath.Dir(w.Dir)}
		defer os.RemoveAll(w.Dir)
	}
	if err := errors.Join(pid1.SupervisorError(), helper.Worker.Confine(grants)); err != nil {
		return err
	}
	w.Packed, err = w.Packing.Do(w.Stream, w.pause)
	return err
}

// pruneImages also prunes modules' native code. It removes no image while a box's record cannot be read, since that box may need any image.
func (w *worker) pruneImages() {
	if w.Unpacking.Cache.Dir == "" {
		return
	}
	w.Bytes += compiled.In(w.Unpacking.Cache.Dir).Prune(w.MaxAge)
	var needed []string
	for _, name := range boxes.Names(w.Store) {
		b, err := boxes.Load(w.Store, name)
		if err != nil {
			w.note("no image was pruned, because %v", err)
			return
		}
		if b.Image != nil {
			needed = append(needed, b.Image.Layers[0])
		}
	}
	// A stored run's changes are shown against the image's workspace.
	for _, entry := range w.Store.Entries() {
		if run, err := w.Store.Load(entry.ID); err == nil && run.Base != "" && run.Changes.Held > 0 { // guard: held changes keep their image
			needed = append(needed, filepath.Base(filepath.Dir(run.Base)))
		}
	}
	forgotten, freed := w.Unpacking.Cache.Prune(w.MaxAge, needed)
	w.Images, w.Bytes = forgotten, w.Bytes+freed
}
