// Package manual turns the commands' help into man pages. box does not link it.
//
// Cobra's own generator reads help as Markdown, which it is not, and drops the
// names of the flags' values.
package manual

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Pages returns a page for a command and for each visible one below it, by file name.
func Pages(root *cobra.Command, date string) map[string]string {
	pages := map[string]string{}
	var add func(c *cobra.Command)
	add = func(c *cobra.Command) {
		pages[name(c)+".1"] = page(c, date)
		for _, child := range children(c) {
			add(child)
		}
	}
	add(root)
	return pages
}

func name(c *cobra.Command) string { return strings.ReplaceAll(c.CommandPath(), " ", "-") }

func children(c *cobra.Command) (visible []*cobra.Command) {
	for _, child := range c.Commands() {
		if child.IsAvailableCommand() {
			visible = append(visible, child)
		}
	}
	return visible
}

func page(c *cobra.Command, date string) string {
	c.InitDefaultHelpFlag()
	c.InitDefaultVersionFlag()
	synopsis, description := c.UseLine(), c.Long
	if c.HasAvailableSubCommands() {
		synopsis = c.CommandPath() + " COMMAND"
	}
	if description == "" {
		description = c.Short + "."
	}
	var text strings.Builder
	// Without hyphenation, a flag or a path is never split.
	fmt.Fprintf(&text, ".TH %s 1 %s %s\n.nh\n.ad l\n", strings.ToUpper(name(c)), date, c.Root().Name())
	for _, section := range [][2]string{
		{"NAME", escape(name(c) + " - " + c.Short)},
		{"SYNOPSIS", escape(synopsis)},
		{"DESCRIPTION", strings.ReplaceAll(escape(description), "\n\n", "\n.PP\n")},
		{"COMMANDS", commands(c)},
		{"OPTIONS", options(c)},
		{"EXAMPLES", examples(c)},
		{"SEE ALSO", parent(c)},
	} {
		if section[1] != "" {
			fmt.Fprintf(&text, ".SH %s\n%s\n", section[0], strings.TrimSuffix(section[1], "\n"))
		}
	}
	return text.String()
}

func commands(c *cobra.Command) string {
	var text strings.Builder
	for _, child := range children(c) {
		fmt.Fprintf(&text, ".TP\n.BR %s (1)\n%s\n", escape(name(child)), escape(child.Short))
	}
	return text.String()
}

func options(c *cobra.Command) string {
	var text strings.Builder
	describe := func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		spelling := "--" + f.Name
		if f.Shorthand != "" {
			spelling = "-" + f.Shorthand + ", " + spelling
		}
		value, usage := pflag.UnquoteUsage(f)
		if value != "" {
			value = ` \fI` + escape(value) + `\fR`
		}
		switch f.DefValue {
		case "", "false", "0", "0s", "[]":
		default:
			usage += " (default " + f.DefValue + ")"
		}
		fmt.Fprintf(&text, ".TP\n\\fB%s\\fR%s\n%s\n", escape(spelling), value, escape(usage))
	}
	c.LocalFlags().VisitAll(describe)
	c.InheritedFlags().VisitAll(describe)
	return text.String()
}

func examples(c *cobra.Command) string {
	if c.Example == "" {
		return ""
	}
	return ".EX\n" + escape(indent.ReplaceAllString(c.Example, "")) + "\n.EE"
}

func parent(c *cobra.Command) string {
	if !c.HasParent() {
		return ""
	}
	return ".BR " + escape(name(c.Parent())) + " (1)"
}

var (
	indent  = regexp.MustCompile(`(?m)^  `)
	request = regexp.MustCompile(`(?m)^\.`)
	// roff would print these as dashes and curly quotes, which break a command that is pasted into a shell.
	literal = strings.NewReplacer(`\`, `\e`, `-`, `\-`, `'`, `\(aq`, "`", `\(ga`, `~`, `\(ti`, `^`, `\(ha`)
)

func escape(text string) string { return request.ReplaceAllString(literal.Replace(text), `\&.`) }
