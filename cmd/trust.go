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
discovered and that asks for more than the defaults. Read the file, then accept it
with this command. Any change to the file takes the trust away again.`,
		Example: "  box policy check\n  box trust",
		Args:    atMost(1),
		RunE: func(_ *cobra.Command, args []string) error {
			p, err := findProject(firstOrEmpty(args))
			if err != nil {
				return err
			}
			if p.file == "" {
				return errors.New("there is no " + policy.FileName + " here or above; name a file, or write one with `box init`")
			}
			if err := trust(p.policy); err != nil {
				return err
			}
			return printLines(append([]string{"trusted " + p.file}, askLines(p.policy)...)...)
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
