package cmd

// All of box's own output goes through this file. A message is one line on stderr that starts with
// "box:", in lower case and with no full stop. It gives the place, the cause and the fix.

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"
)

func say(message string) {
	fmt.Fprintln(os.Stderr, "box: "+printable(message)) // guard: box's words are inert
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// printable escapes control characters, which a terminal would act on. Messages quote file
// names and policies, which may come from the command or from a stranger's repository.
func printable(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			escaped.WriteRune(r)
		} else {
			escaped.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return escaped.String()
}

// printLines writes a command's own result to stdout.
func printLines(lines ...string) error {
	for _, line := range lines {
		if _, err := fmt.Println(printable(line)); err != nil {
			return err
		}
	}
	return nil
}

// table aligns rows in columns.
func table(rows [][]string) []string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		// The cells are escaped first, so that none has a tab or a line break.
		for i := range row {
			row[i] = printable(row[i])
		}
		_, _ = fmt.Fprintln(columns, strings.Join(row, "\t")) // a Builder cannot fail
	}
	_ = columns.Flush()
	return strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
}

func printJSON(value any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// printResult prints a value as JSON, or else the lines.
func printResult(asJSON bool, value any, lines ...string) error {
	if asJSON {
		return printJSON(value)
	}
	return printLines(lines...)
}

// printList prints each value as a line of JSON, or else the lines.
func printList[T any](asJSON bool, values []T, lines []string) error {
	if !asJSON {
		return printLines(lines...)
	}
	for _, value := range values {
		if err := printJSON(value); err != nil {
			return err
		}
	}
	return nil
}

func flagError(c *cobra.Command, err error) error {
	hint := fmt.Sprintf("see `%s --help`", c.CommandPath())
	if unknown := (*pflag.NotExistError)(nil); errors.As(err, &unknown) && unknown.GetSpecifiedShortnames() == "" {
		best := 3 // a name this many edits away is not a typo
		c.Flags().VisitAll(func(f *pflag.Flag) {
			if distance := levenshtein.ComputeDistance(unknown.GetSpecifiedName(), f.Name); distance < best && !f.Hidden {
				best, hint = distance, "did you mean --"+f.Name+"?"
			}
		})
	}
	return fmt.Errorf("%w; %s", err, hint)
}

func noUnknownCommand(c *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	c.SuggestionsMinimumDistance = 2
	hint := fmt.Sprintf("see `%s --help`, or run a program with `box run -- PROGRAM`", c.CommandPath())
	if near := c.SuggestionsFor(args[0]); len(near) > 0 {
		hint = fmt.Sprintf("did you mean `%s %s`?", c.CommandPath(), near[0])
	}
	return fmt.Errorf("unknown command %q; %s", args[0], hint)
}

// atMost refuses more arguments than a command takes.
func atMost(n int) cobra.PositionalArgs {
	return func(c *cobra.Command, args []string) error {
		if len(args) > n {
			return fmt.Errorf("unexpected argument %q; the form is `%s`", args[n], c.UseLine())
		}
		return nil
	}
}

// between refuses fewer or more arguments than a command takes.
func between(least, most int) cobra.PositionalArgs {
	return func(c *cobra.Command, args []string) error {
		if len(args) < least {
			return fmt.Errorf("an argument is missing; the form is `%s`", c.UseLine())
		}
		return atMost(most)(c, args)
	}
}
