package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/supervisor"
	"box/sandbox/internal/workspace/worker"
)

const (
	// DefaultIdle is how long a named box's processes last without a command.
	DefaultIdle = 30 * time.Minute
	// maxLayers keeps an overlay's look-ups quick, and within the kernel's bounds.
	maxLayers = 24
)

// Box is a named box: a jail whose files and processes last between commands.
// Its changes are held until History.Apply is given its name.
type Box struct {
	stored *boxes.Box
	// user is "" unless As has set it.
	user string
}

// BoxOptions describe a new box.
type BoxOptions struct {
	// Workspace is the folder that it works on, by default the current one.
	Workspace string
	// Idle is DefaultIdle if it is zero.
	Idle time.Duration
	// TTL, unless it is zero, is how long after it was made the box is removed, with its processes.
	TTL time.Duration
	// Account names the user of a box that has no image and no workspace. Its empty one is then that user's home, below /home.
	Account string
	// Labels are stored with it, for its maker's own use.
	Labels map[string]string
	// Pulling is as in Command.
	Pulling func(done, total int64)
}

// CreateBox makes a box with a policy that only Update changes, and starts it.
func CreateBox(ctx context.Context, name string, p *policy.Policy, options BoxOptions) (*Box, error) {
	return createBox(ctx, name, p, nil, options)
}

func createBox(ctx context.Context, name string, p *policy.Policy, agent *plan.Agent, options BoxOptions) (*Box, error) {
	r := newRun(p, Command{Workspace: options.Workspace, Pulling: options.Pulling})
	if err := inOrder(func() error { return boxes.CheckName("name for a box", name) }, r.sealSecrets, r.checkHost, r.openStore); err != nil {
		return nil, err
	}
	workspace := plan.Destination(r.command.Workspace)
	switch {
	case options.Account != "" && (p.Image != "" || !p.Filesystem.NoWorkspace || boxes.CheckName("", options.Account) != nil):
		return nil, errors.New("an account has a plain name, and is for a box with filesystem.no_workspace and no image")
	case p.Filesystem.Changes != policy.Hold && agent == nil:
		return nil, fmt.Errorf("a named box holds its changes until `box apply %s`, so filesystem.changes cannot be %q; give --changes hold", name, p.Filesystem.Changes)
	case p.Filesystem.OnHost() && plan.Within(r.store.Dir, workspace) && workspace != "/":
		return nil, fmt.Errorf("%s holds box's state folder, so it cannot be a named box's workspace; choose a narrower one", workspace)
	}
	defer func() { r.heldImage.Release() }()
	if err := r.holdImage(ctx); err != nil {
		return nil, err
	}
	if own := ownWorkspace(p, r.image, options.Account); own != nil {
		r.command.Workspace = own.Inside
	}
	removeExpired(ctx, r.store)
	expires, err := expiryAfter(options.TTL)
	if err != nil {
		return nil, err
	}
	stored, err := boxes.Create(r.store, name, boxes.Record{
		Account: options.Account, Labels: options.Labels, Live: store.NewID(),
		Expires: expires, Workspace: r.command.Workspace, Policy: *r.policy, Agent: agent, Opened: time.Now(), Image: r.image, Idle: cmp.Or(options.Idle, DefaultIdle), State: boxes.State{Began: time.Now()},
	})
	if err != nil {
		return nil, err
	}
	b := &Box{stored: stored}
	if err = start(ctx, stored); err != nil {
		_ = stored.Remove()
	}
	if stored.Unlock(); err != nil {
		return nil, errors.Join(err, collect(ctx, r.store))
	}
	return b, nil
}

// OpenBox finds a box by its name.
func OpenBox(name string) (*Box, error) {
	state, err := store.Open()
	if err != nil {
		return nil, err
	}
	stored, err := loadBox(state, name)
	if err != nil {
		return nil, err
	}
	return &Box{stored: stored}, nil
}

// Name returns the box's name.
func (b *Box) Name() string { return b.stored.Name }

// Workspace returns the folder that the box works on. If that is not the host's, it is a path in the box alone.
func (b *Box) Workspace() string { return b.stored.Workspace }

// Policy returns a copy of the box's policy.
func (b *Box) Policy() *policy.Policy {
	p := b.stored.Policy.Clone()
	p.User = cmp.Or(b.user, p.User)
	return p
}

// Workdir returns where a command starts, if the box has no host workspace. Otherwise it returns the workspace.
func (b *Box) Workdir() string {
	return cmp.Or(ownWorkspace(&b.stored.Policy, b.stored.Image, b.stored.Account), &plan.OwnWorkspace{Dir: b.stored.Workspace}).Dir
}

// HasUsers reports whether the box has a multi-user image.
func (b *Box) HasUsers() bool { return b.stored.Image != nil && b.stored.Image.Owners.Many() }

// As returns a handle on the same box whose Policy, and so whose file calls, have another of its image's users.
func (b *Box) As(user string) *Box { return &Box{stored: b.stored, user: user} }

