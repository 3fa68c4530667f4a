package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/backend"
	"box/sandbox/internal/jail/cgroup"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/jail/rootfs"
	"box/sandbox/internal/jail/seccomp"
	"box/sandbox/internal/monitor/dirmove"
	"box/sandbox/internal/monitor/limits"
	"box/sandbox/internal/net/netns"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/state/caches"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/changes"
	"box/sandbox/internal/workspace/tree"
)

// jail is one set of namespaces with its root and its cgroup, however it is used.
type jail struct {
	*supervisor
	id     string
	plan   *plan.Plan
	limits policy.Limits
	given  map[string]string
	began  time.Time
	// first is a clone's command, and else nil.
	first *Command
	// hasUsers is true while it counts in directWrites.
	hasUsers bool

	folder *store.Active
	// sessionDir is the session's folder, or nil.
	sessionDir *os.File
	group      *cgroup.Group
	root       *rootfs.Root
	init       *pid1.Init
	// caches is nil if the jail has no part in the workspace's kept caches.
	caches *caches.InUse
	// kernel is nil until the commands' kernel has started.
	kernel backend.Kernel
	workspace
	// lastMask is used in the template alone.
	lastMask changes.LastMask
	cleaned  bool

	procs   *limits.Procs
	watch   *limits.Watch
	mover   *dirmove.Mover
	gateway *netns.Network
	// helperError is the failure of the gateway or the worker, for which the jail was ended.
	helperError atomic.Pointer[error]
	// isReady is true once helperFailed may use init.
	isReady atomic.Bool
}

func (sup *supervisor) newJail(id string, limits policy.Limits) *jail {
	return &jail{supervisor: sup, id: id, plan: &sup.Plan, limits: limits, began: tree.Now()}
}

// onlyClones is true for a template in which no command runs.
func (j *jail) onlyClones() bool { return j == j.template && j.Clones }

func (j *jail) makeFolder() (err error) {
	if j.folder, err = j.Store.Begin(j.id); err != nil {
		return fmt.Errorf("make the run's folder: %w", err)
	}
	return nil
}

func (j *jail) makeRoot() (err error) {
	j.root, err = j.stage.NewRoot()
	return err
}

func (j *jail) prepareRoot() (err error) {
	if j.Session != "" && !j.onlyClones() {
		if j.sessionDir, err = store.JoinSession(j.Session); err != nil {
			return err
		}
	}
	options := rootfs.Options{Folder: j.folder.Dir, Top: j.Live, Frozen: j.Frozen, Given: j.given, User: j.userOf(j.first).IDs(), Kept: j.useCaches()}
	if j.Session != "" {
		options.Tmp = j.Session + "/tmp"
	}
	if j.limits.Disk != policy.None {
		// A little over the limit, so that filling it is seen as a hit.
		options.MemoryBytes = j.limits.Disk + 1<<20
	}
	j.index = changes.PinIndex(j.plan)
	if masked := j.index.Mask(&j.template.lastMask); masked != nil {
		options.Replace = map[string][]byte{j.index.Path: masked}
	}
	j.root.SetPlan(j.plan, options)
	return nil
}

func (j *jail) makeCgroup(create func(cgroup.Request) (*cgroup.Group, error)) (err error) {
	request := cgroup.Request{Name: "box-" + j.id, Limits: j.traits().CgroupLimits(j.limits), RuntimeDir: j.RuntimeDir, Note: j.folder.NoteCgroups}
	if j.group, err = create(request); err != nil {
		return err
	}
	// A template that only clones runs no command, and each clone has limits of its own.
	asked, use := j.Policy, backend.Use{Named: j.isNamed(), LacksCPUCgroup: !j.onlyClones() && !j.group.Has(cgroup.CPU), NoCgroup: j.group.Missing}
	asked.Limits.CPUs = j.limits.CPUs
	if err := j.traits().Refuse(&asked, use); err != nil {
		return refusal{err}
	}
	if !j.limits.Strict { // guard: --strict
		return nil
	}
	inForce := limits.Jail{Limits: j.limits, Group: j.group}.InForce()
	for _, name := range []string{limits.Memory, limits.Pids, limits.CPUs} {
		if limit, set := inForce[name]; set && limit.EnforcedBy != receipt.ByCgroup {
			return refusal{fmt.Errorf("--strict needs a cgroup for limits.%s, but %s; `box doctor` shows how to get one, "+
				"and without --strict box enforces the limit by other means", name, j.group.Missing)}
		}
	}
	return nil
}

// guardProtectedPaths mounts the protected paths read-only in direct mode, where no overlay would hold a write back.
func (j *jail) guardProtectedPaths() error {
	if j.Policy.Filesystem.Changes != policy.Direct {
		return nil
	}
	j.describeWorkspace()
	if err := j.openWorkspace(); err != nil {
		return err
	}
	frozen, pinned := j.opened.Frozen, j.opened.Pinned
	for i, path := range append(pinned, frozen...) {
		if err := j.root.Pin(filepath.Join(j.plan.Workspace, path), i >= len(pinned)); err != nil { // guard: protected paths in direct mode
			return err
		}
	}
	return nil
}

