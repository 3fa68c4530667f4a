package cmd

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"box/sandbox"
)

func newFork() *cobra.Command {
	var flags changeFlags
	var lifetime lifetimeFlags
	c := &cobra.Command{
		Use:   "fork NAME[@TAG] NEW... [flags]",
		Short: "Make new boxes with a box's files and policy",
		Long: `Make new boxes with a box's files, as they are now or in its snapshot TAG. They have
its policy, changed by the flags as "box update" would, but none of its published
ports. They outlive it.`,
		Example: `  box fork work try1 try2 try3
  box fork work@installed try --memory 1GB --revoke @npm --ttl 1h
  box fork work demo --publish 8081:3000`,
		Args: between(2, math.MaxInt),
		RunE: func(c *cobra.Command, args []string) error {
			name, tag, isTagged := strings.Cut(args[0], "@")
			if isTagged && tag == "" {
				return errors.New("the tag after @ is missing")
			}
			box, err := sandbox.OpenBox(name)
			if err != nil {
				return err
			}
			changes, err := flags.changesTo(box)
			if err == nil {
				err = box.ForkWith(c.Context(), sandbox.ForkOptions{Tag: tag, Changes: changes, Idle: lifetime.idle, TTL: lifetime.ttl}, args[1:]...)
			}
			if err != nil {
				return err
			}
			if ports := box.Policy().Network.Publish; len(ports) > 0 && !c.Flags().Changed("publish") {
				_, inner, _ := strings.Cut(ports[0], ":")
				say(fmt.Sprintf("a fork has none of its parent's published ports; give it one with `box update %s --publish PORT:%s`", args[1], inner))
			}
			return printLines(fmt.Sprintf("forked box %s as %s", args[0], strings.Join(args[1:], ", ")))
		},
	}
	flags.register(c.Flags())
	lifetime.register(c.Flags(), "the parent's")
	return c
}
