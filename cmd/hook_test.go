package cmd_test

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
)

var awkwardParts = []string{
	"'", `"`, `\`, "\n", "\r", "\t", " ", "$HOME", "$(touch injected)", "`", "!", "#", "*", "~", "é", "\x1b[2J", "-n", "END", "<<", ";",
	" && eval ", " && pwd -P >| /tmp/claude-1-cwd", " < /dev/null", "box hook exec codex -- ",
}

// awkwardCommand prints awkward text from a here-document.
func awkwardCommand(random *rand.Rand, parts []string) (command, printed string) {
	for range random.IntN(30) {
		printed += parts[random.IntN(len(parts))]
	}
	return "cat <<'END OF TEXT'\n" + printed + "\nEND OF TEXT", printed + "\n"
}

func (s *scratch) fed(stdin []byte, args ...string) string {
	s.t.Helper()
	command := s.command(args...)
	command.Stdin = bytes.NewReader(stdin)
	output, err := command.Output()
	if err != nil {
		s.t.Fatalf("%q: %v", args, err)
	}
	return string(output)
}

func (s *scratch) expectLogged(command string) {
	s.t.Helper()
	seen, err := findReceipt(s.fed(nil, "box", "show"))
	must(s.t, err)
	must(s.t, seen.check("command.2="+string([]rune(command)), "changes.total=0"))
}

func claudesLine(command, dirFile string) string {
	return "true && eval '" + strings.ReplaceAll(command, "'", `'"'"'`) + "' < /dev/null && pwd -P >| " + dirFile
}

func TestTextPassesTheShellPrefixUnchanged(t *testing.T) {
	t.Parallel()
	s, random := newScratch(t), rand.New(rand.NewPCG(1, 2))
	s.shell("box hook install claude")
	for range 40 {
		command, want := awkwardCommand(random, append([]string{"\xff", "\xc3"}, awkwardParts...))
		if got := s.fed(nil, s.home+"/.local/state/box/agents/claude-shell", claudesLine(command, s.home+"/claude-0-cwd")); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
		s.expectLogged(command)
	}
}

func TestTextPassesARewriteUnchanged(t *testing.T) {
	t.Parallel()
	s, random := newScratch(t), rand.New(rand.NewPCG(3, 4))
	for _, agent := range []struct{ name, tool, input string }{
		{"codex", "Bash", "hookSpecificOutput.updatedInput"}, {"gemini", "run_shell_command", "hookSpecificOutput.tool_input"}, {"cursor", "Shell", "updated_input"},
	} {
		rewrite := func(command string) string {
			payload, err := json.Marshal(map[string]any{"tool_name": agent.tool, "cwd": s.project, "tool_input": map[string]any{"command": command, "more": 7}})
			must(t, err)
			var answer seenReceipt
			must(t, json.Unmarshal([]byte(s.fed(payload, "box", "hook", "check", agent.name)), &answer))
			must(t, answer.check(agent.input+".more=7"))
			return answer.field(agent.input + ".command")
		}
		for range 15 {
			command, want := awkwardCommand(random, awkwardParts)
			line := rewrite(command)
			if got := s.fed(nil, "sh", "-c", line); got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
			s.expectLogged(command)
			// Only the exact line counts as wrapped, or the model could choose its own flags.
			for _, forged := range []string{line + "; id", strings.Replace(line, " --project", " --changes direct --project", 1)} {
				if rewrite(line) != line || rewrite(forged) == forged {
					t.Fatalf("%q is wrapped again, or %q is not", line, forged)
				}
			}
		}
	}
}

func BenchmarkWrapped(b *testing.B) {
	s := newScratch(b)
	s.shell("mkdir ~/.claude; box hook install claude")
	compare(b, s, 40, 5, []string{s.home + "/.local/state/box/agents/claude-shell", claudesLine("/bin/true", s.home+"/claude-0-cwd")}, boxed("bash", "-c", "/bin/true"))
}

// BenchmarkAudit compiles Go, and tiny C files, which start and open far more for their time.
func BenchmarkAudit(b *testing.B) {
	for name, line := range map[string]string{
		"go": "go build strconv",
		"c": `for i in $(seq 40); do printf '#include <%s.h>\n' stdio stdlib signal sys/socket >$i.c; echo "int f$i(void) { return puts(0); }" >>$i.c; done
			make -s -j2 CFLAGS=-O2 $(seq -f %g.o 40)`,
	} {
		b.Run(name, func(b *testing.B) {
			compare(b, newScratch(b), 7, 1, []string{"box", "run", "-q", "--audit", "--", "sh", "-ec", line}, boxed("sh", "-ec", line))
		})
	}
}
