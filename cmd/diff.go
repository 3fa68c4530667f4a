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
	var stat bool
	c := &cobra.Command{
		Use:     "diff [ID]",
		Short:   "Print a run's changes, as a patch that `git apply` takes",
		Example: "  box diff\n  box diff --stat\n  box diff k3v > run.patch",
		Args:    atMost(1),
	}
	c.Flags().BoolVar(&stat, "stat", false, "list every changed path, with its lines added and removed")
	return withHistory(c, func(h *historyCommand, args []string) error {
		if stat || h.json {
			files, err := h.Stat(h.ctx, firstOrEmpty(args))
			if err != nil {
				return err
			}
			return h.result(files, statLines(files)...)
		}
		var to io.Writer = os.Stdout
		if term.IsTerminal(int(os.Stdout.Fd())) {
			to = &patchPainter{colour: os.Getenv("NO_COLOR") == ""}
		}
		return h.Diff(h.ctx, firstOrEmpty(args), to)
	})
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

// patchPainter shows a patch on a terminal. The lines are the command's, so
// they are escaped: a control character could hide one from its reviewer.
type patchPainter struct {
	colour bool
	// inHunk tells a removed line that starts with "--" from a header.
	inHunk, inBinary bool
	partial          []byte
}

func (p *patchPainter) Write(data []byte) (int, error) {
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

func (p *patchPainter) paint(line string) string {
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
		cells[i] = printable(cell)
	}
	if line = strings.Join(cells, "\t"); style == "" || !p.colour {
		return line + "\n"
	}
	return "\x1b[" + style + "m" + line + "\x1b[0m\n"
}
