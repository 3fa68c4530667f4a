package cmd_test

import (
	"os"
	"strings"
	"testing"
	"time"
)

func asking(t *testing.T, script string) *session {
	file := t.TempDir() + "/ask.toml"
	must(t, os.WriteFile(file, []byte("network = { ask = true, deny = ['never.test'] }"), 0o644))
	return onTerminal(t, "box", "run", "--policy", file, "--", "bash", "-c", script)
}

func TestAskingTheUser(t *testing.T) {
	if !inScene(t) {
		return
	}
	t.Run("each answer holds for one destination", func(t *testing.T) {
		s := asking(t, "for h in yes.test yes.test no.test no.test never.test; do curl -s http://$h:8080/; done; read line; echo got $line")
		s.expect(`box: let the command connect to yes.test:8080\? \[y/N\] `)
		s.press("y\r")
		s.expect(`(?s)welcome to yes.*welcome to yes.*connect to no.test:8080\? \[y/N\] `)
		s.press("\r")
		s.expect("\n")
		s.press("mine\r")
		s.expect("got mine")
		s.ends(0, "network.*.connections=2", "denied.*.target=no.test:8080,never.test", "warnings.*=the user allowed yes.test:8080 when asked")
		if seen, _ := os.ReadFile(scene + "/log"); strings.Count(s.text(), "[y/N]") != 2 || strings.Contains(string(seen), "no.test") {
			t.Errorf("want two questions, and no look-up of the refused name:\n%s\n%s", s.text(), seen)
		}
	})
	t.Run("the command cannot answer", func(t *testing.T) {
		s := asking(t, `stty -echo; (sleep 1; echo y >/dev/tty; printf '\033[?1$p') & echo ready; curl -s http://self.test:8080/; wait`)
		// What arrives just before the question was typed ahead, or asked for by the command.
		if s.expect(`\x18`); !strings.Contains(s.text(), "[y/N]") {
			s.press("y\r")
		}
		s.expect(`\[y/N\] `)
		time.Sleep(1500 * time.Millisecond)
		if strings.Contains(s.text(), "$p") {
			t.Errorf("the command wrote to the terminal during the question:\n%q", s.text())
		}
		s.press("\x1b[?1;2$y\r") // what a terminal replies to that query
		s.ends(0, "network=[]", "denied.*.target=self.test:8080")
	})
	t.Run("Ctrl-C", func(t *testing.T) {
		s := asking(t, "exec curl -s http://left.test:8080/")
		s.expect(`\[y/N\] `)
		s.press("\x03")
		s.ends(130, "network=[]")
	})
	t.Run("Ctrl-C is ahead of the refusal", func(t *testing.T) {
		s := asking(t, "trap '' INT; curl -s http://left.test:8080/; echo went on")
		s.expect(`\[y/N\] `)
		pressed := time.Now()
		s.press("\x03")
		if s.expect("went on"); time.Since(pressed) < 250*time.Millisecond {
			t.Error("the refusal did not wait for the signal")
		}
		s.ends(0, "network=[]")
	})
	t.Run("no terminal", func(t *testing.T) {
		s := newScratch(t)
		must(t, os.WriteFile(s.project+"/ask.toml", []byte("network.ask = true"), 0o644))
		box := s.command("box", "run", "--policy", "ask.toml", "--", "curl", "-s", "http://nobody.test/")
		box.Stdin = strings.NewReader("y\n")
		output, _ := box.CombinedOutput()
		seen, err := findReceipt(string(output))
		must(t, err)
		must(t, seen.check("exit_code=6", "denied.*.target=nobody.test"))
	})
}

func TestAskingBeforeAProgramStarts(t *testing.T) {
	file := t.TempDir() + "/ask.toml"
	must(t, os.WriteFile(file, []byte("commands.ask = ['touch']"), 0o644))
	s := onTerminal(t, "box", "run", "--policy", file, "--", "bash", "-c", `(sleep 1; mkdir beside) & touch yes; test -d beside && touch $'no\e[2J'`)
	s.expect("box: let the command run `touch yes`\\? \\[y/N\\] ")
	time.Sleep(2 * time.Second)
	s.press("y\r")
	s.expect(`touch "no\\x1b\[2J".*\[y/N\] `)
	s.press("n\r")
	s.ends(126, "changes.files.*.path=beside,yes", "denied.*.kind=command")
}
