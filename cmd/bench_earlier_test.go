package cmd_test

import (
	"strings"
	"testing"
)

// BenchmarkEarlier's peer is an earlier build of box, doing the same in the same folder.
func BenchmarkEarlier(b *testing.B) {
	image, _ := debianLayout(b)
	for _, scene := range []struct {
		name, setUp, line string
		turns, runs       int
	}{
		{"start", "", "run -q -- /bin/true", 100, 3},
		{"toolchains-in-home", "cd; mkdir -p go/pkg/mod .cache/go-build .cache/pip .npm/_cacache .pyenv .local/lib", "run -q -- /bin/true", 100, 3},
		{"allowlist", "", "run -q --allow-net @pypi --allow-net localhost:5432 -- /bin/true", 100, 3},
		{"image", "", "run -q --image " + image + " -- /bin/true", 100, 3},
		{"gvisor", "", "run -q --isolation gvisor -- /bin/true", 30, 2},
		{"named", "", "run -q --in NAME -- /bin/true", 200, 3},
		{"named-write", "", "run -q --in NAME -- touch file", 200, 3},
		{"batch", `yes '{"command": ["/bin/true"]}' | head -300 >jobs`, "batch jobs -j 2", 9, 1},
		// These start a helper process.
		{"batch-write", `yes '{"command": ["touch", "file"]}' | head -300 >jobs`, "batch jobs -j 2", 9, 1},
		{"write", "", "run -q -- touch file", 100, 3},
		{"python", "", "run -q -- python3 -c pass", 100, 3},
		{"look-up", "", "run -q --allow-net a.test -- getent ahostsv4 a.test", 100, 3},
	} {
		b.Run(scene.name, func(b *testing.B) {
			s, now, earlier := newScratch(b), "box", tools+"/earlier"
			s.shell(scene.setUp)
			if strings.Contains(scene.line, "NAME") {
				// A state folder has one dispatcher, which serves only its own binary.
				now, earlier = "env XDG_STATE_HOME="+s.home+"/now "+now, "env XDG_STATE_HOME="+s.home+"/earlier "+earlier
				s.shell(now + " create NAME; " + earlier + " create NAME")
				defer s.shell(now + " rm NAME; " + earlier + " rm NAME")
			}
			compare(b, s, scene.turns, scene.runs, strings.Fields(now+" "+scene.line), strings.Fields(earlier+" "+scene.line))
		})
	}
}
