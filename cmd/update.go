package cmd

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"box/policy"
	"box/sandbox"
)

func newUpdate() *cobra.Command {
	var flags changeFlags
	var restart, asJSON bool
	c := &cobra.Command{
		Use:   "update NAME [flags]",
		Short: "Change a named box's network rules, grants, ports or limits",
		Long: `Change a named box's policy. A network rule or a port reaches the commands that are
running. A grant, and a limit of the whole box, needs a restart, which ends its
processes and keeps its files. That waits until its running commands have ended.`,
		Example: `  box update work --allow-net @npm --publish 3000
  box update work --read ~/datasets --memory 8GB
  box update work --revoke @npm`,
		Args: between(1, 1),
		RunE: func(c *cobra.Command, args []string) error {
			box, err := sandbox.OpenBox(args[0])
			if err != nil {
				return err
			}
			changes, err := flags.changesTo(box)
			if err != nil {
				return err
			} else if len(changes) == 0 && !restart {
				return errors.New("there is nothing to change; give a flag, such as --allow-net HOST")
			}
			updated, err := box.Update(c.Context(), restart, changes...)
			if err != nil {
				return err
			}
			return printResult(asJSON, updated, updatedLine(box.Name(), updated))
		},
	}
	flags.register(c.Flags())
	c.Flags().BoolVar(&restart, "restart", false, "if it needs a restart, end its running commands now")
	c.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	return c
}

// changeFlags edit the policy of a box.
type changeFlags struct {
	policyFlags
	revoked []string
}

func (f *changeFlags) register(flags *pflag.FlagSet) {
	f.registerKeys(flags, "changes", "image", "isolation", "user", "multi-user", "image-workspace", "no-workspace")
	flags.StringArrayVar(&f.revoked, "revoke", nil, "take back a rule, grant, port or passed variable, spelt as the `ITEM` that gave it; repeatable")
}

func (f *changeFlags) changesTo(box *sandbox.Box) ([]sandbox.Change, error) {
	added, err := f.changes(box.Workspace())
	return append(revocations(box.Policy(), f.revoked), added...), err
}

// changes returns the flags' values in the clean form that a policy gives them.
func (f *policyFlags) changes(workspace string) (changes []sandbox.Change, err error) {
	scratch := &project{policy: policy.Default(), workspace: workspace}
	err = f.applyTo(scratch)
	for _, s := range scratch.policy.Settings() {
		if s.Origin != policy.DefaultOrigin {
			for _, value := range items(s) {
				changes = append(changes, sandbox.Change{Key: s.Key, Value: value})
			}
		}
	}
	return changes, err
}

// items spells a setting's value as the texts that flags would have.
func items(s policy.Setting) (texts []string) {
	switch value := s.Value.(type) {
	case []string:
		return value
	case map[string]string:
		for name, text := range value {
			texts = append(texts, name+"="+text)
		}
		return texts
	}
	return []string{fmt.Sprint(s.Value)}
}

// revocations finds each typed item in a policy, which has "3000" as "3000:3000" and "data" as a whole path.
func revocations(p *policy.Policy, typed []string) (changes []sandbox.Change) {
	here, _ := os.Getwd() // without it, only relative paths fail
	for _, item := range typed {
		change, scratch := sandbox.Change{Value: item, Revoke: true}, policy.Default()
		for _, key := range []string{"network.allow", "network.publish", "filesystem.read"} {
			_ = scratch.Set(key, item, here, "") // it fits only some
		}
		for _, clean := range slices.Concat(scratch.Network.Allow, scratch.Network.Publish, scratch.Filesystem.Read) {
			if slices.Contains(slices.Concat(p.Network.Allow, p.Network.Publish, p.Filesystem.Read, p.Filesystem.Write, p.Filesystem.OptionalRead, p.Filesystem.OptionalWrite), clean) {
				change.Value = clean
				break
			}
		}
		changes = append(changes, change)
	}
	return changes
}

func updatedLine(name string, u *sandbox.Updated) string {
	line, keys := "updated box "+name, strings.Join(u.NeedRestart, ", ")
	switch {
	case len(u.NeedRestart) == 0:
		return line
	case !u.Restarted:
		return fmt.Sprintf("%s; for %s it needs a restart, which keeps its files and comes when its running commands have ended, or now with `box update %s --restart`", line, keys, name)
	case u.ProcessesEnded == 0:
		return fmt.Sprintf("%s; for %s it had to restart, and its files are kept", line, keys)
	}
	return fmt.Sprintf("%s; for %s it had to restart, which ended %d of its processes; its files are kept", line, keys, u.ProcessesEnded)
}
