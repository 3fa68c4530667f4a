package cmd

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// offered lists a command, its flags and all below it, hidden ones too: agents' settings call those.
func offered(c *cobra.Command) []string {
	lines := []string{c.CommandPath()}
	note := func(f *pflag.Flag) {
		lines = append(lines, c.CommandPath()+" --"+f.Name)
		if f.Shorthand != "" {
			lines = append(lines, c.CommandPath()+" -"+f.Shorthand)
		}
	}
	c.LocalFlags().VisitAll(note)
	c.InheritedFlags().VisitAll(note)
	for _, below := range c.Commands() {
		lines = append(lines, offered(below)...)
	}
	return lines
}

func TestReleasedCommandsRemain(t *testing.T) {
	now := "\n" + strings.Join(offered(newRoot()), "\n") + "\n"
	for _, format := range []string{"v1", "v2"} {
		released, err := os.ReadFile("../testdata/" + format + "/commands.txt")
		if err != nil || len(released) == 0 {
			t.Fatal("there is no list of commands: ", err)
		}
		for line := range strings.Lines(string(released)) {
			if !strings.Contains(now, "\n"+line) {
				t.Errorf("this was released with %s, and is gone: %s", format, line)
			}
		}
	}
}
