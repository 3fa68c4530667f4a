package cmd

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"box/receipt"
	"box/sandbox"
)

func newDoctor() *cobra.Command {
	var asJSON, profile bool
	c := &cobra.Command{
		Use:   "doctor",
		Short: "Show what this host can enforce, and how to close each gap",
		Long: `Run a real jail, and report what it enforced. The exit code is 0 if box can run
commands here, even with degraded limits, and 125 if it cannot.`,
		Example: `  box doctor
  box doctor --json | jq .ok`,
		Args: atMost(0),
		RunE: func(c *cobra.Command, _ []string) error {
			if profile {
				return printAppArmorProfile()
			}
			return printChecks(sandbox.Doctor(c.Context()), asJSON)
		},
	}
	c.Flags().BoolVar(&asJSON, "json", false, "print the checks as JSON")
	c.Flags().BoolVar(&profile, "apparmor-profile", false, "print the profile that this binary needs on Ubuntu 24.04 and later")
	return c
}

func printAppArmorProfile() error {
	profile, err := sandbox.AppArmorProfile()
	if err == nil {
		_, err = fmt.Print(profile)
	}
	return err
}

func printChecks(checks []sandbox.Check, asJSON bool) error {
	ok := !slices.ContainsFunc(checks, func(c sandbox.Check) bool { return c.Status == sandbox.Failed })
	if err := printResult(asJSON, map[string]any{"ok": ok, "checks": checks}, checkLines(checks)...); err != nil || ok {
		return err
	}
	return exitCode(receipt.ExitBoxFailed)
}

// checkLines gives a fix once, after the last of the checks that share it.
func checkLines(checks []sandbox.Check) []string {
	var lines []string
	for i, check := range checks {
		lines = append(lines, fmt.Sprintf("%-9s %-8s %s", check.Status, check.Name, check.Detail))
		if check.Fix != "" && (i+1 == len(checks) || checks[i+1].Fix != check.Fix) {
			lines = append(lines, fmt.Sprintf("%18s %s", "fix:", check.Fix))
		}
	}
	return lines
}
