package cmd_test

import (
	"slices"
	"strings"
	"testing"
)

func with(flag string, args ...string) []string {
	return append([]string{"box", "run", "-q", flag, "--"}, args...)
}

func BenchmarkImageStart(b *testing.B) {
	image, _ := debianLayout(b)
	s, run := newScratch(b), with("--image="+image, "/bin/true")
	s.time(run)
	compare(b, s, 40, 5, run, boxed("/bin/true"))
}

// BenchmarkMultiUserStart has the same image with one user as its peer, and then a plain run.
func BenchmarkMultiUserStart(b *testing.B) {
	image, _ := debianLayout(b)
	s, single := newScratch(b), with("--image="+image, "/bin/true")
	many := slices.Insert(slices.Clone(single), 2, "--multi-user")
	s.time(single)
	s.time(many)
	b.Run("image", func(b *testing.B) { compare(b, s, 40, 5, many, single) })
	b.Run("plain", func(b *testing.B) { compare(b, s, 40, 5, many, boxed("/bin/true")) })
}

func BenchmarkGVisorStart(b *testing.B) {
	compare(b, newScratch(b), 10, 3, with("--isolation=gvisor", "/bin/true"), strings.Fields("runsc --rootless --network=none do /bin/true"))
}

// BenchmarkGVisorWork has the other rung as its peer.
func BenchmarkGVisorWork(b *testing.B) {
	for name, job := range map[string][]string{
		"cpu":     {"python3", "-c", "sum(i * i for i in range(100_000_000))"},
		"files":   {"python3", "-c", "[open(str(i), 'w').write('small') for i in range(5000)]"},
		"compile": {"go", "build", "strconv"},
	} {
		b.Run(name, func(b *testing.B) { compare(b, newScratch(b), 3, 1, with("--isolation=gvisor", job...), boxed(job...)) })
	}
}