// Run runs a command in the box, as the function Run does in a fresh jail.
// Commands may overlap, and what one leaves running stays.
//
// The policy is the box's, in which only user, sign, env.set, on_output and the limits timeout, cpu_time
// and output may differ. Those can be lowered, and raised only where the box has
// the default. Command.Workspace is not used.
func (b *Box) Run(ctx context.Context, p *policy.Policy, command Command) (*receipt.Receipt, error) {
	r := b.newRun(p, command)
	err := r.execute(ctx)
	return r.receipt, err
}

func (b *Box) newRun(p *policy.Policy, command Command) *run {
	command.Workspace = b.stored.Workspace
	r := newRun(p, command)
	r.server = &keepBox(b.stored.Store, b.Name()).server
	r.withheld, r.boxPolicy = loginsInEnvironment(b.stored.Agent), &b.stored.Policy
	r.submit = func(ctx context.Context) error { return b.submit(ctx, r) }
	r.store, r.receipt.Box, r.receipt.Workspace = b.stored.Store, b.Name(), plan.Destination(b.stored.Workspace)
	r.image, r.receipt.Sandbox.Image = b.stored.Image, describeImage(b.stored.Image)
	switch own := ownWorkspace(&b.stored.Policy, r.image, b.stored.Account); {
	case own != nil:
		r.receipt.Workspace = own.Inside
		r.startIn(own.Dir)
		_ = r.takeImagesCommand() // the run's own check says if there is none
	case !plan.Within(plan.Destination(r.command.Dir), r.receipt.Workspace):
		r.startIn(b.stored.Workspace)
	case !plan.Within(r.command.Dir, b.stored.Workspace):
		r.startIn(plan.Destination(r.command.Dir))
	default:
		r.startIn(r.command.Dir)
	}
	return r
}

func (b *Box) submit(ctx context.Context, r *run) error {
	base := b.stored.Policy.Clone()
	base.Limits = base.Limits.Lifted()
	if err := r.policy.Narrows(base, "limits.timeout", "limits.cpu_time", "limits.output", "limits.on_output", "env.set", "user", "sign"); err != nil {
		return fmt.Errorf("in box %s, %w; `box update %[1]s` changes its policy", b.Name(), err)
	}
	if err := r.chooseUser(base, func() []string { return b.current().All() }); err != nil {
		return err
	}
	if err := b.checkKeyHidden(ctx, r.policy.Sign); err != nil {
		return err
	}
	if r.started != nil && !r.server.isRecent() {
		status, hangUp := control(b.stored, supervisor.Status, "")
		if hangUp(); status != nil && status.Protocol == 0 {
			return fmt.Errorf("an earlier release of box is still running box %s, and lacks this call; `box snapshot` stops a box that has no processes", b.Name())
		}
	}
	var isSealed bool
	r.receipt.Command, isSealed = sealInBox(b.stored, r.receipt.Command) // guard: a secret that the caller lacks
	if err := r.server.submit(ctx, r); err != nil {
		return err
	}
	if !isSealed {
		r.receipt.Command = []string{withheldArgument}
		r.warn("the receipt leaves out the command, which could not be checked for secrets; set their variables in this shell")
	}
	if torn := b.stored.Torn(); torn != "" {
		r.warn(torn)
	}
	return nil
}

// current returns the box's record as it is now, or else as it was.
func (b *Box) current() *boxes.Box {
	if stored, err := boxes.Load(b.stored.Store, b.Name()); err == nil {
		return stored
	}
	return b.stored
}

// locked works on the box's record as it is now, while nobody else does.
func (b *Box) locked(work func(*boxes.Box) error) error {
	stored := &boxes.Box{Store: b.stored.Store, Name: b.stored.Name}
	defer stored.Unlock()
	return inOrder(stored.Lock, stored.Reload, func() error { return work(stored) })
}

// control sends a Control to a box's supervisor. The status is nil if none is running. A Pause lasts until hangUp is called.
func control(stored *boxes.Box, what supervisor.Control, layer string) (status *supervisor.BoxStatus, hangUp func()) {
	return order(stored, supervisor.Order{Control: what, Layer: layer})
}

func order(stored *boxes.Box, o supervisor.Order) (status *supervisor.BoxStatus, hangUp func()) {
	client := supervisor.Dial(stored.Dir())
	if client == nil {
		return nil, func() {}
	}
	return client.Control(o), client.Leave
}

