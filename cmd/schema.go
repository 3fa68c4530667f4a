package cmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"box/receipt"
)

func newSchema() *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the JSON Schema of the receipt",
		Example: "  box schema > receipt.schema.json",
		Args:    atMost(0),
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Print(receipt.Schema())
			return err
		},
	}
}
