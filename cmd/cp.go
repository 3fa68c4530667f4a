package cmd

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"box/policy"
	"box/receipt"
	"box/sandbox"
)

func newCopy() *cobra.Command {
	var options sandbox.CopyOptions
	var asJSON bool
	c := &cobra.Command{
		Use:   "cp SRC DST",
		Short: "Copy a file or folder into or out of a named box",
		Long: `Copy a file or a folder, with its modes, times and links. Write a side that is in a
box as BOX:PATH, where a relative path starts at its workspace. "-" is a tar on stdin
or stdout.

If DST is a folder, SRC goes into it; if SRC ends in "/.", its entries do. A copy
that fails changes nothing.`,
		Example: `  box cp fix.patch work:/tmp
  box cp tests/. work:tests
  box cp work:/tmp/logs results
  box cp work:dist - | gzip >dist.tar.gz`,
		Args: between(2, 2),
		RunE: func(c *cobra.Command, args []string) error {
			from, to, err := copySides(args[0], args[1])
			if err != nil {
				return err
			} else if to.Tar != nil && (asJSON || isTerminal(os.Stdout)) {
				return errors.New("the tar goes to stdout, so pipe that to a program or a file, and leave --json out")
			}
			// A signal would else end box before it has removed what it staged.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			ctx, stop := signal.NotifyContext(c.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			copied, err := sandbox.Copy(ctx, from, to, options)
			if err != nil {
				return fmt.Errorf("cannot copy %s: %w", args[0], err)
			}
			if copied.LeftOutTotal > 0 {
				say(fmt.Sprintf("left out %s, such as %s; devices, sockets, FIFOs and box's own folders are not copied", receipt.Count(copied.LeftOutTotal, "path"), copied.LeftOut[0]))
			}
			return printResult(asJSON, copied)
		},
	}
	c.Flags().BoolVarP(&options.FollowLink, "follow-link", "L", false, "if SRC is a link, copy what it leads to")
	c.Flags().Func("max-size", "refuse more than this `SIZE` from a box or a tar (default: the box's disk limit)", func(size string) error {
		scratch := policy.Default()
		err := scratch.Set("limits.disk", size, "", "--max-size")
		options.MaxBytes = scratch.Limits.Disk
		return err
	})
	c.Flags().BoolVar(&asJSON, "json", false, "print what was copied as JSON")
	return c
}

func copySides(source, destination string) (from sandbox.Source, to sandbox.Destination, err error) {
	if from.Box, from.Path, err = splitBoxPath(source); err == nil {
		to.Box, to.Path, err = splitBoxPath(destination)
	}
	if source == "-" {
		from.Tar, from.Path = os.Stdin, "."
	}
	if destination == "-" {
		to.Tar = os.Stdout
	}
	return from, to, err
}

// splitBoxPath takes a word for the host's path unless it has a colon before any slash.
func splitBoxPath(word string) (*sandbox.Box, string, error) {
	name, path, found := strings.Cut(word, ":")
	if word == "" {
		return nil, "", errors.New("a path is empty")
	} else if !found || strings.Contains(name, "/") || strings.HasPrefix(name, ".") {
		return nil, word, nil
	}
	box, err := sandbox.OpenBox(name)
	if _, missing := os.Lstat(word); err != nil && missing == nil {
		err = fmt.Errorf("%w; for the host's file, write ./%s", err, word)
	}
	return box, path, err
}
