package cmd

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"box/cmd/internal/manual"
)

// .ci/dist gets the man pages from this test, because only this package can
// reach the commands, and only its tests stay out of the binary.
var (
	manualDir  = flag.String("manual-dir", "", "write the man pages into this folder")
	manualDate = flag.String("manual-date", "1970-01-01", "the date in the man pages")
)

func TestManualPages(t *testing.T) {
	root := newRoot()
	root.InitDefaultCompletionCmd()
	pages := manual.Pages(root, *manualDate)
	for file, want := range map[string]string{
		"box.1":              `.BR box\-run (1)`,
		"box-run.1":          `\fB\-p, \-\-policy\fR \fIFILE\fR`,
		"box-hook-install.1": `.BR box\-hook (1)`,
		"box-completion.1":   `.BR box\-completion\-fish (1)`,
	} {
		if !strings.Contains(pages[file], want) {
			t.Errorf("%s lacks %s:\n%s", file, want, pages[file])
		}
	}
	if _, found := pages["box-hook-exec.1"]; found {
		t.Error("a hidden command has a page")
	}
	for file, page := range pages {
		if *manualDir != "" {
			if err := os.WriteFile(filepath.Join(*manualDir, file), []byte(page), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestManualTakesHelpLiterally(t *testing.T) {
	page := manual.Pages(&cobra.Command{Use: "x", Long: ".git\n'a\\b' ~/-c"}, "")["x.1"]
	if want := "\n" + `\&.git` + "\n" + `\(aqa\eb\(aq \(ti/\-c` + "\n"; !strings.Contains(page, want) {
		t.Errorf("want %s in:\n%s", want, page)
	}
}
