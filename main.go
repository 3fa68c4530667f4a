// Box runs a command in a jail, under quotas, and prints a receipt.
package main

import (
	"os"

	"box/cmd"
	"box/sandbox"
)

func main() {
	if !sandbox.Init() {
		os.Exit(cmd.Main())
	}
}
