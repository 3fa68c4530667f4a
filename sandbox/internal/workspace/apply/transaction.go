// Package apply applies a run's changes to the host, and takes them back.
// It moves files between the two by renames alone, under a journal, so that it
// can be stopped at any point with nothing lost.
//
// The host goes on working meanwhile. Each of its files is compared with what is
// expected there, and again as it is moved; git's files are merged under git's locks.
package apply

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

// Transaction is one apply or undo. Its caller holds the run's lock.
type Transaction struct {
	// Run is the run's folder.
	Run string
	// Commit is the workspace's HEAD as the run began.
	Commit string
	Choice
	Resolution
	// Staged stops it before its commit, if it moves anything. Settle then ends it.
	Staged bool
	// Remains is filled by each staged undo, for those that follow.
	Remains Remains
	// Receipt writes the run's receipt as it will be with this manifest.
	Receipt func(*changes.Manifest, io.Writer) error
	// Progress is told how far the moves have come.
	Progress func(done, total int)
	// Checkpoint is called before each change to a file. If it returns an error, the transaction is taken back.
	Checkpoint func() error

	// noRename and noExchange are set once the filesystem has refused a rename from the store, or to exchange two files.
	noRename, noExchange bool
}

// Resolution says what to do about conflicts. With the zero value, a conflict means that nothing is written.
type Resolution struct {
	// Force overrides the conflicts that are not Final. What the host had is kept in the store.
	Force bool
	// Partial leaves them out and moves the rest. SpareLogs does that only if all are open text files, such as logs.
	Partial, SpareLogs bool
	// Merged has the files to write in place of some, by path.
	Merged map[string]Merged
}

// Merged is a file that has both sides' changes.
type Merged struct {
	// File is its absolute path. Host is the host's version that went into it, and Result stamps it.
	File         string
	Host, Result *stamp.Stamp
}

// Result is what a transaction did.
type Result struct {
	// Moved counts the listed changes that were applied or undone.
	Moved int
	// Conflicts kept it from moving anything, unless Moved > 0, when they were overridden. Left were left out of a partial move.
	Conflicts, Left []Conflict
	// Kept lists what stays moved after a revert, because the host changed it before it could be taken back.
	Kept []string
	// Merged lists the paths that got a merged file.
	Merged []string
	// Manifest is the run's, after a move.
	Manifest *changes.Manifest
}

// ErrInterrupted reports a transaction that could be neither finished nor taken back.
var ErrInterrupted = errors.New("the work broke off")

// Do runs the transaction. After any error but ErrInterrupted, the host is as it was, apart from Result.Kept.
func (t Transaction) Do() (Result, error) {
	const mostRaces = 3
	var left []Conflict
	var kept []string
	for races := 0; ; {
		result, err := t.attempt()
		kept = append(kept, result.Kept...)
		result.Left, result.Kept = left, kept
		race, raced := errors.AsType[*raceError](err)
		switch {
		case errors.Is(err, ErrInterrupted):
			return result, err
		// Project quotas and encrypted folders refuse renames within one volume too.
		case errors.Is(err, unix.EXDEV) && !t.noRename:
			t.noRename = true
		case (errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS)) && !t.noExchange:
			t.noExchange = true
		case raced && races < mostRaces:
			races++ // the next check tells what the host did
		case raced:
			return Result{Conflicts: []Conflict{{Path: race.path, Reason: "the host keeps changing it", Final: true}}, Kept: kept}, nil
		case err == nil && result.Moved == 0 && t.leavesOut(result.Conflicts):
			left = append(left, result.Conflicts...)
			for _, c := range result.Conflicts {
				t.Except = append(slices.Clip(t.Except), c.leftOut())
			}
		case result.Moved == 0:
			result.Conflicts, result.Left = append(left, result.Conflicts...), nil
			return result, err
		default:
			return result, err
		}
	}
}

// leavesOut reports whether another attempt should go on without the paths of some conflicts.
func (t Transaction) leavesOut(conflicts []Conflict) bool {
	return len(conflicts) > 0 && !slices.ContainsFunc(conflicts, func(c Conflict) bool {
		return slices.Contains(t.Except, c.leftOut()) || !t.Partial && (!t.SpareLogs || !c.Log)
	})
}

// raceError is a change that the host made between the check and a step.
type raceError struct{ path string }

func (e *raceError) Error() string { return "the host changed " + e.path + " meanwhile" }

