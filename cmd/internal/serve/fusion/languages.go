package fusion

import (
	"cmp"
	"context"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"box/sandbox"
)

// A language says how its code becomes a run. Commands are split at spaces.
type language struct {
	file string
	// compile is "" for a language that has no such step. Otherwise product is a glob of what it makes.
	compile, product string
	run              string
}

// languages has SandboxFusion's names. The files have odd names, so that a request's own do not meet them.
var languages = map[string]language{
	"python":     {file: "box_main.py", run: "python3 box_main.py"},
	"pytest":     {file: "box_test.py", run: "pytest box_test.py"},
	"bash":       {file: "box_main.sh", run: "bash box_main.sh"},
	"nodejs":     {file: "box_main.js", run: "node box_main.js"},
	"typescript": {file: "box_main.ts", run: "tsx box_main.ts"},
	"go_test":    {file: "box_test.go", run: "go test box_test.go"},
	"php":        {file: "box_main.php", run: "php -f box_main.php --"},
	"perl":       {file: "box_main.pl", run: "perl box_main.pl"},
	"ruby":       {file: "box_main.rb", run: "ruby box_main.rb"},
	"lua":        {file: "box_main.lua", run: "lua box_main.lua"},
	"R":          {file: "box_main.R", run: "Rscript box_main.R"},
	"julia":      {file: "box_main.jl", run: "julia box_main.jl"},
	"racket":     {file: "box_main.rkt", run: "racket box_main.rkt"},
	"cpp":        {"box_main.cpp", "g++ -std=c++17 box_main.cpp -o box_main -pthread", "box_main", "./box_main"},
	"go":         {"box_main.go", "go build -o box_main box_main.go", "box_main", "./box_main"},
	"rust":       {"box_main.rs", "rustc box_main.rs -o box_main", "box_main", "./box_main"},
	"java":       {"Main.java", "javac Main.java", "**/*.class", "java -ea Main"},
	"scala":      {"box_main.scala", "scalac box_main.scala", "**/*.class", "scala"},
	"verilog":    {"box_main.sv", "iverilog -Wall -Winfloop -Wno-timescale -g2012 -s tb -o box_main.vvp box_main.sv", "box_main.vvp", "vvp -n box_main.vvp"},
}

// adapt returns a request's code and commands, with what SandboxFusion adds to them for some languages.
func (a *API) adapt(q *request) (code string, compile, run []string) {
	l := languages[q.Language]
	code, compile, run = *q.Code, strings.Fields(l.compile), strings.Fields(l.run)
	switch q.Language {
	case "php":
		// Without the tag, PHP prints the code and succeeds.
		if code = strings.TrimLeftFunc(code, unicode.IsSpace); !strings.HasPrefix(code, "<?php") {
			code = "<?php\n" + code
		}
	case "cpp":
		if strings.Contains(code, "<openssl/") {
			compile = append(compile, "-lssl", "-lcrypto")
		}
	case "scala":
		run = append(run, regexp.MustCompile(`object\s+(\w+)`).FindStringSubmatch(code + "\nobject Main")[1])
		fallthrough
	case "java":
		jars := slices.DeleteFunc(slices.Sorted(maps.Keys(q.Files)), func(name string) bool { return !strings.HasSuffix(name, ".jar") })
		own := cmp.Or(a.ceiling.Env.Set["CLASSPATH"], os.Getenv("CLASSPATH"))
		classPath := strings.Join(slices.Concat([]string{"."}, jars, []string{own}), ":")
		compile, run = slices.Insert(compile, 1, "-cp", classPath), slices.Insert(run, 1, "-cp", classPath)
	}
	return code, compile, append(run, q.Args...)
}

const coldGoCache = "Go's build cache lacks the standard library, so each request compiles that; run `go vet std && go build std` as the server's user, or in its image"

// isGoCold reports whether Go would first build its standard library, which takes longer than the usual timeouts.
func (a *API) isGoCold(ctx context.Context) bool {
	if a.goIsWarm.Load() {
		return false
	}
	rec, _ := a.pool.Run(ctx, sandbox.Job{ID: "go list", Args: []string{"go", "list", "-f", "{{.Stale}}", "fmt", "testing"}})
	stale := text(rec.Output.Stdout)
	a.goIsWarm.Store(stale == "false\nfalse\n")
	return strings.Contains(stale, "true")
}
