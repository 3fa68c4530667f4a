package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"box/policy"
	"box/sandbox/internal/filter"
	"box/sandbox/internal/keeper"
	"box/sandbox/internal/store"
	"box/sandbox/internal/view"
)

// startAlone starts the keeper before there is a plan, to boot while that is made.
func (r *run) startAlone(ctx context.Context) (err error) {
	if r.keeper, err = keeper.Start(false); err != nil {
		return err
	}
	if err := r.holdImage(ctx); err != nil {
		return err
	}
	plan, err := r.plan(r.command.Args[0])
	if err != nil {
		return err
	}
	r.place(&plan.View)
	plan.Console = r.streams.Terminal.Console()
	if r.receipt.Session = r.command.Session; r.command.Session != "" {
		plan.Session = r.store.Session(r.command.Session, plan.View.Workspace)
	}
	if err := sendPlan(r.keeper, plan); err != nil {
		return err
	}
	r.sendCommand(nil)
	if commit := r.view.Repository.Commit(); commit != "" {
		r.receipt.GitCommit = &commit
	}
	return nil
}

// plan decides on the jail for a program, or with "" for any.
func (r *run) plan(program string) (*keeper.Plan, error) {
	granted := r.policy
	if w := r.command.Wrapper; w != nil {
		granted = granted.Clone()
		granted.Filesystem.Read, granted.Filesystem.Write = append(granted.Filesystem.Read, w.Read...), append(granted.Filesystem.Write, w.Write...)
	}
	caller := r.withoutSecrets(describeCaller(r.command, r.store))
	caller.Image, caller.Cache, caller.Programs, caller.SharesTmp = r.image, r.cache, r.programs, r.command.Session != ""
	v, err := view.Plan(granted, caller, program)
	// Only a folder that exists can be hidden, and the command must not be the one to make it.
	if cache, _ := store.Locate("XDG_CACHE_HOME", ".cache"); err == nil && cache != "" && v.Shows(view.Destination(cache)) {
		if _, err = store.OpenCache(); err == nil {
			v, err = view.Plan(granted, caller, program)
		}
	}
	if err != nil {
		return nil, err
	}
	network, err := r.describeNetwork()
	return &keeper.Plan{
		ID: r.receipt.ID, Store: r.store, Policy: *r.policy, View: *v, Host: network, RuntimeDir: os.Getenv("XDG_RUNTIME_DIR"),
	}, err
}

// place notes where the command will run.
func (r *run) place(v *view.View) {
	r.view, r.planned, r.receipt.Workdir, r.receipt.Workspace = v, true, v.Dir, v.Workspace
	r.command.Dir, r.command.Workspace = v.Dir, v.Workspace
	r.warn(v.Warnings...)
}

func sendPlan(k *keeper.Client, plan *keeper.Plan) error {
	k.Send(keeper.Opening{Plan: plan})
	assisted := filter.CanListen()
	if rules := plan.Policy.Commands; !assisted && len(rules.Deny)+len(rules.Ask) > 0 {
		return refusal{errors.New("commands.deny and commands.ask need the one seccomp listener, which a sandbox around box has; run box outside it")}
	}
	order := keeper.Order{Unassisted: !assisted}
	var err, kernelErr error
	if plan.Policy.Isolation == policy.GVisor {
		order.Filter, err = filter.CompileForGuest(&plan.Policy)
		order.KernelFilter, kernelErr = filter.CompileForKernel(assisted)
	} else {
		order.Filter, err = filter.Compile(&plan.Policy, assisted)
	}
	if err = cmp.Or(err, kernelErr); err != nil {
		return refusal{fmt.Errorf("%w; box needs a kernel with CONFIG_SECCOMP_FILTER and libseccomp 2.5 or later", err)}
	}
	k.Send(order)
	return nil
}

func (r *run) sendCommand(given map[string]string) {
	attached, args := r.streams.ForKeeper(), r.command.Args
	if r.command.Wrapper != nil {
		args = r.secrets.Seal(r.command.Wrapper.Args)
	}
	r.keeper.Send(keeper.Order{Command: &keeper.Command{
		ID: r.receipt.ID, Args: args, Dir: r.command.Dir, Env: r.secrets.Seal(os.Environ()), Set: r.policy.Env.Set, Limits: r.policy.Limits,
		Given: given, NullStdin: r.streams.NullStdin, Keyboard: r.streams.Terminal.CanAsk(), Attached: len(attached),
	}}, attached...)
}

// startServer starts a keeper of many commands, and waits until it takes them.
func (r *run) startServer(ctx context.Context, adjust func(*keeper.Plan)) (*keeper.Client, *keeper.Plan, error) {
	if err := inOrder(r.sealSecrets, r.checkHost, r.openStore, func() error { return r.holdImage(ctx) }); err != nil {
		return nil, nil, err
	}
	plan, err := r.plan("")
	if err != nil {
		return nil, nil, err
	}
	adjust(plan)
	k, err := keeper.Start(plan.Home != "")
	if err != nil {
		return nil, nil, err
	}
	if err = sendPlan(k, plan); err == nil {
		report := <-k.Reports
		if report.Ready {
			return k, plan, nil
		}
		err = failureOf(cmp.Or(report.Outcome, &keeper.Outcome{Failure: errKeeperKilled.Error(), Built: true}))
	}
	k.Close()
	return nil, nil, err
}

var errKeeperKilled = errors.New("box's keeper process was killed, and the command with it")
