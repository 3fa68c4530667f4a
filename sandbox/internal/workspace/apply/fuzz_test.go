package apply

import (
	"bytes"
	"encoding/gob"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"box/sandbox/internal/workspace/changes"
)

// onlyRenamesInside keeps the fuzzer off the tester's files. Box trusts its own
// journal with paths, modes, and which of two copies is the spare.
func (j *journal) onlyRenamesInside() bool {
	return !slices.ContainsFunc(j.Hosts, func(host string) bool { return host != "host" }) &&
		!slices.ContainsFunc(j.Steps, func(s step) bool {
			return !filepath.IsLocal(s.Path) || s.Anchor != "" || s.Before != nil || s.After != nil
		})
}

// Whatever a journal has become, taking a move back does not crash and keeps the user's file.
func FuzzJournal(f *testing.F) {
	for _, steps := range [][]step{{{Op: toStore, Path: "f"}, {Op: toHost, Path: "f"}}, {{Op: makeFolder, Path: "d"}, {Op: removeFolder, Path: "e"}}, {{Op: toHost, Path: "f", Layer: 1}}} {
		var file bytes.Buffer
		if err := gob.NewEncoder(&file).Encode(journal{Hosts: []string{"host"}, Steps: steps}); err != nil {
			f.Fatal(err)
		}
		f.Add(file.Bytes())
		f.Add(file.Bytes()[:file.Len()/2])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var decoded journal
		unreadable := gob.NewDecoder(bytes.NewReader(data)).Decode(&decoded)
		if unreadable == nil && !decoded.onlyRenamesInside() {
			return
		}
		t.Chdir(t.TempDir())
		err := errors.Join(os.Mkdir("host", 0o700), os.MkdirAll("run/new0", 0o700), os.MkdirAll("run/old0", 0o700))
		for name, content := range map[string]string{
			"host/f": "new", "run/old0/f": "the user's", "run/" + journalFile: string(data), "run/" + movingFile: "", "run/" + changes.ManifestFile + next: "",
		} {
			err = errors.Join(err, os.WriteFile(name, []byte(content), 0o600))
		}
		if err != nil {
			t.Fatal(err)
		}
		if _, err := Recover("run"); unreadable != nil && err == nil {
			t.Fatal("an unreadable journal counts as settled")
		}
		if !slices.ContainsFunc([]string{"host/f", "run/old0/f", "run/new0/f"}, func(name string) bool {
			content, _ := os.ReadFile(name)
			return string(content) == "the user's"
		}) {
			t.Fatal("the user's file is lost")
		}
	})
}
