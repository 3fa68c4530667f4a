package cmd

import (
	"errors"

	"github.com/spf13/cobra"

	"box/sandbox"
)

func newPull() *cobra.Command {
	var asJSON bool
	c := &cobra.Command{
		Use:   "pull [REF]",
		Short: "Fetch an image now, or a newer one for the same tag",
		Long: `Fetch an image, by default the policy's. A run fetches one only if the cache lacks
it, so this is how a tag moves on, and how to get ready for work without a network.`,
		Example: "  box pull python:3.12-slim",
		Args:    atMost(1),
		RunE: func(c *cobra.Command, args []string) error {
			flags := projectFlags{}
			if len(args) > 0 {
				flags.file, flags.overrides = "/dev/null", []override{{"box pull", "image", args[0]}}
			}
			p, err := flags.project()
			if err != nil {
				return err
			}
			if p.policy.Image == "" {
				return errors.New("the policy names no image; the form is `box pull REF`")
			}
			image, err := sandbox.Pull(c.Context(), p.policy, new(progressMeter).showPull)
			if err != nil {
				return err
			}
			return printResult(asJSON, image, image.Reference+" is "+image.Digest)
		},
	}
	c.Flags().BoolVar(&asJSON, "json", false, "print the reference and the digest as JSON")
	return c
}
