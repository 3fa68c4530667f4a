package keeper

import (
	"cmp"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/cgroup"
	"box/sandbox/internal/changes"
	"box/sandbox/internal/filter"
	"box/sandbox/internal/limits"
	"box/sandbox/internal/pid1"
	"box/sandbox/internal/rootfs"
	"box/sandbox/internal/seal"
	"box/sandbox/internal/store"
	"box/sandbox/internal/view"
)

// Enter plays this process's part if box re-executed itself, and reports whether it did.
func Enter() bool {
	enterContainerInit()
	if !pid1.IsKeeper() {
		return false
	}
	control := os.NewFile(controlFD, "caller")
	k := &keeper{orders: receive[Order](gob.NewDecoder(control)), reports: json.NewEncoder(control)}
	for fd := controlFD; fd <= terminalFD; fd++ {
		unix.CloseOnExec(fd)
	}
	if first := <-k.orders; first.Plan != nil {
		k.Plan = first.Plan
		k.keep()
	} else if first.Task != nil {
		k.work(*first.Task)
	}
	return true
}

// keeper holds one jail, from its plan to its outcome.
type keeper struct {
	*Plan
	orders  <-chan Order
	reports *json.Encoder
	signals chan os.Signal
	outcome Outcome
	// abandoned is true once the caller is gone.
	abandoned bool
	terminal  *TerminalModes

	// umask is the caller's, for the command.
	umask      int
	began      time.Time
	folder     *store.Active
	index      *changes.PinnedIndex
	group      *cgroup.Group
	root       *rootfs.Root
	protection *changes.Protection
	snapshot   *changes.Snapshot
	container  *container
	authority  *seal.Authority
	sweeping   sync.WaitGroup
}

func (k *keeper) keep() {
	k.began, k.umask = time.Now(), unix.Umask(0)
	err := k.runSteps(pid1.KeeperError, k.makeFolder, k.prepareTrust, k.prepareRoot, k.build, k.supervise)
	// Unmounting takes as long as listing the changes, so they go side by side.
	var unmounting sync.WaitGroup
	if k.root != nil {
		unmounting.Go(k.root.Close)
	}
	// Also after a failure, so that no work is lost or hidden.
	if k.outcome.Built && !k.abandoned {
		err = errors.Join(err, k.settleChanges())
	}
	if err != nil {
		k.outcome.Failure = strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	unmounting.Wait()
	k.cleanUp()
	_ = k.reports.Encode(Report{Outcome: &k.outcome}) // the caller may be gone
}

func (k *keeper) runSteps(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (k *keeper) warn(warnings ...string) {
	k.outcome.Warnings = append(k.outcome.Warnings, warnings...)
}

func (k *keeper) makeFolder() (err error) {
	if k.folder, err = k.Store.Begin(k.ID); err != nil {
		return fmt.Errorf("make the run's folder: %w", err)
	}
	k.sweeping.Go(k.Store.Sweep)
	return nil
}

func (k *keeper) prepareRoot() (err error) {
	options := rootfs.Options{Folder: k.folder.Dir, Console: k.Console}
	if k.Policy.Limits.Disk != policy.None {
		// A little over the limit, so that filling it is seen as a hit.
		options.MemoryBytes = k.Policy.Limits.Disk + 1<<20
	}
	k.index = changes.PinIndex(&k.View)
	if masked := k.index.Mask(); masked != nil {
		options.Replace = map[string][]byte{k.index.Path: masked}
	}
	k.root, err = rootfs.Prepare(&k.View, options)
	return err
}

// build fills the root while systemd answers and libcontainer's child boots.
func (k *keeper) build() error {
	fillRoot := sync.OnceValue(func() error { return k.runSteps(k.root.Fill, k.guardProtectedPaths) })
	go fillRoot() //nolint:errcheck // the calls below wait for it and get its error
	err := k.runSteps(k.makeCgroup, k.checkStrict, func() error { return k.startContainer(fillRoot) })
	if err := cmp.Or(fillRoot(), err); err != nil {
		return err
	}
	k.warn(slices.Concat(k.root.Warnings, k.group.Warnings, filter.Warnings(k.Policy.Syscalls))...)
	k.outcome.NoCgroup, k.outcome.RunsAsRoot = k.group.Missing, k.root.Owner.IsRoot()
	return nil
}

func (k *keeper) makeCgroup() (err error) {
	k.group, err = cgroup.Create(cgroup.Request{
		Name: "box-" + k.ID, Limits: k.Policy.Limits, RuntimeDir: k.RuntimeDir, Note: k.folder.NoteCgroups,
	})
	return err
}

func (k *keeper) checkStrict() error {
	if !k.Policy.Limits.Strict {
		return nil
	}
	inForce := limits.Jail{Limits: k.Policy.Limits, Group: k.group}.InForce()
	for _, name := range []string{limits.Memory, limits.Pids, limits.CPUs} {
		if limit, set := inForce[name]; set && limit.EnforcedBy != receipt.ByCgroup {
			k.outcome.Refused = true
			return fmt.Errorf("--strict needs a cgroup for limits.%s, but %s; `box doctor` shows how to get one, "+
				"and without --strict box enforces the limit by other means", name, k.group.Missing)
		}
	}
	return nil
}

func (k *keeper) limitedJail() limits.Jail {
	jail := limits.Jail{
		Limits: k.Policy.Limits, Group: k.group, Folder: k.folder.Dir, SharedMemory: k.root.Memory,
		ExemptFromRlimit: k.root.Owner.IsRoot(),
	}
	for _, m := range k.View.Mounts {
		if m.Kind == view.Writable && (len(jail.Direct) == 0 || !view.Within(m.Path, jail.Direct[len(jail.Direct)-1])) {
			jail.Direct = append(jail.Direct, m.Path)
		}
	}
	return jail
}

// guardProtectedPaths freezes them where no overlay stands between them and the command.
func (k *keeper) guardProtectedPaths() (err error) {
	k.protection = changes.NewProtection(k.Policy.Filesystem, &k.View)
	if k.Policy.Filesystem.Changes != policy.Direct {
		return nil
	}
	if k.snapshot, err = changes.TakeSnapshot(k.protection); err != nil {
		return fmt.Errorf("look for protected paths: %w", err)
	}
	frozen, pinned := k.snapshot.Guarded()
	for i, path := range append(pinned, frozen...) {
		if err := k.root.Pin(filepath.Join(k.View.Workspace, path), i >= len(pinned)); err != nil {
			return err
		}
	}
	return nil
}

func (k *keeper) startContainer(awaitRoot func() error) error {
	// systemd sends these when the session ends. Catching them is slow, so it
	// is done while libcontainer's child works.
	k.signals = make(chan os.Signal, 1)
	go signal.Notify(k.signals, unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	return k.group.Shield(func() (err error) {
		k.container, err = startContainer(k.ID, containerConfig(k.ID, k.root.Owner, k.Policy.Syscalls, k.umask, awaitRoot))
		return err
	})
}

func (k *keeper) cleanUp() {
	var errs []error
	if k.group != nil {
		errs = append(errs, k.group.Remove())
	}
	if k.folder != nil {
		errs = append(errs, k.folder.Remove())
	}
	if err := errors.Join(errs...); err != nil {
		k.warn("the next run will try again to clean up: " + err.Error())
	}
	// Last, so that the kernel takes the namespaces down beside the work above.
	if k.container != nil {
		k.container.stop()
	}
	k.sweeping.Wait()
}