// limited describes the jail to package limits, with one command's limits.
func (j *jail) limited(set policy.Limits) limits.Jail {
	limited := limits.Jail{
		Limits: set, Group: j.group, Procs: j.procs, Folder: cmp.Or(j.Live, j.folder.Dir), SharedMemory: j.root.Memory,
		Guest: j.traits().Guest, ExemptFromRlimit: j.root.Owner.IsRoot(), SignalAll: j.init.SignalAll,
	}
	if traits := j.traits(); traits.Machine {
		limited.Machine = new(traits.CgroupLimits(set))
	}
	for _, m := range j.plan.Mounts {
		if m.Kind == plan.Writable && (len(limited.Direct) == 0 || !plan.Within(m.Path, limited.Direct[len(limited.Direct)-1])) {
			limited.Direct = append(limited.Direct, m.Path)
		}
	}
	if j.Session != "" {
		limited.Direct = append(limited.Direct, j.Session)
	}
	return limited
}

// startServices starts what a jail's commands need around them: the limits' sampler, the worker, the folder mover and the network.
func (j *jail) startServices() (err error) {
	// The network needs a thread of its own, so it is opened meanwhile.
	opened := make(chan error, 1)
	go func() { opened <- j.openGateway() }()
	if err = cmp.Or(j.startMonitors(), <-opened); err == nil && j.isNamed() {
		j.watch.Start()
	}
	if j.isReady.Store(true); j.helperError.Load() != nil {
		return *j.helperError.Load()
	}
	return err
}

func (j *jail) startMonitors() (err error) {
	j.caches.Mounted()
	j.noteDirectPaths()
	if j.procs, err = limits.OpenProcs(j.init.Pid); err != nil {
		return err
	}
	limited := j.limited(j.limits)
	if j.isNamed() {
		// Each command has a cpu_time of its own.
		limited.Named, limited.FrozenBytes, limited.Limits.CPUTime = true, boxes.FrozenBytes(j.Frozen...), policy.None
	}
	if j.watch, err = limits.NewWatch(limited); err != nil {
		return err
	}
	if err := j.watchWorkspace(); err != nil {
		return err
	}
	overlays := map[string][]string{}
	for _, layer := range slices.Concat(j.root.Layers, j.root.Others) {
		if overlays[layer.Path] = layer.Frozen; layer.Host != layer.Path {
			overlays[layer.Path] = append(slices.Clip(layer.Frozen), layer.Host)
		}
	}
	inner := ""
	if j.traits().Guest {
		inner = pid1.InnerRoot
	}
	if j.mover, err = dirmove.New(j.init.Pid, inner, overlays); err != nil {
		return err
	}
	j.mover.HasFileGrants = slices.ContainsFunc(j.plan.Mounts, func(m plan.Mount) bool { return m.Kind == plan.Writable && isFile(m.Path) })
	return nil
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// helperFailed ends the jail, since what its commands did from now on could not be served or recorded.
func (j *jail) helperFailed(cause error) {
	j.helperError.CompareAndSwap(nil, new(fmt.Errorf("%w, and the jail was ended with it", cause)))
	if j.isReady.Load() {
		j.init.Kill() // guard: a helper's death ends the command
	}
}

// describe puts what holds for every command of the jail into an outcome.
func (j *jail) describe(o *Outcome) {
	o.warn(slices.Concat(j.root.Warnings, j.group.Warnings, seccomp.Warnings(j.Policy.Syscalls))...)
	o.VM = j.describeMachine()
	o.NoCgroup, o.RunsAsRoot, o.Unmatched = j.group.Missing, j.root.Owner.IsRoot(), j.plan.Unmatched
}

// stopServices must wait until the jail's processes are gone.
func (j *jail) stopServices() {
	if j.watch != nil {
		j.watch.Stop()
	}
	if j.mover != nil {
		j.mover.Stop()
	}
	j.closeWorkspace()
	j.restoreOwners() // guard: what is written directly is the caller's
	if j.procs != nil {
		j.procs.Close()
	}
}

// cleanUp does nothing the second time.
func (j *jail) cleanUp() (warnings []string) {
	if j.cleaned {
		return nil
	}
	if j.cleaned = true; j.gateway != nil {
		j.gateway.Close(true)
	}
	j.stopServices()
	var errs []error
	if j.root != nil {
		j.root.Close()
	}
	j.caches.Close()
	_ = j.sessionDir.Close()
	if j.group != nil {
		errs = append(errs, j.group.Remove())
	}
	if j.folder != nil {
		errs = append(errs, j.folder.Remove())
	}
	if err := errors.Join(errs...); err != nil {
		warnings = []string{"the next run will try again to clean up: " + err.Error()}
	}
	// Waiting for PID 1 comes last, so that the kernel destroys its namespaces during the work above.
	if j.init != nil {
		j.init.Stop()
	}
	return warnings
}
