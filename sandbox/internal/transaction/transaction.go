// Package transaction applies a run's changes to the host, and takes them back.
// It moves files between the two by renames alone, under a journal, so that it
// can be stopped at any point with nothing lost.
package transaction

import (
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/changes"
	"box/sandbox/internal/tree"
)

// Transaction is one apply or undo. Its caller holds the run's lock.
type Transaction struct {
	// Run is the run's folder.
	Run string
	Choice
	// Force goes on despite conflicts. What the host had is kept in the store.
	Force bool
	// Receipt writes the run's receipt as it will be with this manifest.
	Receipt func(*changes.Manifest, io.Writer) error
	// Progress is told how far the moves have come.
	Progress func(done, total int)
	// Pause is called before each change to a file. Its error takes all back.
	Pause func() error
}

// Result is what a transaction did.
type Result struct {
	// Moved counts the listed changes that were applied or undone.
	Moved int
	// Conflicts lists the paths that the host has changed. Without force, nothing moved.
	Conflicts []string
	// Manifest is the run's, afterwards.
	Manifest *changes.Manifest
}

// ErrUnsettled reports a transaction that could be neither finished nor taken back.
var ErrUnsettled = errors.New("the work broke off")

// Do runs the transaction. After an error the host is as it was, unless that is ErrUnsettled.
func (t Transaction) Do() (Result, error) {
	result, err := t.attempt(false)
	// Project quotas and encrypted folders refuse renames within one volume too.
	if errors.Is(err, unix.EXDEV) && !errors.Is(err, ErrUnsettled) {
		return t.attempt(true)
	}
	return result, err
}

func (t Transaction) attempt(alwaysCopy bool) (result Result, err error) {
	if result.Manifest, err = changes.ReadManifest(t.Run); err != nil {
		return result, fmt.Errorf("the list of changes %w (%w)", ErrDamaged, err)
	}
	j := &journal{Version: journalVersion, Undo: t.Undo, run: t.Run, pause: t.Pause}
	for _, layer := range result.Manifest.Layers {
		j.Hosts = append(j.Hosts, layer.Host)
	}
	defer j.close()
	if err := j.open(); err != nil {
		return result, err
	}
	if err := t.checkPaths(result.Manifest); err != nil {
		return result, err
	}
	tops, err := t.check(j, &result, alwaysCopy)
	if err != nil || result.Moved == 0 || len(result.Conflicts) > 0 && !t.Force {
		result.Moved = 0
		return result, err
	}
	t.plan(j, tops)

	receipt := func(to io.Writer) error { return t.Receipt(result.Manifest, to) }
	err = j.commit(result.Manifest, receipt, func(done int) { t.Progress(done, 2*len(j.Steps)) })
	// Settling must not be called off.
	j.pause = func() error { _ = t.Pause(); return nil }
	if _, settleErr := j.settle(); settleErr != nil {
		return result, fmt.Errorf("%w: %w", errors.Join(err, settleErr), ErrUnsettled)
	}
	return result, err
}

// checkPaths refuses a path that chooses nothing, which is likely a typo.
func (t Transaction) checkPaths(manifest *changes.Manifest) error {
	if len(t.Paths) == 0 {
		return nil
	}
	unused := map[string]bool{}
	for _, at := range t.Paths {
		unused[at] = true
	}
	for _, layer := range manifest.Layers {
		Choice{Undo: t.Undo, Protected: true}.Selected(layer, func(at string, _ *changes.Node) {
			for at = layer.Shown(at); at != "."; at = path.Dir(at) {
				delete(unused, at)
			}
			delete(unused, ".")
		})
	}
	for _, at := range t.Paths {
		if unused[at] {
			return fmt.Errorf("the run has no change to move at %s", at)
		}
	}
	return nil
}

// check returns each layer's chosen items; a layer with none has nil.
func (t Transaction) check(j *journal, result *Result, alwaysCopy bool) ([]*item, error) {
	tops := make([]*item, len(j.sites))
	for i, layer := range result.Manifest.Layers {
		if tops[i], _ = t.choose(layer, ".", layer.Top); tops[i] == nil {
			continue
		}
		host, _ := j.sites[i].host.Dir(".") // the top is always open
		stored, _ := j.sites[i].incoming.Dir(".")
		c := &checker{Choice: t.Choice, layer: layer, moved: j.has(movedFile), store: stored.Volume()}
		if alwaysCopy {
			c.store = tree.Volume{}
		}
		if err := c.check(".", tops[i], place{host: host, stored: stored}); err != nil {
			return nil, err
		}
		result.Conflicts = append(result.Conflicts, c.conflicts...)
		result.Moved += tops[i].count()
	}
	return tops, nil
}

func (it *item) count() (listed int) {
	if it.moves && it.Listed {
		listed++
	}
	for _, child := range it.children {
		listed += child.count()
	}
	return listed
}

func (t Transaction) plan(j *journal, tops []*item) {
	p := &planner{Choice: t.Choice}
	for layer, top := range tops {
		if top == nil {
			continue
		}
		p.layer, p.keptDir = layer, func(at string) bool {
			e, _ := j.sites[layer].outgoing.Lookup(at) // clearWay reports it
			return e.IsDir()
		}
		p.plan(".", top)
		top.walk(".", p.record)
	}
	// Folders are dressed last, when nothing more will change their time.
	j.Steps = slices.Concat(p.moves, p.dress)
}
