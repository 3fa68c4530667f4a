// Package cmd is box's command line.
package cmd

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"box/cmd/internal/resident"
	"box/receipt"
	"box/sandbox"
)

// exitCode is an error that sets the exit code and prints no message.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// Main runs the command line and returns box's exit code.
func Main() int {
	if resident.Enter(handler{}) {
		return 0
	}
	defer resident.DismissEarlySupervisor() // guard: an early supervisor is dismissed
	return exitCodeOf(execute(os.Args[1:]))
}

func execute(args []string) error {
	root := newBareRoot()
	// Making every command and its flags takes half a millisecond, which these two pay on each of an agent's steps.
	switch firstOrEmpty(args) {
	case "run":
		root.AddCommand(newRun())
	case "hook":
		root.AddCommand(newHook())
	default:
		root = newRoot()
	}
	root.SetArgs(append([]string{}, args...))
	return root.Execute()
}

// exitCodeOf prints any other error than an exitCode.
func exitCodeOf(err error) int {
	var code exitCode
	if err != nil && !errors.As(err, &code) {
		say(err.Error())
		return receipt.ExitBoxFailed
	}
	return int(code)
}

func newBareRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "box",
		Short: "Run a command in a sandbox, and get a receipt",
		Long: `box runs a command with your own tools, but without the network, your secrets or
write access to your files. It stops the command if it runs away, and prints a
JSON receipt that says what happened. It needs no root, daemon or image.`,
		Example: `  box run -- python script.py
  box run --timeout 30s --memory 512MB -- npm test
  box diff && box apply
  box agent claude
  box shell
  box doctor`,
		Version:       sandbox.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		Args:          noUnknownCommand,
		PersistentPreRun: func(c *cobra.Command, _ []string) {
			for _, note := range sandbox.Recover(c.Context()) {
				say(note)
			}
		},
		RunE: func(c *cobra.Command, _ []string) error { return c.Help() },
	}
	root.SetFlagErrorFunc(flagError)
	return root
}

func newRoot() *cobra.Command {
	root := newBareRoot()
	root.AddCommand(newRun(), newShell(), newDoctor(), newInit(), newPolicy(), newTrust(), newSchema())
	root.AddCommand(newLog(), newShow(), newDiff(), newApply(), newUndo(), newDiscard(), newExport(), newReplay(), newVerify(), newGC())
	root.AddCommand(newCreate(), newUpdate(), newList(), newRemove(), newSnapshot(), newRollback(), newFork(), newCopy(), newBatch(), newPull())
	root.AddCommand(newBuild(), newImages(), newRemoveImage())
	root.AddCommand(newAgent(), newHook(), newMCP(), newServe(), newWarm(), newLearn())
	return root
}
