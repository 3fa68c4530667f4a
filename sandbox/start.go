package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/jail/seccomp"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/supervisor"
	"box/sandbox/internal/verdict"
	"box/sandbox/internal/wire"
)

// startAlone hands a plain run to a kept template, or else to a supervisor of its own.
// Where that is certain, it starts first, so that it boots while the plan is made.
func (r *run) startAlone(ctx context.Context) (err error) {
	mayBeWarm := r.templates != nil && r.suitsTemplate()
	var guess *inquiry
	if mayBeWarm {
		guess = r.templates.guess(r)
		defer guess.withdraw(r)
	} else if r.supervisor, err = supervisor.Start(false); err != nil {
		return err
	}
	if err := inOrder(func() error { return r.holdImage(ctx) }, r.takeImagesCommand); err != nil {
		return err
	}
	setup, err := r.prepare(r.supervisor, r.command.Args[0], func(o *supervisor.Outline) { o.Console = r.streams.Terminal.Console() })
	if err != nil {
		return err
	}
	r.build.adjust(setup)
	r.place(&setup.Plan)
	if r.receipt.Session, r.receipt.SessionID = r.command.Session, r.command.SessionID; r.command.Session != "" {
		setup.Session = r.store.Session(r.command.Session, setup.Plan.Workspace)
	}
	if mayBeWarm {
		if r.templates.submit(ctx, r, *setup, guess) {
			return nil
		}
		guess.withdraw(r)
		setup.ID = r.receipt.ID
		if r.supervisor, err = supervisor.Start(false); err != nil {
			return err
		}
		if err := sendOutline(r.supervisor, setup.Outline); err != nil {
			return err
		}
	}
	if err := sendDetails(r.supervisor, setup); err != nil {
		return err
	}
	r.sendCommand()
	if commit := r.plan.Repository.Commit(); commit != "" {
		r.receipt.GitCommit = &commit
	}
	// The first use of a type in JSON is slow, and until the jail stands there is nothing else to do.
	supervisor.PrepareReports()
	_ = store.Record{}.Encode(io.Discard)
	return nil
}

// makeSetup plans the jail for a program, or with "" for any.
func (r *run) makeSetup(program string) (*supervisor.Setup, error) {
	return r.prepare(nil, program, func(*supervisor.Outline) {})
}

// prepare is makeSetup, while a new supervisor gets its ids and the outline. client may be nil.
func (r *run) prepare(client *supervisor.Client, program string, adjust func(*supervisor.Outline)) (*supervisor.Setup, error) {
	own, err := r.describeWorkspace()
	if err != nil {
		return nil, err
	}
	setup := &supervisor.Setup{Outline: supervisor.Outline{
		ID: r.receipt.ID, Store: r.store, Policy: *r.policy, RuntimeDir: os.Getenv("XDG_RUNTIME_DIR"),
		Workspace: plan.Destination(cmp.Or(own, &plan.OwnWorkspace{Folder: r.command.Workspace}).Folder), Owners: cmp.Or(r.image, &cache.Image{}).Owners,
	}}
	adjust(&setup.Outline)
	sent := make(chan error, 1)
	if client == nil {
		close(sent)
	} else {
		go func() { sent <- sendOutline(client, setup.Outline) }()
	}
	setup.Details, err = r.makeDetails(program, own)
	return setup, cmp.Or(err, <-sent)
}

func (r *run) makeDetails(program string, own *plan.OwnWorkspace) (supervisor.Details, error) {
	granted := r.policy
	if w := r.command.Wrapper; w != nil {
		granted = granted.Clone()
		granted.Filesystem.Read, granted.Filesystem.Write = append(granted.Filesystem.Read, w.Read...), append(granted.Filesystem.Write, w.Write...)
	}
	caller := r.withoutSecrets(describeCaller(r.command, r.store))
	caller.Image, caller.Cache, caller.Programs, caller.SharesTmp = r.image, r.cache, r.programs, r.command.Session != ""
	caller.Own = own
	pl, err := plan.New(granted, caller, program)
	// A mount can hide box's cache folder only if it exists. Otherwise the command could create it, and plant an image there.
	if cache, _ := store.Locate("XDG_CACHE_HOME", ".cache"); err == nil && cache != "" && pl.Shows(plan.Destination(cache)) { // guard: a cache that is not there yet
		if _, err = store.OpenCache(); err == nil {
			pl, err = plan.New(granted, caller, program)
		}
	}
	if err == nil {
		hidden := slices.Concat(r.hidden, signingFiles(r.policy.Sign)) // guard: the signing key is hidden
		if caller.Hidden, err = shownNames(pl, hidden); err == nil && len(caller.Hidden) > 0 {
			pl, err = plan.New(granted, caller, program)
		}
	}
	if err != nil {
		return supervisor.Details{}, err
	}
	network, err := r.describeNetwork()
	return supervisor.Details{Plan: *pl, Host: network}, err
}

