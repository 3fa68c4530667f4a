package cmd_test

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

var clientPrograms = map[string]string{
	"claude": "@anthropic-ai/claude-code-linux-x64/claude", "gemini": ".bin/gemini",
	"codex": "@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin/codex", "codex-through-node": ".bin/codex",
}

// withAgent gives a scratch home a client: one of the clientPrograms, or a script.
func withAgent(b *testing.B, name, program string) (s *scratch, env []string) {
	s = newScratch(b)
	must(b, os.Mkdir(s.home+"/bin", 0o755))
	if strings.HasPrefix(program, "#!") {
		must(b, os.WriteFile(s.home+"/bin/"+name, []byte(program), 0o755))
	} else {
		must(b, os.Symlink(tools+"/clients/node_modules/"+program, s.home+"/bin/"+name))
	}
	b.Cleanup(func() { _ = s.command("box", "rm", "timed").Run() })
	return s, []string{"PATH=" + s.home + "/bin:" + searchPath(), "ANTHROPIC_API_KEY=dummy-key", "OPENAI_API_KEY=dummy-key", "GEMINI_API_KEY=dummy-key"}
}

// BenchmarkAgent times each real client to its first output, in a box that has stopped, as it has at each start.
func BenchmarkAgent(b *testing.B) {
	if !inScene(b) {
		return
	}
	for _, client := range slices.Sorted(maps.Keys(clientPrograms)) {
		b.Run(client, func(b *testing.B) {
			name, _, _ := strings.Cut(client, "-")
			s, env := withAgent(b, name, clientPrograms[client])
			s.shell("git init -q; mkdir -p ~/." + name + "/skills ~/." + name + "/agents; seq 200 | xargs touch")
			var times [2][]float64
			for range 15 {
				for i, args := range [][]string{{"box", "agent", name, "--name", "timed", "--", "--help"}, {s.home + "/bin/" + name, "--help"}} {
					command := s.command(args...)
					command.Env = append(command.Env, env...)
					stdout, err := command.StdoutPipe()
					must(b, err)
					began := time.Now()
					must(b, command.Start())
					_, err = stdout.Read(make([]byte, 1))
					times[i] = append(times[i], time.Since(began).Seconds()*1000)
					must(b, err)
					_, _ = io.Copy(io.Discard, stdout)
					must(b, command.Wait())
					s.shell("sync")
				}
			}
			report(b, median(times[0]), median(times[1]))
			b.ReportMetric(median(times[0])-median(times[1]), "added-ms")
		})
	}
}

// BenchmarkSealedStream holds an agent's answer open for over ten minutes, with five silent minutes between its events.
func BenchmarkSealedStream(b *testing.B) {
	if !inScene(b) {
		return
	}
	s, env := withAgent(b, "claude", "#!/bin/sh\n"+`curl -sSN -H "X-Api-Key: $ANTHROPIC_API_KEY" "https://api.anthropic.com/stream?$3"`)
	command := s.command("box", "agent", "claude", "--name", "timed", "--", s.home+"/go")
	command.Env = slices.Concat(command.Env, env, []string{"SSL_CERT_FILE=" + scene + "/authority.pem"})
	stdout, err := command.StdoutPipe()
	must(b, err)
	must(b, command.Start())
	began, asked, slowest := time.Now(), time.Time{}, time.Duration(0)
	events := 0
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if !strings.HasPrefix(lines.Text(), "data:") {
			continue
		}
		if events > 0 {
			slowest = max(slowest, time.Since(asked))
		}
		if events < 2 {
			time.Sleep(310 * time.Second)
		}
		asked = time.Now()
		must(b, os.WriteFile(fmt.Sprint(s.home, "/go", events), nil, 0o644))
		events++
	}
	if must(b, command.Wait()); events != 3 {
		b.Fatalf("%d of 3 events came", events)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(time.Since(began).Minutes(), "open-minutes")
	b.ReportMetric(slowest.Seconds()*1000, "slowest-event-ms")
}
