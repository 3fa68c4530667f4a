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
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/supervisor"
)

// Pool runs many jobs under one policy. Each has the walls of Run and sees
// nothing of the others, and starts far sooner, from a jail that is kept ready.
type Pool struct {
	// model has the policy, the place and the secrets that the jobs share.
	model *run
	from  *boxes.Box

	mu         sync.Mutex
	supervisor *supervisor.Client
	plan       *plan.Plan
	// idle holds the lines to the supervisor that no job is using.
	idle []*supervisor.Client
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
	client, setup, err := p.model.startServer(ctx, func(setup *supervisor.Setup) {
		if setup.Mode, setup.ID = supervisor.Jobs, store.NewID(); p.from != nil {
			setup.Frozen, setup.Began, setup.Applies, setup.Applied = p.from.All(), p.from.Began, p.from.Applies, p.from.Applied()
		}
	})
	if err == nil {
		p.supervisor, p.plan = client, &setup.Plan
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
	r.server, r.store, r.secrets, r.receipt.Job = &poolJob{pool: p, job: job}, p.model.store, p.model.secrets, job.ID
	r.receipt.Sandbox.Image = p.model.receipt.Sandbox.Image
	r.warn(p.model.receipt.Warnings...)
	err := r.execute(ctx)
	return r.receipt, err
}

// poolJob is one job's use of a pool.
type poolJob struct {
	pool *Pool
	job  Job
	// of is the supervisor that the job's line leads to.
	of *supervisor.Client
}

func (j *poolJob) enter(ctx context.Context, r *run) error {
	p := j.pool
	if j.job.ID == "" {
		return errors.New("the job has no id")
	}
	if j.job.Policy != nil {
		if err := r.policy.Narrows(p.model.policy, jobKeys...); err != nil {
			return fmt.Errorf("for a job, %w", err)
		}
	}
	// The second time is with a new supervisor, should the first have been killed.
	for range 2 {
		pl, err := j.takeLine(ctx, r)
		if err != nil {
			return err
		}
		given, err := placeFiles(j.job.Files, pl)
		if err != nil {
			return err
		}
		r.command.Dir = pl.Dir
		if r.sendCommand(given); (<-r.supervisor.Reports).Accepted {
			r.place(pl)
			return nil
		}
		r.supervisor.Close()
		r.supervisor = nil
		p.forget(j.of)
	}
	return errSupervisorKilled
}

func (j *poolJob) takeLine(ctx context.Context, r *run) (pl *plan.Plan, err error) {
	p := j.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.supervisor == nil {
		if err := p.start(ctx); err != nil {
			return nil, err
		}
	}
	if j.of = p.supervisor; len(p.idle) > 0 {
		r.supervisor, p.idle = p.idle[len(p.idle)-1], p.idle[:len(p.idle)-1]
	} else {
		r.supervisor, err = p.supervisor.Join()
	}
	return p.plan, err
}

func (j *poolJob) leave(r *run) {
	p := j.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.supervisor != nil && j.of == p.supervisor && (r.outcome != nil || !r.planned) {
		p.idle = append(p.idle, r.supervisor)
	} else if r.supervisor != nil {
		r.supervisor.Close()
	}
}

// forget lets go of a supervisor, unless another has already taken its place.
func (p *Pool) forget(client *supervisor.Client) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if client != nil && client == p.supervisor {
		for _, line := range append(p.idle, client) {
			line.Close()
		}
		p.supervisor, p.idle = nil, nil
	}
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
	p.forget(p.supervisor)
	p.model.heldImage.Release()
	if p.from != nil {
		_ = p.from.Remove() // the collection does it too
		p.from.Unlock()
		_ = collect(context.Background(), p.from.Store)
	}
}
