package cmd

import (
	"errors"

	"github.com/spf13/cobra"

	"box/policy"
	"box/sandbox"
)

func newTrust() *cobra.Command {
	return &cobra.Command{
		Use:   "trust [FILE]",
		Short: "Accept a discovered policy that asks for more than the defaults",
		Long: `A repository cannot grant itself access: box refuses a sandbox.toml that it
discovered and that asks for more than the defaults, or loosens your own policy.
Read the file, then accept it with this command. Any change to the file takes the
trust away again.`,
		Example: "  box policy check\n  box trust",
		Args:    atMost(1),
		RunE: func(_ *cobra.Command, args []string) error {
			find, named := findProject, firstOrEmpty(args)
			if named != "" {
				find = loadOverUsers // as it will be when it is discovered
			}
			p, err := find(named)
			if err != nil {
				return err
			}
			if p.file == "" && (named != "" || p.discovered) {
				return printLines(p.userFile + " is your own policy, and needs no trust")
			}
			if p.file == "" {
				return errors.New("there is no " + policy.FileName + " here or above; name a file, or write one with `box init`")
			}
			if err := trust(p.policy); err != nil {
				return err
			}
			return printLines(append([]string{"trusted " + p.file}, askLines(p)...)...)
		},
	}
}

func trust(p *policy.Policy) error {
	trusted, err := sandbox.TrustStore()
	if err != nil {
		return err
	}
	return trusted.Trust(p)
}
