package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/jail/rootfs"
	"box/sandbox/internal/workspace/baseline"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/worker"
)

// A command that ends sooner than watchDelay, and writes nothing, is spared the worker. Discarded changes
// need it only for fresh reads, and many short jobs would use up the user's inotify instances.
const watchDelay, lateWatchDelay = 10 * time.Millisecond, 250 * time.Millisecond

// workspace is a jail's use of the worker.
type workspace struct {
	index     *changes.PinnedIndex
	described worker.Jail
	// untouched describes what box itself put in the upper layers, by path.
	untouched [][2]string
	// delay is 0 if the worker was told of the jail before the command.
	delay time.Duration
	timer *time.Timer

	// opening guards the fields below, until openWorkspace has run.
	opening sync.Mutex
	isTried bool
	opened  worker.Opened
	openErr error
	// shown lists the mounts on the workerStage.
	shown []string
	// worker is nil until it has been told of the jail.
	worker atomic.Pointer[helper.Process]
}

func (j *jail) describeWorkspace() (canWait bool) {
	mode := j.Policy.Filesystem.Changes
	d := &j.described
	*d = worker.Jail{ID: j.id, Folder: j.folder.Dir, Mode: mode, Named: j.isNamed(), Delay: watchDelay, Untracked: mode == policy.Discard && len(j.Frozen)+len(j.given) > 0}
	if mode == policy.Discard || j.runsJobs() {
		d.Delay = lateWatchDelay
	}
	if j.root.Owner.StandIn {
		d.StandIn = idmap.StandInID
	}
	if j.isNamed() || len(j.Frozen) > 0 {
		d.Box = &worker.Box{Began: j.Began, Applies: j.Applies, Applied: j.Applied}
	}
	canWait = d.Box == nil || d.Untracked
	for _, layer := range j.root.Layers {
		o := worker.Overlay{Host: layer.Host, Upper: layer.Upper, Merged: layer.Merged, Masks: layer.Masks, Frozen: slices.Clone(layer.Frozen), Copied: layer.Copied}
		// What is held must be whole without the box that the job started from.
		if o.Inherited = layers.InSlot(filepath.Base(o.Upper), j.Frozen...); len(o.Inherited) > 0 {
			o.Target = o.Upper + "-whole"
		} else if mode != policy.Discard {
			o.Target = o.Upper
		}
		if canWait {
			o.Start = baseline.NoteStart(o.Host, o.Upper)
		}
		d.Overlays, canWait = append(d.Overlays, o), o.Start != nil
	}
	return canWait
}

// watchWorkspace tells the worker of the jail, or notes what it needs to be told later.
func (j *jail) watchWorkspace() error {
	if j.described.ID != "" || !j.describeWorkspace() {
		return j.openWorkspace()
	}
	for _, layer := range j.root.Layers {
		_ = filepath.WalkDir(layer.Upper, func(path string, _ fs.DirEntry, _ error) error {
			j.untouched = append(j.untouched, [2]string{path, fingerprint(path)})
			return nil
		})
	}
	j.delay, j.described.Delay = j.described.Delay, 0
	return nil
}

// openWorkspaceLater is called as the command starts.
func (j *jail) openWorkspaceLater() {
	if j.delay > 0 {
		j.timer = time.AfterFunc(j.delay, func() { _ = j.openWorkspace() }) // the listing reports it
	}
}

// isTouched reads only what box itself made, since anything new shows in a folder above it.
func (j *jail) isTouched() bool {
	return j.delay == 0 || slices.ContainsFunc(j.untouched, func(was [2]string) bool { return fingerprint(was[0]) != was[1] })
}

// fingerprint has a folder's first names too, since a command can start within one tick of the clock that stamps files.
func fingerprint(path string) string {
	var s unix.Stat_t
	var names []string
	if unix.Lstat(path, &s) == nil && s.Mode&unix.S_IFMT == unix.S_IFDIR {
		if folder, err := os.Open(path); err == nil {
			names, _ = folder.Readdirnames(1000)
			_ = folder.Close()
		}
	}
	return fmt.Sprint(s.Ino, s.Mode, s.Size, s.Mtim, s.Ctim, strings.Join(names, "/"))
}

// openWorkspace tells the worker of the jail, once.
func (j *jail) openWorkspace() error {
	j.opening.Lock()
	defer j.opening.Unlock()
	if j.isTried {
		return j.openErr
	}
	j.isTried = true
	process, err := j.needWorker()
	if j.openErr = errors.Join(err, j.showOverlays()); j.openErr != nil {
		return j.openErr
	}
	var index *os.File
	if j.index != nil {
		j.described.IndexContext, index = j.index.Context, j.index.File
	}
	j.opened, err = helper.StartCall(process, worker.Open, j.described, index)()
	j.worker.Store(process)
	j.openErr = failureOf(j.opened.Failure, err)
	return j.openErr
}

// showOverlays mounts a clone's part of the stage where the worker may go. Its grants were fixed before this jail was made.
func (j *jail) showOverlays() (err error) {
	show := func(path *string) {
		if j.Clones && strings.HasPrefix(*path, rootfs.StagePath+"/") {
			place := fmt.Sprintf("%s/%s-%s", workerStage, j.id, filepath.Base(*path))
			if !slices.Contains(j.shown, place) {
				j.shown = append(j.shown, place)
				err = errors.Join(err, os.Mkdir(place, 0o700), unix.Mount(*path, place, "", unix.MS_BIND, ""))
			}
			*path = place
		}
	}
	for i := range j.described.Overlays {
		o := &j.described.Overlays[i]
		show(&o.Merged)
		show(&o.Masks)
		for k := range o.Frozen {
			show(&o.Frozen[k])
		}
	}
	return err
}

func (j *jail) closeWorkspace() {
	if j.timer != nil {
		j.timer.Stop()
	}
	if j == j.template {
		j.workers.stop()
	}
	j.opening.Lock()
	defer j.opening.Unlock()
	if j.isTried = true; j != j.template {
		_, _ = callWorker(j, worker.Close, j.id)
		j.workers.served.Delete(j.id)
	}
	for _, place := range j.shown {
		_, _ = unix.Unmount(place, unix.MNT_DETACH), unix.Rmdir(place) // else they end with the supervisor
	}
	j.index.Close()
}
