package cmd_test

import "testing"

// BenchmarkWarmBuild builds a Go program again after an edit. Box has only what its own first build added to the cache.
func BenchmarkWarmBuild(b *testing.B) {
	const program = `package main\nimport ("crypto/tls"; "go/types"; "html/template"; "net/http")\n` +
		`func main() { println(types.Universe, template.New("%s"), http.ListenAndServe("", nil), tls.Client(nil, nil)) }\n`
	job := []string{"sh", "-ec", `printf '` + program + `' $(date +%N) >main.go; go build -o program`}
	inBox := append([]string{"box", "run", "-q", "--changes", "apply", "--"}, job...)
	bare, s := newScratch(b), newScratch(b)
	var boxTimes, peerTimes []float64
	bare.shell("go mod init program")
	s.shell("go mod init program")
	for range 1 + 21 {
		peerTimes, boxTimes = append(peerTimes, bare.time(job)), append(boxTimes, s.time(inBox))
	}
	s.shell("box gc") // this waits for a prune in the background
	report(b, median(boxTimes[1:]), median(peerTimes[1:]))
	b.ReportMetric(boxTimes[0], "cold-ms")
}

// BenchmarkStockedHome compares a start with one that has an empty home.
func BenchmarkStockedHome(b *testing.B) {
	const tools = `cd; mkdir bin; for p in python3 uv node pnpm cargo go java dotnet ruby mise ccache; do ln -s /bin/true bin/$p; done
		mkdir -p go/pkg/mod .cache/go-build .cache/pip .cache/uv .npm/_cacache .npm/_npx .pyenv .local/lib .rustup .cargo/registry .m2/repository \
			.gradle/caches .nuget/packages .local/share/pnpm/store .cache/pnpm .local/share/mise/installs .config/mise .cache/ccache .local/share/gem/ruby
		echo 'tools.node = "22"' >.config/mise/config.toml; seq -f .other%g 60 | xargs touch; cd ../project
		`
	for _, scene := range []struct{ name, setUp string }{
		{"eleven-tools", tools},
		{"and-kept-caches", tools + `PATH=~/bin:$PATH box run -q --changes apply -- touch ~/.cache/go-build/x ~/go/pkg/mod/x`},
	} {
		b.Run(scene.name, func(b *testing.B) {
			empty, s := newScratch(b), newScratch(b)
			s.shell(scene.setUp)
			start := func(home string) []string {
				return append([]string{"env", "HOME=" + home, "PATH=" + home + "/bin:" + searchPath()}, boxed("/bin/true")...)
			}
			compare(b, s, 60, 5, start(s.home), start(empty.home))
		})
	}
}
