package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/supervisor"
)

// mostTemplates are kept. One more ends the one that was used longest ago.
const mostTemplates = 8

// Templates keeps the templates of plain runs, so that the next run like one of them only has to clone its jail.
//
// Each run is still planned from the host as it is now. A template is found by a hash of that plan, so none can be stale.
// But its commands inherit from the process that made it, as Run's do from the caller: its namespaces, cgroup, rlimits
// and umask. So only processes that agree in those may share a folder.
type Templates struct {
	dir  string
	idle time.Duration

	mu sync.Mutex
	// servers is by a template's folder.
	servers map[string]*server
	// last took the last run, which was of lastKind.
	last     *server
	lastKind runKind
}

// OpenTemplates takes a folder below box's state folder, which no jail can see. A template ends when it has not been
// used for the idle time, or when that folder is removed.
func OpenTemplates(dir string, idle time.Duration) *Templates {
	return &Templates{dir: dir, idle: idle, servers: map[string]*server{}}
}

// Run is the function Run. Its receipt says whether a template was ready. t may be nil.
func (t *Templates) Run(ctx context.Context, p *policy.Policy, command Command) (*receipt.Receipt, error) {
	r := newRun(p, command)
	r.templates = t
	err := r.execute(ctx)
	return r.receipt, err
}

// Prepare makes the template that a command would use, if it can have one.
func (t *Templates) Prepare(ctx context.Context, p *policy.Policy, command Command) error {
	r := newRun(p, command)
	defer func() { r.heldImage.Release() }()
	if err := inOrder(r.sealSecrets, r.check, r.openStore, func() error { return r.holdImage(ctx) }); err != nil || !r.suitsTemplate() {
		return err
	}
	setup, err := r.makeSetup(command.Args[0])
	if err != nil {
		return err
	}
	s, err := t.serverFor(*setup)
	if err != nil {
		return err
	}
	return s.start(ctx)
}

// suitsTemplate is false for a run that needs something of its own in the template: a terminal, a wrapper's new files or a kernel.
// So it is for one with a port on the host, which a template's last jail, or a guessed one, could still hold.
func (r *run) suitsTemplate() bool {
	hasTerminal := r.streams != nil && r.streams.Terminal != nil
	return !hasTerminal && r.command.Wrapper == nil && r.policy.Isolation == policy.Namespaces && len(r.policy.Network.Publish) == 0
}

// submit reports whether a template has taken the run's command. If not, it has not run, and never will there.
func (t *Templates) submit(ctx context.Context, r *run, setup supervisor.Setup, asked *inquiry) bool {
	s, err := t.serverFor(setup)
	if err != nil {
		return false
	}
	if asked.server != s { // guard: a guess gives way to the plan
		asked.withdraw(r)
		asked = r.inquire(s)
	}
	client, isWarm := asked.client, asked.isAnswered()
	if !isWarm && client != nil {
		asked.withdraw(r)
		s.closeIdle()
		_ = os.RemoveAll(s.home) // that ends it, should it go on
		return false
	}
	if !isWarm && s.start(ctx) == nil {
		client = s.connect()
	}
	if r.supervisor, asked.client = client, nil; client == nil || !s.offer(r) {
		r.receipt.ID = store.NewID() // the template may still have a jail with the old one
		return false
	}
	_ = os.Chtimes(s.home, time.Time{}, time.Now()) // else it is ended sooner
	r.server, r.receipt.Sandbox.Warm = s, isWarm
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last, t.lastKind = s, r.kind()
	return true
}

func (t *Templates) serverFor(setup supervisor.Setup) (*server, error) {
	// Each command brings these itself.
	setup.ID, setup.Policy.Limits, setup.Policy.Env.Set = "", policy.Default().Limits, nil
	if setup.Plan.Image == nil {
		setup.Plan.Dir = setup.Plan.Workspace
	}
	name, err := fingerprint(&setup)
	if err != nil {
		return nil, err
	}
	setup.Clones, setup.Warm, setup.Home, setup.Idle = true, true, filepath.Join(t.dir, name), t.idle
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.servers[setup.Home] == nil {
		for home, s := range t.servers {
			if unix.Access(home, unix.F_OK) != nil {
				s.close()
				delete(t.servers, home)
			}
		}
		t.servers[setup.Home] = &server{home: setup.Home, start: func(context.Context) error { return t.start(setup) }}
	}
	return t.servers[setup.Home], nil
}

// fingerprint covers all that a template is made from: its Setup, the host's mounts, and which file each of its own mounts is of.
func fingerprint(setup *supervisor.Setup) (string, error) {
	described, err := json.Marshal(setup) // guard: a changed plan has its own template
	// JSON would give two names that are not UTF-8 the same text. A multi-user run gives its files back only as it is cleared away.
	if bytes.Contains(described, []byte(`\ufffd`)) || setup.Plan.Owners().Many() {
		return "", errors.New("box keeps no template for a multi-user image, or for a path that is not UTF-8")
	}
	mounts, unread := os.ReadFile("/proc/self/mountinfo")
	described = append(described, mounts...) // guard: a changed mount has its own template
	for _, m := range slices.Concat(setup.Plan.Mounts, setup.Plan.Outer) {
		described = append(described, identify(m)...) // guard: a replaced file has its own template
	}
	return fmt.Sprintf("%.16x", sha256.Sum256(described)), errors.Join(err, unread)
}

// identify says which host file a mount shows or covers. One that is gone has zeros.
func identify(m plan.Mount) string {
	covers := (m.Kind == plan.Hidden || m.Kind == plan.File) && !m.Create
	if !covers && !slices.Contains([]plan.Kind{plan.ReadOnly, plan.Writable, plan.Device, plan.Workspace}, m.Kind) {
		return ""
	}
	var stat unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, m.OnHost(), unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat)
	// Deleting a file removes the mount that covers it, and the next file may get the same number.
	if covers && stat.Mask&unix.STATX_BTIME == 0 {
		stat.Btime = stat.Ctime
	}
	return fmt.Sprintln(stat.Dev_major, stat.Dev_minor, stat.Ino, stat.Uid, stat.Gid, stat.Btime)
}

// start starts a template's supervisor, unless another process just has.
func (t *Templates) start(setup supervisor.Setup) error {
	// Unlike MkdirAll, this fails once the templates' own folder is gone.
	_ = os.Mkdir(setup.Home, 0o700)
	lock, err := store.Lock(setup.Home, unix.LOCK_EX|unix.LOCK_NB)
	if err != nil {
		return err
	}
	defer lock.Close()
	client := supervisor.Dial(setup.Home)
	if client == nil {
		t.makeRoom()
		if client, err = supervisor.Start(true); err != nil {
			return err
		}
		setup.ID = store.NewID()
		err = inOrder(func() error { return sendOutline(client, setup.Outline) }, func() error { return awaitServer(client, &setup) })
	}
	if client.Leave(); err != nil {
		_ = os.Remove(setup.Home)
	}
	return err
}

func (t *Templates) makeRoom() {
	lastUsed := func(name string) int64 {
		var stat unix.Stat_t
		_ = unix.Stat(filepath.Join(t.dir, name), &stat) // one that is gone is the oldest
		return stat.Mtim.Nano()
	}
	names := store.List(t.dir)
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(lastUsed(b), lastUsed(a)) })
	for _, name := range names[min(len(names), mostTemplates):] { // guard: templates are bounded
		_ = os.RemoveAll(filepath.Join(t.dir, name))
	}
}