func (t *Transaction) attempt() (result Result, err error) {
	manifest, err := changes.ReadManifest(t.Run)
	if err != nil {
		return result, fmt.Errorf("the list of changes %w (%w)", ErrDamaged, err)
	}
	j := &journal{Version: journalVersion, Undo: t.Undo, Staged: t.Staged, run: t.Run, checkpoint: t.Checkpoint}
	for _, layer := range manifest.Layers {
		j.Hosts = append(j.Hosts, layer.Host)
	}
	defer j.close()
	if err := errors.Join(j.open(), t.checkPaths(manifest)); err != nil {
		return result, err
	}
	moved, err := t.plan(j, manifest, &result)
	if err == nil && moved > 0 {
		receipt := func(to io.Writer) error { return t.Receipt(manifest, to) }
		if err = j.commit(manifest, receipt, t.Progress); err == nil {
			result.Moved, result.Manifest = moved, manifest
		}
	}
	if t.Staged && result.Moved > 0 {
		t.Remains.add(manifest)
		return result, nil
	}
	// A cancel must not stop the revert or the clean-up.
	j.checkpoint = func() error { _ = t.Checkpoint(); return nil }
	if _, finishErr := j.finishOrRevert(); finishErr != nil {
		return result, fmt.Errorf("%w: %w", errors.Join(err, finishErr), ErrInterrupted)
	}
	result.Kept = j.keptPaths
	return result, err
}

// checkPaths refuses a path that chooses nothing, which is likely a typo.
func (t *Transaction) checkPaths(manifest *changes.Manifest) error {
	if len(t.Paths) == 0 {
		return nil
	}
	unused := slices.Clone(t.Paths)
	for _, layer := range manifest.Layers {
		Choice{Undo: t.Undo, Protected: true}.Selected(layer, func(at string, _ *changes.Node) {
			unused = slices.DeleteFunc(unused, func(path string) bool { return path == "." || tree.Below(layer.Shown(at), path) })
		})
	}
	if len(unused) > 0 {
		return fmt.Errorf("the run has no change to move at %s", unused[0])
	}
	return nil
}

func (t *Transaction) isStopped(by []Conflict) bool {
	return slices.ContainsFunc(by, func(c Conflict) bool { return c.Final || !t.Force })
}

// plan fills the journal, and returns how many listed changes it moves: none if a conflict stops it.
func (t *Transaction) plan(j *journal, manifest *changes.Manifest, result *Result) (moved int, err error) {
	tops, repositories, err := t.check(j, manifest, result)
	if err != nil {
		return 0, err
	}
	// With a conflict nothing is written, so no lock is needed. Git's conflicts are still listed.
	if !t.isStopped(result.Conflicts) {
		var locks []lock
		for _, r := range repositories {
			locks = append(locks, r.locks()...)
		}
		if busy, err := j.lock(locks); err != nil {
			return 0, err
		} else if busy != nil {
			result.Conflicts = []Conflict{*busy}
			return 0, nil
		}
	}
	var objects, rewrites []step
	for _, r := range repositories {
		first, last, conflicts, err := r.plan(t, j, manifest.Layers[r.layer])
		if err != nil {
			return 0, err
		}
		objects, rewrites, result.Conflicts = append(objects, first...), append(rewrites, last...), append(result.Conflicts, conflicts...)
	}
	if t.isStopped(result.Conflicts) {
		return 0, nil
	}
	p := &planner{undo: t.Undo, swaps: !t.noExchange}
	for layer, top := range tops {
		if p.layer = layer; top != nil {
			p.plan(".", top)
			top.walk(".", func(_ string, it *item) {
				if it.moves && it.Listed {
					moved++
				}
				p.record(it)
			})
		}
	}
	for _, s := range p.moves {
		if s.Source != "" {
			result.Merged = append(result.Merged, manifest.Layers[s.Layer].Shown(s.Path))
		}
	}
	// Folders get their times last, when nothing more will change those.
	j.Steps = slices.Concat(objects, p.moves, rewrites, p.setFolders)
	return moved, nil
}

// check returns each layer's chosen items; a layer with none has nil.
func (t *Transaction) check(j *journal, manifest *changes.Manifest, result *Result) (tops []*item, repositories []*repository, err error) {
	tops = make([]*item, len(j.trees))
	for i, layer := range manifest.Layers {
		if tops[i], _ = t.choose(layer, ".", layer.Top); tops[i] == nil {
			continue
		}
		host, _ := j.trees[i].host.Dir(".") // the top is always open
		stored, _ := j.trees[i].incoming.Dir(".")
		c := &checker{Transaction: t, layer: layer, moved: j.has(movedFile), store: stored.Volume(), inherits: inheritsUnmappedIDs(host)}
		if t.noRename {
			c.store = tree.Volume{}
		}
		if err := errors.Join(c.check(".", tops[i], &checkedFolder{at: ".", host: host, stored: stored}), t.Checkpoint()); err != nil {
			return nil, nil, err
		}
		for i := range c.conflicts {
			c.conflicts[i].whole = wholeRepository(layer, c.conflicts[i].Path)
		}
		result.Conflicts, repositories = append(result.Conflicts, c.conflicts...), append(repositories, c.repositories(i, tops[i])...)
	}
	return tops, repositories, nil
}

// inheritsUnmappedIDs reports a folder whose new files get a group or an ACL with ids that
// an ordinary user's namespace does not map. Box cannot set those, so the files must inherit them.
func inheritsUnmappedIDs(dir *tree.Dir) bool {
	top := dir.Get(".")
	return top != nil && os.Geteuid() != 0 && (top.Mode&unix.S_ISGID != 0 && int(top.Gid) != os.Getegid() || slices.Contains(top.Xattrs(), tree.DefaultACL))
}
