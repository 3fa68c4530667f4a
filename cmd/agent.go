package cmd

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"box/cmd/internal/agent"
	"box/policy"
	"box/receipt"
	"box/sandbox"
)

type agentFlags struct {
	projectFlags
	reporter
	name     string
	unsealed bool
}

func newAgent() *cobra.Command {
	var f agentFlags
	c := &cobra.Command{
		Use:   "agent AGENT [flags] [-- ARG...]",
		Short: "Run a coding agent wholly inside a named box",
		Long: `Run a coding agent's own client in a named box for this workspace, with its file
tools, MCP servers and commands. It has your settings, and a placeholder for your
login. It reaches only its model and what you allow, and its changes are held.
Its history lasts in the box. There is no time or output limit unless you set one.

AGENT is one of ` + strings.Join(agent.Runnable(), ", ") + `. The arguments after -- are its own.`,
		Example: `  box agent claude
  box agent claude -- --continue
  box agent codex --name fix --allow-net @npm -- exec "make the tests pass"
  box diff fix && box apply fix --branch fix`,
		ValidArgs: agent.Runnable(),
		Args: func(c *cobra.Command, args []string) error {
			if dash := c.ArgsLenAtDash(); dash >= 0 {
				args = args[:dash]
			}
			return between(1, 1)(c, args)
		},
		RunE: func(c *cobra.Command, args []string) error { return f.run(c.Context(), args[0], args[1:]) },
	}
	c.SetFlagErrorFunc(func(c *cobra.Command, err error) error {
		return fmt.Errorf("%w; the agent's own flags go after --", flagError(c, err))
	})
	flags := c.Flags()
	flags.StringVar(&f.name, "name", "", "the box's `NAME` (default: one for this agent and workspace)")
	f.projectFlags.register(flags)
	flags.Lookup("changes").Usage = "`MODE` for its changes: hold, or direct to watch them in your editor, with no undo (default hold)"
	flags.Lookup("image").Hidden = true
	flags.BoolVar(&f.unsealed, "unsealed-login", false, "give it the real login, if that cannot be sealed")
	f.reporter.register(flags)
	showDefault(c, "none", "timeout", "output")
	flags.Lookup("receipt").Usage, flags.Lookup("quiet").Usage = "write the receipt to `FILE`", "print no summary"
	return c
}

func (f *agentFlags) run(ctx context.Context, name string, args []string) error {
	a, err := agent.Named(name)
	if err != nil {
		return err
	}
	p, err := f.agentsProject()
	if err == nil {
		err = f.open()
	}
	if err == nil {
		_, err = f.openKey(ctx, p.policy)
	}
	if err != nil {
		return err
	}
	launch, err := a.Prepare(p.policy, p.workspace, args, f.unsealed)
	if err != nil {
		return err
	}
	box, err := f.openBox(ctx, p, launch)
	if err != nil {
		return err
	}
	own := box.Policy()
	if err := own.Set("env.set", launch.Env, "", "box agent"); err != nil {
		return err
	}

	running, stop := context.WithCancel(ctx)
	renewal := launch.KeepLogin(running)
	r, _ := box.RunAgent(ctx, own, sandbox.Command{ // the receipt has the error
		Args: launch.Args, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Capture: f.json, Signals: catchSignals(), Signed: f.signature != nil,
	}, launch.Login)
	stop()
	if err := renewal(); err != nil {
		sayAfter(r, err.Error())
	}
	if err := f.reportAgent(ctx, box, r); err != nil {
		return err
	}
	return exitCode(r.ExitCode)
}

// agentsProject takes a policy's apply or discard for hold, since those are meant for single runs.
func (f *agentFlags) agentsProject() (*project, error) {
	p, err := f.projectForPrograms("agent")
	if err != nil {
		return nil, err
	}
	isFlag := slices.ContainsFunc(f.overrides, func(o override) bool { return o.key == "filesystem.changes" })
	if mode := &p.policy.Filesystem.Changes; *mode != policy.Direct && !isFlag {
		*mode = policy.Hold
	}
	sandbox.ProtectEnvFiles(p.policy)
	if p.workspace, err = filepath.Abs(p.workspace); err != nil {
		return nil, err
	}
	return p, liftDefaults(p.policy, "limits.timeout", "limits.output")
}

// openBox also offers, for a new box, to hide the project's secrets.
func (f *agentFlags) openBox(ctx context.Context, p *project, launch *agent.Launch) (*sandbox.Box, error) {
	if f.name == "" {
		f.name = defaultBoxName(launch.Agent.Name, p.workspace)
	}
	_, notFound := sandbox.OpenBox(f.name)
	flags, _ := f.changes(p.workspace) // the project has taken them already
	box, err := sandbox.OpenAgentBox(ctx, f.name, p.policy, sandbox.AgentOptions{Workspace: p.workspace, Agent: launch.Agent, Login: launch.Login, Changes: flags})
	if err != nil {
		return nil, err
	}
	for _, note := range launch.Notes {
		say(note)
	}
	if notFound == nil {
		return box, nil
	}
	return box, offerToHide(ctx, box, p)
}

// offerToHide stores a yes as an update, so that it holds at each later start.
func offerToHide(ctx context.Context, box *sandbox.Box, p *project) error {
	exposed := exposedFiles(p.workspace, p.policy)
	if len(exposed) == 0 {
		return nil
	}
	if !confirm("the agent can read " + receipt.Some(exposed) + ", which may hold secrets; hide from it?") {
		say("the agent can read " + receipt.Some(exposed) + "; to hide a file, use --hide or filesystem.hide")
		return nil
	}
	var changes []sandbox.Change
	for _, rule := range hideRules(exposed) {
		changes = append(changes, sandbox.Change{Key: "filesystem.hide", Value: rule})
	}
	_, err := box.Update(ctx, true, changes...)
	return err
}

// defaultBoxName has a hash of the workspace's path, since two projects may have folders of one name.
func defaultBoxName(agent, workspace string) string {
	if resolved, err := filepath.EvalSymlinks(workspace); err == nil {
		workspace = resolved
	}
	sum := sha256.Sum256([]byte(workspace))
	folder := regexp.MustCompile(`[^\w.]+`).ReplaceAllString(filepath.Base(workspace), "-")
	return fmt.Sprintf("%s-%.30s-%x", agent, folder, sum[:2])
}
