package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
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
	// jails is the policy that chose the jails' own user.
	jails *policy.Policy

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
	// user, sign, env.set, on_output and limits that are lowered.
	From *Box
	// Hide lists host files, such as those of the jobs and their results, that no job may see under any of their
	// hard links. One that is not there yet stays hidden; in a grant, the pool has to make it, empty.
	Hide []string
	// Signed and Pulling are as in Command.
	Signed  bool
	Pulling func(done, total int64)
}

// Job is one command of a pool. Its output is captured in its receipt.
type Job struct {
	// ID is put in the receipt, and must not be empty.
	ID   string
	Args []string
	// Cwd is as in Command, and is the job's folder. User is one of a multi-user image's, in place of the policy's.
	Cwd, User string
	// Files are there from the start. Their names begin at the job's folder. They and Stdin may hold any bytes.
	Files map[string]string
	Stdin string
	// Fetch has globs, from the job's folder or the root, of files to return in the receipt. Those count as output.
	Fetch []string
	// Policy is the pool's if it is nil. It may differ in user, env.set and on_output, and in limits that are lowered.
	Policy *policy.Policy
}

var jobKeys = []string{"user", "env.set", "limits.timeout", "limits.cpu_time", "limits.cpus", "limits.memory", "limits.pids", "limits.disk", "limits.output", "limits.on_output"}

// OpenPool builds the ready jail. The policy's changes must be Discard or Hold.
func OpenPool(ctx context.Context, p *policy.Policy, options PoolOptions) (*Pool, error) {
	if options.From != nil {
		options.Workspace = options.From.stored.Workspace
	}
	pool := &Pool{model: newRun(p, Command{Dir: options.Dir, Workspace: options.Workspace, Signed: options.Signed, Pulling: options.Pulling}), jails: p}
	switch err := inOrder(pool.model.checkHost, pool.model.checkSigned); {
	case err != nil:
		return nil, err
	case p.Filesystem.Changes != policy.Discard && p.Filesystem.Changes != policy.Hold:
		return nil, fmt.Errorf("jobs must not see each other, so their changes are discard or hold, not %s", p.Filesystem.Changes)
	case len(p.Network.Publish) > 0 && options.From == nil:
		return nil, errors.New("jobs cannot share a published port; leave network.publish out")
	}
	for _, file := range options.Hide {
		file, _ = filepath.Abs(file) // checkHost has found the current folder
		// A descriptor's path leads to no name once the host has replaced its file.
		pool.model.hidden = append(pool.model.hidden, slices.Compact([]string{file, plan.Destination(file)})...) // guard: a job file that was replaced
	}
	// A named box's files are not the commit's.
	if options.From != nil {
		pool.model.hidden = append(pool.model.hidden, signingFiles(options.From.stored.Policy.Sign)...) // guard: a box's key in its jobs
	} else if err := pool.model.inspectTree(ctx); err != nil {
		return nil, err
	}
	pool.server.start = pool.start
	err := inOrder(func() error { return pool.pin(options.From) }, func() error { return pool.start(ctx) },
		func() error { return pool.model.chooseUser(pool.jails, pool.inherited) })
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
	if err := p.model.policy.Narrows(from.Policy(), append([]string{"filesystem.changes", "sign"}, jobKeys...)...); err != nil {
		return fmt.Errorf("for jobs from box %s, %w", from.Name(), err)
	}
	return from.withState(func(stored *boxes.Box, now boxes.State) (err error) {
		if torn := stored.Torn(); torn != "" {
			p.model.warn(torn)
		}
		p.model.image, p.model.account, p.jails = stored.Image, stored.Account, from.Policy()
		if err = stored.Check(); err == nil {
			p.from, err = boxes.Pin(stored.Store, now)
		}
		if err == nil {
			err = p.from.Inherit(stored)
		}
		return err
	})
}

// inherited returns the layers of the box that the jobs start from.
func (p *Pool) inherited() []string {
	if p.from == nil {
		return nil
	}
	return p.from.All()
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
	owner, setup, err := p.model.startServer(ctx, false, func(setup *supervisor.Outline) {
		setup.Clones, setup.ID = true, store.NewID()
		setup.Policy.Network.Publish = nil // guard: jobs leave a box its ports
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
	command := Command{Args: job.Args, Cwd: job.Cwd, Dir: p.model.command.Dir, Workspace: p.model.command.Workspace, Capture: true, Signed: p.model.command.Signed}
	own, err := p.policyOf(job)
	if err == nil && job.Stdin != "" {
		var input *os.File
		if input, err = stdio.TextFile(job.Stdin); err != nil {
			err = fmt.Errorf("store the job's stdin: %w", err)
		}
		defer input.Close()
		command.Stdin = input
	}
	if err != nil {
		rejected := Reject(command, err)
		rejected.Job = job.ID
		return rejected, err
	}
	r := newRun(own, command)
	defer func() { _ = r.job.fetched.Close() }()
	r.server, r.store, r.secrets, r.receipt.Job = &p.server, p.model.store, p.model.secrets, job.ID
	r.tree = p.model.tree
	r.submit = func(ctx context.Context) error { return p.submit(ctx, r, job) }
	r.warn(p.model.receipt.Warnings...)
	err = r.execute(ctx)
	return r.receipt, err
}

func (p *Pool) policyOf(job Job) (*policy.Policy, error) {
	own := cmp.Or(job.Policy, p.model.policy)
	if job.User == "" {
		return own, nil
	}
	own = own.Clone()
	if err := own.Set("user", job.User, "", "job"); err != nil {
		return nil, fmt.Errorf("user: %w", err)
	}
	return own, nil
}

func (p *Pool) submit(ctx context.Context, r *run, job Job) error {
	switch {
	case job.ID == "":
		return errors.New("the job has no id")
	case strings.ContainsRune(job.Cwd, 0):
		return errors.New("the job's cwd holds a NUL character")
	case job.Policy != nil:
		if err := r.policy.Narrows(p.model.policy, jobKeys...); err != nil {
			return fmt.Errorf("for a job, %w", err)
		}
	}
	p.server.mu.Lock()
	pl := p.plan
	p.server.mu.Unlock()
	r.image, r.receipt.Sandbox.Image = pl.Image, describeImage(pl.Image)
	r.startIn(pl.Dir)
	err := inOrder(func() error { return r.chooseUser(p.jails, p.inherited) },
		func() error { return r.job.prepare(job, pl, r.workdir, r.policy.Limits.Output) }, func() error { return p.server.submit(ctx, r) })
	if err == nil {
		r.place(pl)
	}
	return err
}

// Close waits until nothing of the pool is left. Call it when no job is running.
func (p *Pool) Close() {
	if p.server.close(); p.owner != nil {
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
