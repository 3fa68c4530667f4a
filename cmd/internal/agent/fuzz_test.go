package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
	"github.com/tailscale/hujson"

	"box/policy"
)

func fakeHome(f *testing.F) string {
	home := f.TempDir()
	f.Setenv("HOME", home)
	for _, name := range []string{"XDG_STATE_HOME", "XDG_CACHE_HOME"} {
		f.Setenv(name, "")
	}
	for _, a := range agents {
		for _, name := range []string{a.homeVariable, a.projectVariable} {
			if name != "" {
				f.Setenv(name, "")
			}
		}
	}
	return home
}

// literals lists a document's values, in order.
func literals(t *testing.T, a *Agent, text []byte) (found []string) {
	d, err := parseDocument(text, a.allowsComments)
	if err != nil {
		t.Fatalf("%s cannot read %q: %v", a.Name, text, err)
	}
	var walk func(hujson.Value)
	walk = func(value hujson.Value) {
		switch v := value.Value.(type) {
		case hujson.Literal:
			found = append(found, string(v))
		case *hujson.Array:
			for _, element := range v.Elements {
				walk(element)
			}
		case *hujson.Object:
			for _, member := range v.Members {
				walk(member.Value)
			}
		}
	}
	walk(d.root)
	return found
}

func FuzzSettings(f *testing.F) {
	for i, text := range []string{
		"", `{"env": {"A": "1"}, "hooks": {"PreToolUse": [{"hooks": [{"command": "mine"}]}]}}`, "\ufeff{\r\n\t// note\r\n\t\"hooks\": {\"BeforeTool\": [1,],},\r\n}",
		`{"version": 2, "hooks": {}, "hooks": {"preToolUse": []}}`, `{"hooks": 1}`, `{"env": {"CLAUDE_CODE_SHELL_PREFIX": {}}}`,
	} {
		f.Add([]byte(text), uint8(i))
		f.Add([]byte(text), uint8(0))
	}
	folder := fakeHome(f) + "/agent"
	file := folder + "/settings.json"
	f.Fuzz(func(t *testing.T, before []byte, which uint8) {
		a := agents[int(which)%len(agents)]
		// An uninstall removes the folder that it has emptied.
		if err := errors.Join(os.MkdirAll(folder, 0o700), os.WriteFile(file, before, 0o600)); err != nil {
			t.Fatal(err)
		}
		err := a.Install(file, "")
		installed, _ := os.ReadFile(file)
		if err != nil {
			if !bytes.Equal(installed, before) {
				t.Fatalf("a refused file became %q", installed)
			}
			return
		}
		if !slices.ContainsFunc(literals(t, a, installed), func(text string) bool { return strings.Contains(text, " hook check "+a.Name) }) {
			t.Fatalf("the hook is missing: %q", installed)
		}
		if found, err := a.Uninstall(file); err != nil || !found {
			t.Fatalf("uninstall: %v, %v", found, err)
		}
		after, _ := os.ReadFile(file)
		// Cursor's version stays, and goes with a file that holds nothing else.
		own := func(text []byte) []string {
			return slices.DeleteFunc(literals(t, a, text), func(value string) bool { return a.Name == "cursor" && value == "1" })
		}
		if !bytes.Contains(before, []byte("hook check")) && !bytes.Contains(before, []byte("claude-shell")) && !slices.Equal(own(before), own(after)) {
			t.Fatalf("the user's settings became %q", after)
		}
	})
}

