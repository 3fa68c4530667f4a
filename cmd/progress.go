package cmd

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

// progressMeter keeps one line up to date, on a terminal only.
type progressMeter struct {
	shown bool
	last  time.Time
}

func (m *progressMeter) draw(line func() string) {
	if time.Since(m.last) > 100*time.Millisecond {
		if m.last = time.Now(); term.IsTerminal(int(os.Stderr.Fd())) {
			m.shown = true
			fmt.Fprint(os.Stderr, "\rbox: "+line()+"\x1b[K")
		}
	}
}

func (m *progressMeter) show(done, total int) {
	m.draw(func() string { return fmt.Sprintf("moving files, %d%%", 100*done/total) })
}

// showPull clears its line at the end, before the command can print.
func (m *progressMeter) showPull(done, total int64) {
	const width = 30
	if done >= total {
		m.clear()
		return
	}
	m.draw(func() string {
		return fmt.Sprintf("fetching the image [%-*s] %d%%", width, strings.Repeat("#", int(width*done/total)), 100*done/total)
	})
}

func (m *progressMeter) clear() {
	if m.shown {
		m.shown = false
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
