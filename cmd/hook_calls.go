package cmd

// The hidden commands that an agent's settings call. Those settings outlive an upgrade of box, so the arguments must not change.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"box/cmd/internal/advice"
	"box/cmd/internal/agent"
	"box/cmd/internal/resident"
	"box/policy"
	"box/sandbox"
)

// exitBlocks is the only exit code of a hook that makes every agent refuse the tool call.
const exitBlocks = 2 // guard: a hook that fails blocks

func (f *hookFlags) newCheck() *cobra.Command {
	return &cobra.Command{
		Use: "check AGENT", Hidden: true, Args: between(1, 1),
		RunE: func(_ *cobra.Command, args []string) error {
			var answer map[string]any
			a, err := agent.Named(args[0])
			if err == nil && sandbox.Inside() {
				answer, err = a.Pass(os.Stdin)
			} else if err == nil {
				answer, err = a.Check(os.Stdin, f.mode, locateAgent)
			}
			if err == nil && answer != nil {
				err = printJSON(answer)
			}
			if err != nil {
				say(err.Error())
				return exitCode(exitBlocks)
			}
			return nil
		},
	}
}

func (f *hookFlags) newExec() *cobra.Command {
	var project, session string
	c := &cobra.Command{
		Use: "exec AGENT --project DIR [--session ID] -- TEXT", Hidden: true, Args: between(2, 2),
		RunE: func(c *cobra.Command, args []string) error {
			if sandbox.Inside() {
				return becomeShell("bash", args[1])
			}
			place, err := f.enter(project)
			if err != nil {
				return err
			}
			return runForAgent(c.Context(), place, sandbox.Command{Args: []string{"bash", "-c", args[1]}, Session: args[0], SessionID: agent.SessionID(session)})
		},
	}
	c.Flags().StringVar(&project, "project", "", "")
	c.Flags().StringVar(&session, "session", "", "")
	return c
}

func (f *hookFlags) newShell() *cobra.Command {
	return &cobra.Command{
		Use: "shell -- LINE", Hidden: true, Args: between(1, 1),
		RunE: func(c *cobra.Command, args []string) error {
			line := agent.ParseShellLine(args[0])
			if line.IsUsersOwn() {
				return becomeShell("/bin/sh", args[0])
			}
			if sandbox.Inside() {
				return becomeShell(line.Shell(), args[0])
			}
			place, err := f.enter(agent.SessionsProject())
			if errors.Is(err, errOutsideWorkspace) {
				return errors.Join(err, line.TellDir(place.Workspace))
			} else if err != nil {
				return err
			}
			if place.Policy.Image != "" {
				line = line.WithoutSnapshot()
			}
			wrapper, lastDir, err := line.Wrapper()
			if err != nil {
				return err
			}
			err = runForAgent(c.Context(), place, sandbox.Command{
				Args: []string{line.Shell(), "-c", line.Text()}, Session: "claude", SessionID: agent.SessionID(agent.ClaudesSession()), Wrapper: wrapper,
			})
			if dir := lastDir(); place.Has(dir) {
				_ = line.TellDir(dir) // the next command then starts where this one did
			} else if dir != "" {
				say("the command ended outside the workspace, so the next one starts where this one did")
			}
			return err
		},
	}
}

// becomeShell runs a line with no jail of its own.
func becomeShell(shell, line string) error {
	if client != nil { // guard: a runner becomes no shell
		return resident.ErrDeclined
	}
	path, err := exec.LookPath(shell)
	if err != nil {
		return err
	}
	resident.DismissEarlySupervisor()
	return syscall.Exec(path, []string{filepath.Base(shell), "-c", line}, os.Environ())
}

func locateAgent(dir string) (agent.Place, error) {
	if err := checkStartDir(dir); err != nil { // guard: an agent's folder is no link
		return agent.Place{}, err
	}
	p, err := findProjectFrom(dir, "")
	if err == nil {
		err = p.checkTrust() // guard: trust, for an agent
	}
	if err != nil {
		return agent.Place{}, fmt.Errorf("the user has to see to the sandbox's policy first: %w", err)
	}
	p.protectStartDir(dir) // guard: no repository below the policy
	sandbox.ProtectEnvFiles(p.policy)
	return agent.Place{Workspace: p.workspace, Policy: p.policy, PolicyFile: p.file}, nil
}

var errOutsideWorkspace = errors.New("the command was not run, because its folder is outside the sandbox's workspace")

// enter loads the policy for an agent's command. It refuses one that was started outside the workspace,
// because the jail would run it at the workspace's top, on the wrong files.
func (f *hookFlags) enter(project string) (agent.Place, error) {
	here, err := os.Getwd()
	if err != nil {
		return agent.Place{}, fmt.Errorf("cannot find the current folder: %w", err)
	}
	place, err := locateAgent(cmp.Or(project, here))
	if err != nil {
		return place, err
	}
	if readsClientsFile(place.Policy) {
		return place, resident.ErrDeclined
	}
	if place = place.At(here); !place.Has(here) { // guard: a command outside the workspace
		return place, fmt.Errorf("%w, %s", errOutsideWorkspace, place.Workspace)
	}
	place.ProtectBox() // guard: an agent's box
	p := place.Policy
	if f.mode != "" || p.Filesystem.Changes != policy.Direct {
		p.Filesystem.Changes = cmp.Or(policy.Mode(f.mode), policy.Apply)
	}
	p.Env.Pass = append(p.Env.Pass, "GIT_EDITOR", "GIT_PAGER", "PAGER")
	// The agent times its commands itself, and a server that it starts must not be killed after ten minutes.
	return place, liftDefaults(p, "limits.timeout") // guard: an agent keeps the policy's timeout
}

func runForAgent(ctx context.Context, place agent.Place, command sandbox.Command) error {
	text := command.Args[2]
	command.Workspace, command.Stdin, command.Stdout, command.Stderr, command.Signals = place.Workspace, os.Stdin, os.Stdout, os.Stderr, catchSignals()
	r, _ := templates().Run(ctx, place.Policy, command) // the receipt has the error
	// Guess the refused paths from the command's text. An audit would be exact, but can make the command's calls fail.
	if !place.Policy.Audit && r.Usage.WallMS != nil {
		closed, _ := sandbox.ClosedPaths(ctx, place.Policy, command, advice.NamedPaths(text, r.Workdir, r.Workspace)...) // it is only advice
		r.Denied = append(r.Denied, closed...)
	}
	sayAfter(r, advice.ForModel(r, text)...)
	return exitCode(r.ExitCode)
}
