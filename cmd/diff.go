package cmd

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"box/receipt"
	"box/sandbox"
)

func newDiff() *cobra.Command {
	var stat, all bool
	var session sessionFlag
	var options sandbox.ReviewOptions
	c := &cobra.Command{
		Use:   "diff [ID] [PATH...]",
		Short: "Print a run's changes, as a patch that `git apply` takes",
		Long: `Print a run's or a named box's own changes, or only those at or below some paths.
On a terminal, each folder that git ignores is folded to one line.`,
		Example: "  box diff\n  box diff --stat\n  box diff k3v src/\n  box diff work --since first\n  box diff --session\n  box diff k3v > run.patch",
	}
	c.Flags().BoolVar(&stat, "stat", false, "list every changed path, with its lines added and removed")
	c.Flags().StringVar(&options.Since, "since", "", "compare a named box with its snapshot `TAG`")
	c.Flags().BoolVar(&all, "all", false, "on a terminal, also show what is in the folders that git ignores")
	session.register(c, "show the net change of the shell commands of an agent's session ID")
	return withHistory(c, func(h *historyCommand, args []string) (err error) {
		id, paths, explain := h.splitID(args, c.ArgsLenAtDash())
		if session.on {
			id, paths, explain = session.split(h, args, c.ArgsLenAtDash())
			defer func() {
				if err == nil {
					say(withoutFileTools)
				}
			}()
		}
		options.Paths, options.Session = paths, session.on
		onTerminal := term.IsTerminal(int(os.Stdout.Fd()))
		if onTerminal && !all && !h.json {
			if options.Folded, err = h.IgnoredTrees(h.ctx, id, options); err != nil {
				return explain(err)
			}
		}
		if stat || h.json {
			files, err := h.StatWith(h.ctx, id, options)
			if err != nil {
				return explain(err)
			}
			return printResult(h.json, files, append(statLines(files), foldedLines(options.Folded)...)...)
		}
		var to io.Writer = os.Stdout
		if onTerminal {
			to = &patchPrinter{colour: os.Getenv("NO_COLOR") == ""}
		}
		if err := h.DiffWith(h.ctx, id, to, options); err != nil {
			return explain(err)
		}
		return printLines(foldedLines(options.Folded)...)
	})
}

func foldedLines(trees []sandbox.IgnoredTree) (lines []string) {
	for _, t := range trees {
		var counts []string
		for i, count := range []int{t.Added, t.Modified, t.Deleted} {
			if count > 0 {
				counts = append(counts, fmt.Sprint(count, " ", []receipt.Kind{receipt.Added, receipt.Modified, receipt.Deleted}[i]))
			}
		}
		lines = append(lines, fmt.Sprintf("%s/: %s; git ignores it, and --all shows it", t.Path, strings.Join(counts, ", ")))
	}
	return lines
}

func statLines(files []sandbox.FileStat) []string {
	var lines []string
	var added, removed int
	for _, f := range files {
		size := fmt.Sprintf("+%d -%d", f.Added, f.Removed)
		if f.Binary {
			size = "binary"
		} else if f.Added+f.Removed == 0 {
			size = ""
		}
		line := fmt.Sprintf("%-8s %13s  %s", f.Kind, size, f.Path)
		if f.Protected {
			line += "  (protected)"
		}
		lines, added, removed = append(lines, line), added+f.Added, removed+f.Removed
	}
	return append(lines, fmt.Sprintf("%s, +%d -%d", receipt.Count(len(files), "change"), added, removed))
}

// patchPrinter shows a patch on a terminal, in colour. The command wrote the lines, so they
// are escaped: a control character could hide a line from the reviewer.
type patchPrinter struct {
	colour bool
	// inHunk tells a removed line that starts with "--" from a header.
	inHunk, inBinary bool
	partial          []byte
}

func (p *patchPrinter) Write(data []byte) (int, error) {
	p.partial = append(p.partial, data...)
	end := bytes.LastIndexByte(p.partial, '\n') + 1
	var painted strings.Builder
	for line := range strings.Lines(string(p.partial[:end])) {
		painted.WriteString(p.paint(strings.TrimSuffix(line, "\n")))
	}
	p.partial = p.partial[end:]
	_, err := os.Stdout.WriteString(painted.String())
	return len(data), err
}

func (p *patchPrinter) paint(line string) string {
	const bold, red, green, cyan = "1", "31", "32", "36"
	style := ""
	switch {
	case strings.HasPrefix(line, "diff --git "):
		style, p.inHunk, p.inBinary = bold, false, false
	case p.inBinary:
		return ""
	case line == "GIT binary patch":
		line, p.inBinary = "Binary files differ", true
	case strings.HasPrefix(line, "@@"):
		style, p.inHunk = cyan, true
	case !p.inHunk:
		style = bold
	case strings.HasPrefix(line, "+"):
		style = green
	case strings.HasPrefix(line, "-"):
		style = red
	}
	cells := strings.Split(line, "\t")
	for i, cell := range cells {
		cells[i] = printable(cell) // guard: a diff is inert
	}
	if line = strings.Join(cells, "\t"); style == "" || !p.colour {
		return line + "\n"
	}
	return "\x1b[" + style + "m" + line + "\x1b[0m\n"
}
