package cmd

import (
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"box/cmd/internal/agent"
	"box/policy"
)

// hookFlags are shared by the subcommands of `box hook`.
type hookFlags struct {
	user bool
	// mode is "" to leave filesystem.changes to the policy.
	mode string
}

func (f *hookFlags) registerMode(c *cobra.Command) *cobra.Command {
	c.Flags().Func("changes", "`MODE` for the agent's changes: apply, which box undo takes back (the default), or direct", func(mode string) error {
		if f.mode = strings.ToLower(mode); f.mode != string(policy.Apply) && f.mode != string(policy.Direct) {
			return errors.New("an agent's next command must see its changes, so the mode is apply or direct")
		}
		return nil
	})
	return c
}

func newHook() *cobra.Command {
	c := &cobra.Command{
		Use:   "hook",
		Short: "Put a coding agent's shell commands in the box",
		Long: `Have a coding agent run each of its shell commands in a jail. Its changes land in
the project, "box log" lists its commands, and "box undo" takes one back.

AGENT is one of ` + strings.Join(agent.Names(), ", ") + `.`,
		Example: "  box hook install claude\n  box hook install gemini --user\n  box hook uninstall claude",
		Args:    noUnknownCommand,
		RunE:    func(c *cobra.Command, _ []string) error { return c.Help() },
	}
	f := &hookFlags{}
	c.AddCommand(
		f.registerMode(f.onSettings("install", "Add box to an agent's settings", f.install)),
		f.onSettings("uninstall", "Take box out of an agent's settings", uninstall),
		f.registerMode(f.newCheck()), f.registerMode(f.newExec()), f.registerMode(f.newShell()),
	)
	return c
}

func (f *hookFlags) onSettings(verb, short string, edit func(a *agent.Agent, file string) error) *cobra.Command {
	c := &cobra.Command{
		Use: verb + " AGENT", Short: short, Args: between(1, 1), ValidArgs: agent.Names(),
		Example: "  box hook " + verb + " claude",
		RunE: func(_ *cobra.Command, args []string) error {
			a, err := agent.Named(args[0])
			if err != nil {
				return err
			}
			project, err := f.project()
			if err != nil {
				return err
			}
			return edit(a, a.SettingsFile(project))
		},
	}
	c.Flags().BoolVar(&f.user, "user", false, "edit your settings for all projects, not this project's")
	return c
}

// project returns the workspace, or "" with --user. It does not load the policy, so a broken one cannot block an install.
func (f *hookFlags) project() (string, error) {
	here, err := os.Getwd()
	if err != nil || f.user {
		return "", err
	}
	found, err := policy.Discover(here)
	return found.Workspace(here), err
}

func (f *hookFlags) install(a *agent.Agent, file string) error {
	if err := a.Install(file, f.mode); err != nil {
		return err
	}
	return printLines(append([]string{"installed box in " + file}, a.Notes...)...)
}

func uninstall(a *agent.Agent, file string) error {
	removed, err := a.Uninstall(file)
	if err != nil {
		return err
	}
	if !removed {
		return printLines("box is not installed in " + file)
	}
	return printLines("removed box from " + file)
}
