package plan

import (
	"path/filepath"
	"strings"
	"testing"

	"box/policy"
)

// stockHome makes each row's folder, with its first program, its parts and its credentials.
func stockHome(t *testing.T) Caller {
	var entries []string
	for _, row := range toolchains {
		if row.folder == "" || row.folder == ".tool-versions" {
			continue
		}
		entries = append(entries, "home/bin/"+strings.Fields(row.programs)[0]+"*", "home/"+row.folder+"/unnamed")
		for part := range strings.FieldsSeq(row.read + " " + row.cache) {
			entries = append(entries, filepath.Join("home", row.folder, part, "file"))
		}
		for part := range strings.FieldsSeq(row.secret) {
			entries = append(entries, filepath.Join("home", row.folder, part))
		}
	}
	top := makeTree(t, strings.Join(entries, "\n"))
	return Caller{User: "test", Env: []string{"HOME=" + top + "/home", "PATH=" + top + "/home/bin"}, Dir: top + "/project", Workspace: top + "/project"}
}

func TestEachRowShowsItsPartsAndNoCredentials(t *testing.T) {
	caller := stockHome(t)
	pl, err := New(policy.Default(), caller, "true")
	if err != nil {
		t.Fatal(err)
	}
	granted := policy.Default()
	granted.Filesystem.Read = []string{pl.Home}
	wide, err := New(granted, caller, "true")
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range toolchains {
		if row.folder == "" || row.folder == ".tool-versions" {
			continue
		}
		folder, isWhole := filepath.Join(pl.Home, row.folder), false
		for kind, parts := range map[Kind]string{ReadOnly: row.read, Cache: row.cache} {
			for part := range strings.FieldsSeq(parts) {
				if isWhole = isWhole || part == "."; pl.cover(filepath.Join(folder, part, "file")).Kind != kind {
					t.Errorf("%s of %s is not shown as kind %d", part, row.folder, kind)
				}
			}
		}
		if pl.Shows(folder+"/unnamed") != isWhole {
			t.Errorf("an unnamed file of %s is shown: %v", row.folder, !isWhole)
		}
		for part := range strings.FieldsSeq(row.secret) {
			if path := filepath.Join(folder, part); pl.Shows(path) || wide.Shows(path) {
				t.Errorf("%s of %s is shown", part, row.folder)
			}
		}
	}
}
