package git

import (
	"bytes"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func FuzzIndex(f *testing.F) {
	for _, setUp := range []string{"git init -q", "git init -q --object-format=sha256", "git init -q; git config index.version 4"} {
		dir := f.TempDir()
		shell(f, dir, setUp+"; mkdir d; touch d/long-name d/longer n; git add d; git add -N n")
		f.Add(readFile(dir+"/.git/index", MaxIndex))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		index := ReadIndex(slices.Clone(data), func(string) []byte { return data })
		if index == nil {
			return
		}
		written := ParseIndex(index.Bytes())
		if written == nil || len(Staged(index, written, func(string) bool { return false })) > 0 {
			t.Fatal("the written index reads differently")
		}
		names := map[string]bool{}
		for _, e := range index.entries {
			if names[e.name] {
				return // only the first stage of a name is masked
			}
			names[e.name] = true
		}
		all := func(string) bool { return true }
		if written.AssumeUnchanged(all); len(Staged(index, written, all)) > 0 {
			t.Fatal("the mask counts as a change")
		}
	})
}

// riskySettings asks git itself what a file sets, and leaves out what is harmless.
func riskySettings(config []byte, harmless []string) (settings []string, ok bool) {
	list := exec.Command("git", "config", "--no-includes", "--file", "-", "--list", "-z")
	list.Dir, list.Env, list.Stdin = "/", []string{"GIT_CONFIG_NOSYSTEM=1"}, bytes.NewReader(config)
	output, err := list.Output()
	for setting := range strings.SplitSeq(string(output), "\x00") {
		key, value, _ := strings.Cut(setting, "\n")
		parts := strings.Split(key, ".")
		name := parts[0] + "." + parts[len(parts)-1]
		if !slices.Contains(harmless, name) && !slices.Contains(harmless, name+"="+value) {
			settings = append(settings, setting)
		}
	}
	return settings, err == nil
}

func FuzzHarmlessConfig(f *testing.F) {
	f.Add("[core]\n\tbare = false\n", "[branch \"a\"]\n\tremote = origin\n", "[alias]\n\tst = status\n")
	f.Add("[core] ; note\n", "[branch \"a\"]\n\tmerge = x\n", "\tpager = less\n")
	f.Add("", "[remote \"o\"]\n\turl = /x\n", "")
	f.Fuzz(func(t *testing.T, start, added, end string) {
		before, after, harmless := []byte(start+end), []byte(start+added+end), checkoutSettings
		if len(before) == 0 {
			before, harmless = nil, slices.Concat(checkoutSettings, freshSettings)
		}
		if added == "" || !HarmlessConfig(before, after, "") {
			return
		}
		// Git refuses to work with a file that it cannot read, so that one runs nothing.
		was, _ := riskySettings(before, harmless)
		if is, ok := riskySettings(after, harmless); ok && !slices.Equal(was, is) {
			t.Fatalf("for git, %q became %q", was, is)
		}
	})
}
