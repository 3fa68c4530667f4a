package fusion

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
	"php":        {file: "box_main.php", run: "php -f box_main.php"},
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
}
