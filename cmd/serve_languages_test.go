package cmd_test

import (
	"os"
	"strings"
	"testing"
)

// juliaFolder has Julia; see .ci/install.
const juliaFolder = "/var/tmp/box-julia/bin"

// Each program prints "ran", and then ends with the code that replaces CODE.
var programs = map[string]string{
	"python":     "print('ran'); exit(CODE)",
	"pytest":     "def test(capsys):\n  with capsys.disabled(): print('ran')\n  assert CODE == 0",
	"bash":       "echo ran; exit CODE",
	"nodejs":     "console.log('ran'); process.exit(CODE)",
	"typescript": "const said: string = 'ran'; console.log(said); process.exit(CODE)",
	"go_test":    "package p\nimport \"testing\"\nfunc TestRan(t *testing.T) { if CODE != 0 { t.Fatal(`ran`) } }",
	"php":        "echo 'ran'; exit(CODE);",
	"perl":       "print 'ran'; exit CODE;",
	"ruby":       "puts 'ran'; exit CODE",
	"lua":        "print('ran') os.exit(CODE)",
	"R":          "cat('ran'); quit(status = CODE)",
	"julia":      `print("ran"); exit(CODE)`,
	"racket":     "#lang racket/base\n(display \"ran\") (exit CODE)",
	"cpp":        "#include <cstdio>\n#include <openssl/sha.h>\nint main() { unsigned char sum[32]; SHA256(sum, 0, sum); puts(\"ran\"); return CODE; }",
	"go":         "package main\nimport (\"fmt\"; \"os\")\nfunc main() { fmt.Print(`ran`); os.Exit(CODE) }",
	"rust":       `fn main() { println!("ran"); std::process::exit(CODE) }`,
	"java":       "public class Main { public static void main(String[] a) { System.out.print(Given.TEXT + new Object() {}); assert CODE == 0; } }",
	"scala":      `object Solution { def main(a: Array[String]): Unit = { println("ran"); sys.exit(CODE) } }`,
	"verilog":    `module tb; initial begin $display("ran"); if (CODE) $fatal(1); end endmodule`,
}

func TestRunCodeInEachLanguage(t *testing.T) {
	if !isFull() || !inScene(t) {
		return
	}
	s := newScratch(t)
	s.shell(`go vet testing; go build testing/...
		echo 'public class Given { public static String TEXT = "ran"; }' >Given.java; javac Given.java; jar cf given.jar Given.class
		cp -r ` + tools + `/tsx .`)
	jar, err := os.ReadFile(s.project + "/given.jar")
	must(t, err)
	v := s.serveWith([]string{"BOX_API_KEY=" + serverKey, "CLASSPATH=/elsewhere", "PATH=" + searchPath() + ":" + juliaFolder + ":" + s.project + "/tsx/node_modules/.bin"}, "--read", "tsx")
	for language, program := range programs {
		t.Run(language, func(t *testing.T) {
			v.t = t
			request := func(code string) object {
				return object{"language": language, "code": code, "files": object{"lib/given one.jar": jar}, "compile_timeout": 100, "run_timeout": 100}
			}
			passed, broken := "run_result.stdout~ran", []string{"compile_result=null", "run_result.status=Finished"}
			switch language {
			case "go_test":
				passed = "run_result.stdout~^ok"
			case "cpp", "go", "rust", "java", "scala", "verilog":
				broken = []string{"compile_result.status=Finished", "run_result=null"}
			}
			v.runCode(request(strings.ReplaceAll(program, "CODE", "0")), "status=Success", "message=", passed)
			v.runCode(request(strings.ReplaceAll(program, "CODE", "1")), "status=Failed", "run_result.return_code=1", "run_result.stdout~ran")
			v.runCode(request(") wrong"), append(broken, "status=Failed")...)
		})
	}
	v.t = t
}
