package cmd

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"box/policy"
)

func newPolicy() *cobra.Command {
	c := &cobra.Command{
		Use:   "policy",
		Short: "Check a policy, or show the one in effect",
		Args:  noUnknownCommand,
		RunE:  func(c *cobra.Command, _ []string) error { return c.Help() },
	}
	c.AddCommand(newPolicyCheck(), newPolicyShow())
	return c
}

func newPolicyCheck() *cobra.Command {
	var asJSON bool
	c := &cobra.Command{
		Use:     "check [FILE]",
		Short:   "Check that a policy is valid, and list what it asks for",
		Example: "  box policy check\n  box policy check ci/sandbox.toml",
		Args:    atMost(1),
		RunE: func(_ *cobra.Command, args []string) error {
			p, err := findProject(firstOrEmpty(args))
			if err == nil {
				err = p.policy.Validate()
			}
			if err != nil {
				return err
			}
			needsTrust := p.checkTrust() != nil
			result := map[string]any{"file": p.file, "valid": true, "asks": p.asks(), "needs_trust": needsTrust}
			if p.userFile != "" {
				result["user_file"] = p.userFile
			}
			return printResult(asJSON, result, validLines(p, needsTrust)...)
		},
	}
	c.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	return c
}

func validLines(p *project, needsTrust bool) (lines []string) {
	applies := "the defaults apply"
	if p.userFile != "" {
		lines, applies = []string{p.userFile + " is valid; it is your own policy, and needs no trust"}, "your own applies"
	}
	if p.file == "" {
		return append(lines, "no "+policy.FileName+" here or above; "+applies)
	}
	lines = append(append(lines, p.file+" is valid"), askLines(p)...)
	if needsTrust {
		lines = append(lines, "box will refuse it until you accept it with `box trust`")
	}
	return lines
}

func askLines(p *project) []string {
	var lines []string
	for _, ask := range p.asks() {
		lines = append(lines, "  asks for "+ask.String())
	}
	return lines
}

func newPolicyShow() *cobra.Command {
	var flags policyFlags
	var asJSON bool
	c := &cobra.Command{
		Use:     "show [FILE]",
		Short:   "Print the effective policy, and where each value came from",
		Example: "  box policy show\n  box policy show --memory 1GB",
		Args:    atMost(1),
		RunE: func(_ *cobra.Command, args []string) error {
			p, err := findProject(cmp.Or(firstOrEmpty(args), flags.file))
			if err != nil {
				return err
			}
			if err := p.checkTrust(); err != nil {
				say(err.Error())
			}
			if err := flags.applyTo(p); err != nil {
				return err
			}
			var lines []string
			for _, s := range p.policy.Settings() {
				lines = append(lines, fmt.Sprintf("%-36s # %s", s, s.Origin))
			}
			return printResult(asJSON, p.policy.Settings(), lines...)
		},
	}
	flags.register(c.Flags())
	c.Flags().BoolVar(&asJSON, "json", false, "print the settings as JSON")
	return c
}
