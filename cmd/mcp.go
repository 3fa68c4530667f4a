package cmd

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"box/cmd/internal/mcpserver"
)

func newMCP() *cobra.Command {
	flags := projectFlags{policyFlags: policyFlags{overrides: []override{{"box mcp", "filesystem.changes", "hold"}}}}
	server := &mcpserver.Server{}
	c := &cobra.Command{
		Use:   "mcp [flags]",
		Short: "Serve a sandbox to a model, over MCP on stdio",
		Long: `Serve tools that run commands and code, read and write files, and diff, snapshot,
roll back and fork a named box. The policy is fixed now, and no tool widens it.
A box that has changes is kept when the server ends, for "box diff" and "box apply".`,
		Example: "  claude mcp add box -- box mcp\n  box mcp --allow-net @pypi --allow-apply",
		Args:    atMost(0),
		RunE: func(c *cobra.Command, _ []string) error {
			p, err := flags.projectForPrograms("mcp")
			if err == nil {
				err = refuseSigning(p.policy, "box mcp")
			}
			if err != nil {
				return err
			}
			if server.Workspace, err = filepath.Abs(p.workspace); err != nil {
				return err
			}
			server.Policy = p.policy
			// If the client exits, box must survive the signal long enough to stop and remove its boxes.
			ctx, stop := signal.NotifyContext(c.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			kept, err := server.Serve(ctx)
			for _, name := range kept {
				say(fmt.Sprintf("kept box %s, which has changes; see `box diff %[1]s`", name))
			}
			return err
		},
	}
	c.Flags().BoolVar(&server.AllowApply, "allow-apply", false, "also offer a tool that writes a box's changes to the workspace")
	flags.register(c.Flags())
	c.Flags().Lookup("sign").Hidden = true
	return c
}
