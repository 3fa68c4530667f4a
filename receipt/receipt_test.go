package receipt

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

func TestBothFormsAreTheSameJSONAndInertOnATerminal(t *testing.T) {
	name := "a\x1b[2J\u009b\x7f\u202e\"}\n"
	r := &Receipt{Command: []string{name}}
	line, _ := r.Line()
	lines, _ := r.Lines()
	for _, text := range [][]byte{line, lines} {
		var back Receipt
		if err := json.Unmarshal(text, &back); err != nil || !reflect.DeepEqual(&back, r) {
			t.Errorf("%s reads back as %+v, %v", text, back, err)
		}
		if bytes.ContainsAny(text, "\x1b\u009b\x7f\u202e") {
			t.Errorf("%q holds a control character", text)
		}
	}
	var keys map[string]any
	_ = json.Unmarshal(line, &keys) // checked above
	if want := len(keys) + 2; bytes.Count(line, []byte("\n")) != 1 || bytes.Count(lines, []byte("\n")) != want {
		t.Errorf("want 1 line and %d lines, got:\n%s%s", want, line, lines)
	}
}

func TestNotice(t *testing.T) {
	r := &Receipt{ID: "abc", Status: Exited, Message: "exited with code 1"}
	if got := r.Notice(); got != "" {
		t.Errorf("an ordinary run has the notice %q", got)
	}
	r.Limit, r.Message = new("pids"), "hit"
	r.Changes = Changes{State: Held, Total: 2, Held: 2}
	r.Denied, r.DeniedTotal = []Denial{{Kind: "syscall", Target: "bpf", Hint: "this"}}, 5
	if got, want := r.Notice(), "hit; denied syscall bpf (allow it with this), 4 more; 2 changes held as run abc"; !strings.HasPrefix(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
