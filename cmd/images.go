package cmd

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"box/receipt"
	"box/sandbox"
)

func newImages() *cobra.Command {
	var asJSON bool
	c := &cobra.Command{
		Use:     "images",
		Short:   "List the images that box build has made",
		Example: "  box images\n  box images --json | jq -r .reference",
		Args:    atMost(0),
		RunE: func(*cobra.Command, []string) error {
			images, err := sandbox.ListImages()
			return errors.Join(err, printList(asJSON || err != nil, images, imageLines(images)))
		},
	}
	c.Flags().BoolVar(&asJSON, "json", false, "print one JSON object an image")
	return c
}

func imageLines(images []sandbox.BuiltImage) []string {
	if len(images) == 0 {
		return []string{"no built images"}
	}
	rows := [][]string{{"NAME", "DIGEST", "LAYERS", "BUILT"}}
	for _, image := range images {
		rows = append(rows, []string{image.Reference, fmt.Sprintf("%.19s", image.Digest), fmt.Sprint(image.Layers), image.BuiltAt.Local().Format(time.DateTime)})
	}
	return table(rows)
}

func newRemoveImage() *cobra.Command {
	return &cobra.Command{
		Use:   "rmi NAME...",
		Short: "Remove built images",
		Long: `Remove built images, which "box gc" never does, and the cached steps that only they
have. A named box that was created from one keeps its files.`,
		Example: "  box rmi task:1",
		Args:    between(1, math.MaxInt),
		RunE: func(c *cobra.Command, names []string) (result error) {
			for _, name := range names {
				if freed, err := sandbox.RemoveImage(c.Context(), name); err != nil {
					say(err.Error())
					result = exitCode(receipt.ExitBoxFailed)
				} else if err := printLines("removed image " + name + ", " + units.BytesSize(float64(freed))); err != nil {
					return err
				}
			}
			return result
		},
	}
}