// start starts a locked box's supervisor, unless it has one.
func start(ctx context.Context, stored *boxes.Box) (err error) {
	status, hangUp := control(stored, supervisor.Status, "")
	if hangUp(); status != nil && !status.Stopped {
		return nil
	}
	if len(stored.Frozen) >= maxLayers {
		err = compact(ctx, stored)
	}
	if stored.Live == "" && err == nil {
		if stored.Live, err = stored.NewLayer(); err == nil {
			err = stored.Save()
		}
	}
	if err != nil {
		return fmt.Errorf("prepare box %s: %w", stored.Name, err)
	}
	if err := stored.Check(); err != nil {
		return err
	}
	r := runFor(stored, &stored.Policy)
	defer func() { r.heldImage.Release() }()
	client, _, err := r.startServer(ctx, true, func(setup *supervisor.Outline) {
		setup.Home, setup.Idle, setup.ForAgent = stored.Dir(), stored.Idle, stored.Agent != nil
		setup.Live, setup.Frozen = stored.Paths(stored.Live)[0], stored.Paths(stored.Frozen...)
		setup.Began, setup.Applies, setup.Applied = stored.Began, stored.Applies, stored.Applied()
	})
	if err == nil {
		client.Leave()
	}
	return err
}

// runFor returns a run that plans a box's jail, and has no command.
func runFor(stored *boxes.Box, p *policy.Policy) *run {
	r := newRun(p, Command{Dir: stored.Workspace})
	r.image, r.agent, r.account, r.receipt.Box = stored.Image, stored.Agent, stored.Account, stored.Name
	return r
}

func compact(ctx context.Context, stored *boxes.Box) error {
	layer, err := stored.NewLayer()
	if err == nil {
		_, err = perform(ctx, worker.Task{Op: worker.Compact, Store: stored.Store, Box: stored, Dir: stored.Paths(layer)[0]}, nil, nil)
	}
	if err != nil {
		return err
	}
	stored.Frozen = []string{layer}
	return stored.Save()
}

func collect(ctx context.Context, state store.Store) error {
	_, err := perform(ctx, worker.Task{Op: worker.Collect, Store: state}, nil, nil)
	return err
}

// RemoveBox ends a box's processes and deletes its files and snapshots, even if
// it is damaged. Its forks are not affected.
func RemoveBox(ctx context.Context, name string) error {
	err := AbandonBox(name)
	if err == nil {
		_ = FreeLayers(ctx) // if it fails, the next prune does it
	}
	return err
}

// FreeLayers deletes the files that no box has any more. It reads every box's record, so call it once for many boxes.
func FreeLayers(ctx context.Context) error {
	state, err := store.Open()
	if err != nil {
		return err
	}
	return collect(ctx, state)
}

// AbandonBox is RemoveBox, but leaves the box's files on disk until FreeLayers or a prune.
func AbandonBox(name string) error {
	state, err := store.Open()
	if err != nil {
		return err
	}
	stored, err := boxes.Load(state, name)
	if !boxes.Exists(state, name) {
		return err
	}
	if err := stored.Lock(); err != nil {
		return err
	}
	defer stored.Unlock()
	defer dropBox(stored.Dir())
	_, hangUp := control(stored, supervisor.Abandon, "")
	defer hangUp()
	return stored.Remove()
}

// BoxInfo describes a box.
type BoxInfo struct {
	Name      string `json:"name"`
	Workspace string `json:"workspace"`
	// WorkspaceSource is as in a receipt. Unless it is "", Workspace is a path in the box alone.
	WorkspaceSource string    `json:"workspace_source,omitempty"`
	CreatedAt       time.Time `json:"created_at"`
	// ExpiresAt is nil unless it has a time to live.
	ExpiresAt *time.Time `json:"expires_at"`
	// Parent is the box that it was forked from, or "".
	Parent    string   `json:"parent"`
	Running   bool     `json:"running"`
	Processes int      `json:"processes"`
	Snapshots []string `json:"snapshots"`
	// Problem says that its files may be torn, or that it cannot be read.
	Problem string `json:"problem"`
}

// ListBoxes describes the caller's boxes, by name.
func ListBoxes() ([]BoxInfo, error) {
	state, err := store.Open()
	if err == nil {
		removeExpired(context.Background(), state)
	}
	list := []BoxInfo{}
	for _, name := range boxes.Names(state) {
		info := BoxInfo{Name: name, Snapshots: []string{}}
		if stored, err := boxes.Load(state, name); errors.Is(err, boxes.ErrExpired) || err != nil && !boxes.Exists(state, name) {
			continue
		} else if err != nil {
			info.Problem = err.Error()
		} else {
			info.Workspace, info.Parent, info.Problem = filepath.Clean(stored.Workspace), stored.Parent, stored.Torn()
			info.CreatedAt, info.WorkspaceSource = stored.Created.UTC().Truncate(time.Second), sourceOf(&stored.Policy)
			if !stored.Expires.IsZero() {
				info.ExpiresAt = new(stored.Expires.UTC().Truncate(time.Second))
			}
			for _, snapshot := range stored.Snapshots {
				info.Snapshots = append(info.Snapshots, snapshot.Tag)
			}
			status, hangUp := control(stored, supervisor.Status, "")
			if hangUp(); status != nil && !status.Stopped {
				info.Running, info.Processes = true, status.Processes
			}
		}
		list = append(list, info)
	}
	return list, err
}