// place copies a plan's folders and warnings into the run and its receipt.
func (r *run) place(pl *plan.Plan) {
	r.plan, r.planned, r.receipt.Workspace = pl, true, pl.WorkspaceInside()
	if r.startIn(pl.Dir); pl.Inside == "" {
		r.command.Dir, r.command.Workspace = pl.Dir, pl.Workspace
	}
	r.warn(pl.Warnings...)
}

func sendOutline(client *supervisor.Client, outline supervisor.Outline) error {
	if err := client.MapIDs(outline.Owners); err != nil {
		return verdict.Diagnose(err)
	}
	client.Send(outline) // guard: commands.deny
	return nil
}

// sendDetails also sends the filter, which is compiled while the jail is built.
func sendDetails(client *supervisor.Client, setup *supervisor.Setup) error {
	client.Send(setup.Details)
	assisted := seccomp.CanListen()
	if rules := setup.Policy.Commands; !assisted && len(rules.Deny)+len(rules.Ask) > 0 {
		return verdict.Refuse(errors.New("commands.deny and commands.ask need the one seccomp listener, which a sandbox around box has; run box outside it"))
	}
	filter, kernelFilter, err := supervisor.Backend(&setup.Policy).Filters(withOwners(setup.Policy, setup.Plan.Owners()), assisted)
	if err != nil {
		return verdict.Refuse(fmt.Errorf("%w; box needs a kernel with CONFIG_SECCOMP_FILTER and libseccomp 2.5 or later", err))
	}
	isGuest := supervisor.Backend(&setup.Policy).Traits().Guest
	filter = append(seccomp.RefuseOtherIDs(&setup.Policy, setup.Plan.UID, setup.Plan.GID, assisted && !isGuest), filter...)
	client.Send(supervisor.Order{Filter: filter, KernelFilter: kernelFilter, Unassisted: !assisted})
	return nil
}

func (r *run) sendCommand() {
	attached, args := r.streams.ForSupervisor(), r.command.Args
	if r.command.Wrapper != nil {
		args = r.secrets.Seal(r.command.Wrapper.Args) // guard: a secret in an agent's line
	}
	numbers, further := r.streams.Descriptors()
	if r.streams.InputFile != nil {
		further = append(further, r.streams.InputFile)
	}
	if r.job.fetched != nil {
		further = append(further, r.job.fetched)
	}
	// Files that do not fit in the command's message go ahead of it, with orders that say nothing.
	files := slices.Concat(attached, further)
	for ; len(files) > wire.MostFiles; files = files[wire.MostFiles:] {
		r.supervisor.Send(supervisor.Order{}, files[:wire.MostFiles]...)
	}
	r.supervisor.Send(supervisor.Order{Command: &supervisor.Command{
		ID: r.receipt.ID, Args: args, Dir: r.workdir, User: r.user, Env: r.secrets.Seal(os.Environ()), Set: r.policy.Env.Set, Limits: r.policy.Limits, // guard: a secret in a variable
		IsAgent: r.login != nil, Login: r.sealedLogin(), Descriptors: numbers, InputFile: r.streams.InputFile != nil,
		Given: r.job.given, Fetch: r.job.request, NullStdin: r.streams.NullStdin, Keyboard: r.streams.Terminal.CanAsk(), ReportsPid: r.started != nil, Attached: len(attached),
	}}, files...)
}

// Scripts may match these words, so this message keeps the name "keeper" for the supervisor.
var errSupervisorKilled = errors.New("box's keeper process was killed, and the command with it")
