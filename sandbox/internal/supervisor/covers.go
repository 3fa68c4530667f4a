package supervisor

import (
	"errors"
	"slices"
	"strings"
	"time"
)

// coverPause spaces the checks, while a command runs, of the mounts that hide and protect host paths.
const coverPause = 100 * time.Millisecond

// restoreCovers mounts again what the host's edits have removed, and notes what the command may have had meanwhile.
func (p *process) restoreCovers() error {
	since := p.launched
	if since.IsZero() {
		since = time.Now()
	}
	paths, err := p.root.RestoreCovers(since)
	if p.Clones {
		shared, sharedErr := p.template.root.RestoreCovers(since)
		paths, err = append(paths, shared...), errors.Join(err, sharedErr)
	}
	// Before its launch, only what a named box's earlier commands have left can have been running.
	if len(paths) > 0 && (!p.launched.IsZero() || p.isNamed() && p.processes() > 0) {
		p.uncovered = slices.Compact(slices.Sorted(slices.Values(append(p.uncovered, paths...))))
	}
	return err
}

// reportCovers is for a command that has ended.
func (p *process) reportCovers() {
	if err := p.restoreCovers(); err != nil {
		p.outcome.warn(strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	for _, path := range p.uncovered { // guard: a lapse is in the receipt
		p.outcome.warn(path + " was deleted or replaced while the jail ran, which left it open to the command for a while")
	}
}
