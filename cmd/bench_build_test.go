package cmd_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// BenchmarkCachedBuild has 22 steps, all in the cache, and files of 10 KB. Its target is under a second.
func BenchmarkCachedBuild(b *testing.B) {
	for _, files := range []int{100, 20_000} {
		b.Run(fmt.Sprint(files, "-files"), func(b *testing.B) {
			s, dockerfile := newBuildScratch(b), "FROM ../base\nWORKDIR /app\n"
			for i := range 10 {
				dockerfile += fmt.Sprintf("COPY 0/%d first/\nRUN echo %[1]d >>log\n", i)
			}
			dockerfile += "COPY . .\n"
			for i := range files {
				must(b, os.MkdirAll(fmt.Sprint(s.project, "/", i/100), 0o755))
				must(b, os.WriteFile(fmt.Sprint(s.project, "/", i/100, "/", i%100), []byte(strings.Repeat("source\n", 1400)), 0o644))
			}
			s.shell("echo Dockerfile >.dockerignore; sync; sleep 2")
			s.build(dockerfile)
			var times []float64
			for range 11 {
				times = append(times, s.time([]string{"box", "build", "-t", "t"}))
			}
			if hits := s.build(dockerfile).hits(); strings.Contains(hits, "-") {
				b.Fatalf("the hits are %s", hits)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(times), "box-ms")
		})
	}
}
