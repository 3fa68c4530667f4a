package batch

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"box/policy"
)

func FuzzJobLines(f *testing.F) {
	f.Add(`{"id": 1, "command": ["a"], "files": {"t": ""}, "stdin": "", "env": {"A": true}, "limits": {"timeout": "3s"}}`)
	f.Add("{\"command\": [\"a\"]}\r\n\n\ufeff{\"id\": \"line-1\", \"command\": [\"b\"]}\n{\"id\": null}\n[")
	f.Fuzz(func(t *testing.T, text string) {
		const last = `{"id": "the last job", "command": ["true"]}`
		if strings.Contains(text, "last job") {
			return
		}
		base := policy.Default()
		jobs, ids := newReader(strings.NewReader("\n"+text+"\n"+last), base), map[string]bool{}
		for line := 0; ; {
			e, err := jobs.next()
			if errors.Is(err, io.EOF) {
				break
			}
			if err != nil || e.line <= line || e.ID == "" || len(e.ID) > maxID {
				t.Fatalf("after line %d: %+v, %v", line, e, err)
			}
			if line = e.line; e.err != nil {
				continue
			}
			if ids[e.ID] || len(e.Args) == 0 || e.Policy != nil && e.Policy.Validate() != nil {
				t.Fatalf("this would run: %+v", e)
			}
			ids[e.ID] = true
		}
		if !ids["the last job"] || base.SHA256() != policy.Default().SHA256() {
			t.Fatal("a line spoiled the job after it, or the batch's policy")
		}
	})
}

func FuzzResultFile(f *testing.F) {
	const whole = `{"version":1,"job":"a","status":"exited","exit_code":0}` + "\n"
	for _, text := range []string{"", whole, whole + whole[:20], whole[:len(whole)-1], whole + "\r\n ", "notes\n", `{"ver`} {
		f.Add([]byte(text))
	}
	file := f.TempDir() + "/results"
	f.Fuzz(func(t *testing.T, before []byte) {
		if err := os.WriteFile(file, before, 0o600); err != nil {
			t.Fatal(err)
		}
		results, err := OpenResults(file)
		after, _ := os.ReadFile(file)
		if err != nil {
			if !bytes.Equal(after, before) {
				t.Fatalf("a refused file became %q", after)
			}
			return
		}
		if !bytes.HasPrefix(after, before[:bytes.LastIndexByte(before, '\n')+1]) {
			t.Fatalf("a whole line was lost: %q", after)
		}
		_, err = results.WriteString(strings.Replace(whole, `"a"`, `"added"`, 1))
		if err := errors.Join(err, results.Close()); err != nil {
			t.Fatal(err)
		}
		if results, err = OpenResults(file); err != nil || !results.judged.contains("added") {
			t.Fatalf("the next receipt does not count: %v", err)
		}
		_ = results.Close()
	})
}

func FuzzShard(f *testing.F) {
	for _, text := range []string{"0/1", "8/8", " 2 / 3", "9/8", "1/0", "-1/2", "1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if shard, err := ParseShard(text); err == nil && (shard.Count < 1 || shard.Index < 0 || shard.Index > shard.Count) {
			t.Fatalf("got %+v", shard)
		}
	})
}
