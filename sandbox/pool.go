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
	"sync"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/boxes"
	"box/sandbox/internal/keeper"
	"box/sandbox/internal/store"
	"box/sandbox/internal/view"
)

// Pool runs many jobs under one policy. Each has the walls of Run and sees
// nothing of the others, and starts far sooner, from a jail that is kept ready.
type Pool struct {
	// model has the policy, the place and the secrets that the jobs share.
	model *run
	from  *boxes.Box

	mu     sync.Mutex
	keeper *keeper.Client
	view   *view.View
	// idle holds the lines to the keeper that no job is using.
	idle []*keeper.Client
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

var jobKeys = []string{"env.set", "limits.timeout", "limits.cpu_time", "limits.cpus", "limits.memory", "limits.pids", "limits.disk", "limits.output"}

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

// start needs p.mu, or that there is no job yet.
func (p *Pool) start(ctx context.Context) error {
	k, plan, err := p.model.startServer(ctx, func(plan *keeper.Plan) {
		if plan.Mode, plan.ID = keeper.Jobs, store.NewID(); p.from != nil {
			plan.Frozen, plan.Began, plan.Applies, plan.Applied = p.from.All(), p.from.Began, p.from.Applies, p.from.Applied()
		}
	})
	if err == nil {
		p.keeper, p.view = k, &plan.View
	}
	return err
}

// Run runs a job, as the function Run does a command. Any number may run at once.
// Only a job whose changes are held is kept in the History.
func (p *Pool) Run(ctx context.Context, job Job) (*receipt.Receipt, error) {
	command := Command{Args: job.Args, Dir: p.model.command.Dir, Workspace: p.model.command.Workspace, Capture: true}
	if job.Stdin != "" {
		command.Stdin = strings.NewReader(job.Stdin)
	}
	r := newRun(cmp.Or(job.Policy, p.model.policy), command)
	r.venue, r.store, r.secrets, r.receipt.Job = &berth{pool: p, job: job}, p.model.store, p.model.secrets, job.ID
	r.receipt.Sandbox.Image = p.model.receipt.Sandbox.Image
	r.warn(p.model.receipt.Warnings...)
	err := r.execute(ctx)
	return r.receipt, err
}

// berth is one job's use of a pool.
type berth struct {
	pool *Pool
	job  Job
	// of is the keeper that the job's line leads to.
	of *keeper.Client
}

func (b *berth) enter(ctx context.Context, r *run) error {
	p := b.pool
	if b.job.ID == "" {
		return errors.New("the job has no id")
	}
	if b.job.Policy != nil {
		if err := r.policy.Narrows(p.model.policy, jobKeys...); err != nil {
			return fmt.Errorf("for a job, %w", err)
		}
	}
	// The second time is with a new keeper, should the first have been killed.
	for range 2 {
		v, err := b.takeLine(ctx, r)
		if err != nil {
			return err
		}
		given, err := placeFiles(b.job.Files, v)
		if err != nil {
			return err
		}
		r.command.Dir = v.Dir
		if r.sendCommand(given); (<-r.keeper.Reports).Accepted {
			r.place(v)
			return nil
		}
		r.keeper.Close()
		r.keeper = nil
		p.forget(b.of)
	}
	return errKeeperKilled
}

func (b *berth) takeLine(ctx context.Context, r *run) (v *view.View, err error) {
	p := b.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keeper == nil {
		if err := p.start(ctx); err != nil {
			return nil, err
		}
	}
	if b.of = p.keeper; len(p.idle) > 0 {
		r.keeper, p.idle = p.idle[len(p.idle)-1], p.idle[:len(p.idle)-1]
	} else {
		r.keeper, err = p.keeper.Join()
	}
	return p.view, err
}

func (b *berth) leave(r *run) {
	p := b.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.keeper != nil && b.of == p.keeper && (r.outcome != nil || !r.planned) {
		p.idle = append(p.idle, r.keeper)
	} else if r.keeper != nil {
		r.keeper.Close()
	}
}

// forget lets go of a keeper, unless another has already taken its place.
func (p *Pool) forget(k *keeper.Client) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if k != nil && k == p.keeper {
		for _, line := range append(p.idle, k) {
			line.Close()
		}
		p.keeper, p.idle = nil, nil
	}
}

// placeFiles returns a job's files by their host paths.
func placeFiles(files map[string]string, v *view.View) (map[string]string, error) {
	given, dir := map[string]string{}, view.Destination(v.Dir)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		path := filepath.Join(dir, name)
		switch _, taken := given[path]; {
		case filepath.IsAbs(name) || !view.Within(path, v.Workspace) || strings.ContainsRune(name, 0):
			return nil, fmt.Errorf("the file %.80q leaves the workspace; give a relative name inside it", name)
		case taken || view.Within(dir, path) || strings.HasSuffix(name, "/"):
			return nil, fmt.Errorf("%.80q is a folder, or the same file as another of the job's", name)
		}
		given[path] = files[name]
	}
	return given, nil
}

// Close waits until nothing of the pool is left. Call it when no job is running.
func (p *Pool) Close() {
	p.forget(p.keeper)
	p.model.heldImage.Release()
	if p.from != nil {
		_ = p.from.Remove() // the collection does it too
		p.from.Unlock()
		_ = collect(context.Background(), p.from.Store)
	}
}
