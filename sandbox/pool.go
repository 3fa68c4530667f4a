package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/stdio"
	"box/sandbox/internal/supervisor"
)

// Pool runs many jobs under one policy. Each has the walls of Run and sees
// nothing of the others, and starts far sooner, from a jail that is kept ready.
type Pool struct {
	// model is a run that never starts. It holds the policy, the folders and the secrets that the jobs share.
	model *run
	from  *boxes.Box

	server server
	// Closing owner ends the supervisor. owner and plan are guarded by server.mu.
	owner *supervisor.Client
	plan  *plan.Plan
}

// PoolOptions say where a pool's jobs run. Dir and Workspace are as in Command.
type PoolOptions struct {
	Dir, Workspace string
	// From has each job start with a named box's files, as they are now. The
	// workspace is then the box's, and so is the policy, but for filesystem.changes,
	// env.set and limits that are lowered.
	From *Box
	// Pulling is as in Command.
	Pulling func(done, total int64)
}

// Job is one command of a pool. Its output is captured in its receipt.
type Job struct {
	// ID is put in the receipt, and must not be empty.
	ID   string
	Args []string
	// Files are in the workspace from the start. Their names begin at the job's folder.
	Files map[string]string
	Stdin string
	// Policy is the pool's if it is nil. It may differ in env.set, and in limits that are lowered.
	Policy *policy.Policy
}

var jobKeys = []string{"env.set", "limits.timeout", "limits.cpu_time", "limits.cpus", "limits.memory", "limits.pids", "limits.disk", "limits.output", "limits.on_output"}

// OpenPool builds the ready jail. The policy's changes must be Discard or Hold.
func OpenPool(ctx context.Context, p *policy.Policy, options PoolOptions) (*Pool, error) {
	if options.From != nil {
		options.Workspace = options.From.stored.Workspace
	}
	pool := &Pool{model: newRun(p, Command{Dir: options.Dir, Workspace: options.Workspace, Pulling: options.Pulling})}
	switch err := pool.model.checkHost(); {
	case err != nil:
		return nil, err
	case p.Filesystem.Changes != policy.Discard && p.Filesystem.Changes != policy.Hold:
		return nil, fmt.Errorf("jobs must not see each other, so their changes are discard or hold, not %s", p.Filesystem.Changes)
	case len(p.Network.Publish) > 0:
		return nil, errors.New("jobs cannot share a published port; leave network.publish out")
	}
	pool.server.start, pool.server.reuses = pool.start, true
	err := pool.pin(options.From)
	if err == nil {
		err = pool.start(ctx)
	}
	if err != nil {
		pool.Close()
		return nil, err
	}
	return pool, nil
}

func (p *Pool) pin(from *Box) error {
	if from == nil {
		return nil
	}
	if err := p.model.policy.Narrows(from.Policy(), append([]string{"filesystem.changes"}, jobKeys...)...); err != nil {
		return fmt.Errorf("for jobs from box %s, %w", from.Name(), err)
	}
	return from.withState(func(stored *boxes.Box, now boxes.State) (err error) {
		if torn := stored.Torn(); torn != "" {
			p.model.warn(torn)
		}
		p.model.image = stored.Image
		if err = stored.Check(); err == nil {
			p.from, err = boxes.Pin(stored.Store, now)
		}
		if err == nil {
			err = p.from.Inherit(stored)
		}
		return err
	})
}

// start replaces a supervisor that was killed.
func (p *Pool) start(ctx context.Context) error {
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	if p.owner != nil {
		if client := supervisor.Dial(p.server.home); client != nil {
			client.Leave()
			return nil
		}
		p.owner.Close()
	}
	owner, setup, err := p.model.startServer(ctx, false, func(setup *supervisor.Setup) {
		setup.Clones, setup.ID = true, store.NewID()
		if setup.Home = setup.Store.Active(setup.ID); p.from != nil {
			setup.Frozen, setup.Began, setup.Applies, setup.Applied = p.from.All(), p.from.Began, p.from.Applies, p.from.Applied()
		}
	})
	if p.owner = owner; err == nil {
		p.server.home, p.plan = setup.Home, &setup.Plan
	}
	return err
}

// Run runs a job, as the function Run does a command. Any number may run at once.
// Only a job whose changes are held is kept in the History.
func (p *Pool) Run(ctx context.Context, job Job) (*receipt.Receipt, error) {
	command := Command{Args: job.Args, Dir: p.model.command.Dir, Workspace: p.model.command.Workspace, Capture: true}
	if job.Stdin != "" {
		input, err := stdio.TextFile(job.Stdin)
		if err != nil {
			err = fmt.Errorf("store the job's stdin: %w", err)
			rejected := Reject(command, err)
			rejected.Job = job.ID
			return rejected, err
		}
		defer input.Close()
		command.Stdin = input
	}
	r := newRun(cmp.Or(job.Policy, p.model.policy), command)
	r.server, r.store, r.secrets, r.receipt.Job = &p.server, p.model.store, p.model.secrets, job.ID
	r.submit = func(ctx context.Context) error { return p.submit(ctx, r, job) }
	r.receipt.Sandbox.Image = p.model.receipt.Sandbox.Image
	r.warn(p.model.receipt.Warnings...)
	err := r.execute(ctx)
	return r.receipt, err
}

func (p *Pool) submit(ctx context.Context, r *run, job Job) (err error) {
	if job.ID == "" {
		return errors.New("the job has no id")
	}
	if job.Policy != nil {
		if err := r.policy.Narrows(p.model.policy, jobKeys...); err != nil {
			return fmt.Errorf("for a job, %w", err)
		}
	}
	p.server.mu.Lock()
	pl := p.plan
	p.server.mu.Unlock()
	if r.given, err = placeFiles(job.Files, pl); err != nil {
		return err
	}
	r.command.Dir = pl.Dir
	if err = p.server.submit(ctx, r); err == nil {
		r.place(pl)
	}
	return err
}

// placeFiles returns a job's files by their host paths.
func placeFiles(files map[string]string, pl *plan.Plan) (map[string]string, error) {
	given, dir := map[string]string{}, plan.Destination(pl.Dir)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		path := filepath.Join(dir, name)
		switch _, taken := given[path]; {
		case filepath.IsAbs(name) || !plan.Within(path, pl.Workspace) || strings.ContainsRune(name, 0): // guard: a job's files stay in the workspace
			return nil, fmt.Errorf("the file %.80q leaves the workspace; give a relative name inside it", name)
		case taken || plan.Within(dir, path) || strings.HasSuffix(name, "/"):
			return nil, fmt.Errorf("%.80q is a folder, or the same file as another of the job's", name)
		}
		given[path] = files[name]
	}
	return given, nil
}

// Close waits until nothing of the pool is left. Call it when no job is running.
func (p *Pool) Close() {
	if p.server.closeIdle(); p.owner != nil {
		p.owner.Close()
		p.owner = nil
	}
	p.model.heldImage.Release()
	if p.from != nil {
		_ = p.from.Remove() // a later prune does it too
		p.from.Unlock()
		_ = collect(context.Background(), p.from.Store)
	}
}