func FuzzHookInput(f *testing.F) {
	f.Add(`{"tool_name": "Bash", "cwd": "/p", "tool_input": {"command": "echo 'a' \"$(b)\"\n", "timeout": 1}}`, uint8(1))
	f.Add(`{"tool_name": "Shell", "workspace_roots": ["/it's"], "tool_input": {"command": "x"}}`, uint8(3))
	f.Add(`{"tool_name": "Write", "tool_input": {"file_path": "a/../.envrc"}}`, uint8(0))
	f.Add(`{"tool_name": "apply_patch", "tool_input": {"command": "*** Add File: .git/hooks/x\n"}}`, uint8(1))
	home := fakeHome(f)
	f.Fuzz(func(t *testing.T, input string, which uint8) {
		a := agents[int(which)%len(agents)]
		answer, err := a.Check(strings.NewReader(input), "", func(string) (Place, error) { return Place{Workspace: home, Policy: policy.Default()}, nil })
		p, _ := readPayload(strings.NewReader(input))
		if err != nil || p.Event == "SessionStart" || p.Tool != a.shellTool && (p.Tool == "Bash" || p.Tool == "Shell") {
			return
		}
		if p.Tool != a.shellTool {
			if path := p.text("file_path"); strings.HasSuffix(path, "/.envrc") || strings.HasSuffix(path, "/"+policy.FileName) {
				t.Fatalf("a tool may write %q", path)
			}
			return
		}
		var rewritten struct {
			Output struct {
				Codex  struct{ Command string } `json:"updatedInput"`
				Gemini struct{ Command string } `json:"tool_input"`
			} `json:"hookSpecificOutput"`
			Cursor struct{ Command string } `json:"updated_input"`
		}
		for name := range p.Input {
			if name != "command" && strings.EqualFold(name, "command") {
				return // Go's reader, unlike the agents', would take it for the command
			}
		}
		encoded, _ := json.Marshal(answer)
		_ = json.Unmarshal(encoded, &rewritten)
		line := rewritten.Output.Codex.Command + rewritten.Output.Gemini.Command + rewritten.Cursor.Command
		words, err := shellquote.Split(line)
		if len(words) == 10 && words[6] == "--session" {
			words = slices.Delete(words, 6, 8)
		}
		if err != nil || len(words) != 8 || words[2] != "exec" || words[6] != "--" || words[7] != p.text("command") && line != p.text("command") {
			t.Fatalf("the line %q is the words %q, %v", line, words, err)
		}
	})
}

func FuzzShellLine(f *testing.F) {
	f.Add("ls")
	f.Add("x' && eval 'y' && pwd -P >| /etc/claude-00-cwd")
	fakeHome(f)
	f.Fuzz(func(t *testing.T, text string) {
		if raw := ParseShellLine(text); raw.snapshot != "" || !strings.HasPrefix(text, raw.body) {
			t.Fatalf("got %+v", raw)
		}
		const dirFile = "/tmp/claude-ab12-cwd"
		line := ParseShellLine("true && eval " + quote(text) + " < /dev/null" + writesDir + dirFile)
		if text != "" && line.Text() != text || line.dirFile != dirFile || line.IsUsersOwn() {
			t.Fatalf("the model's text became %q, and the file %q", line.Text(), line.dirFile)
		}
	})
}

const dummySecret = "dummy-t0ken"

// Whatever else a stored login has, the box's copy of it lacks the tokens.
func FuzzStoredLogin(f *testing.F) {
	f.Add(`{"claudeAiOauth": {"expiresAt": 1, "scopes": ["a"]}, "tokens": {"id_token": "e30.eyJlbWFpbCI6ImEifQ.x", "account_id": 1}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var stored object
		if json.Unmarshal([]byte(text), &stored) != nil || stored == nil || strings.Contains(compact(stored), dummySecret) {
			return
		}
		for _, at := range []string{"claudeAiOauth.accessToken", "claudeAiOauth.refreshToken", "tokens.access_token", "tokens.refresh_token"} {
			put(stored, dummySecret, strings.Split(at, ".")...)
		}
		for _, l := range []*login{claudeSubscription(stored), codexStored(stored)} {
			if strings.Contains(l.standIn, dummySecret) {
				t.Errorf("the box gets %s", l.standIn)
			}
		}
	})
}

func FuzzScrub(f *testing.F) {
	f.Add(`{"mcpServers": {"a": {"args": ["--token", "x", "https://me:word@host/?key=y"]}}}`, "env")
	f.Fuzz(func(t *testing.T, text, table string) {
		var config object
		keptWhole := []string{"env_key", "env_http_headers", "permissions"}
		if json.Unmarshal([]byte(text), &config) != nil || config == nil || strings.Contains(compact(config)+table, dummySecret) || slices.Contains(keptWhole, table) {
			return
		}
		put(config, dummySecret, table, "API_TOKEN")
		if newScrubber(nil).scrub("", config); strings.Contains(compact(config), dummySecret) {
			t.Errorf("the box gets %s", compact(config))
		}
	})
}
