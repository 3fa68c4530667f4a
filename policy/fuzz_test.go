package policy

import (
	"os"
	"path"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func decodeText(text string) (*Policy, error) {
	p := Default()
	p.file = "/nowhere/" + FileName
	return p, (&decoder{policy: p, file: FileName}).decode([]byte(text))
}

func FuzzPolicyFile(f *testing.F) {
	files, _ := filepath.Glob("../testdata/policies/*.toml")
	for _, file := range append(files, "../sandbox.toml.example") {
		text, err := os.ReadFile(file)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(string(text))
	}
	f.Add("image = 'a:1'\nenv.set = {A = 1}\nfilesystem = {read = 'x', check = 'a | b'}\nnetwork = {allow = 'a.test', publish = 80, http = [{host = 'a.test', paths = '/*'}]}\n" +
		"secrets.T = {from_env = 'T', hosts = 'a.test'}\ncommands.deny = 'git push *'")
	f.Fuzz(func(t *testing.T, text string) {
		p, err := decodeText(text)
		if err != nil && !strings.HasPrefix(err.Error(), FileName) {
			t.Fatalf("the error names no file: %v", err)
		}
		if err != nil || p.checkHosts() != nil {
			return
		}
		if err := p.Validate(); err != nil {
			t.Fatalf("it loads, but is not valid: %v", err)
		}
		var shown strings.Builder
		for _, s := range p.Settings() {
			shown.WriteString(s.String() + "\n")
		}
		if again, err := decodeText(shown.String()); err != nil || again.SHA256() != p.SHA256() {
			t.Fatalf("what it shows reads back differently (%v):\n%s", err, &shown)
		}
		grants := slices.Concat(p.Filesystem.Read, p.Filesystem.Write, p.Filesystem.Unprotect, p.Env.Pass, p.Network.Allow, p.Network.Publish, p.Syscalls.Allow)
		if len(p.Asks()) == 0 && (len(grants)+len(p.Secrets) > 0 || p.Image != "" || p.Limits.Memory == None || p.Limits.Memory > Default().Limits.Memory) {
			t.Fatal("it reaches beyond the defaults, and needs no trust")
		}
	})
}

func FuzzLimit(f *testing.F) {
	for _, text := range []string{"1", "1.5", "90s", "1h30m", "99999h0m1ns", "256 MiB", "4Pi", "1e3", "0x10", "NaN", "inf", "-1", "none", "0.4b"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, k := range keys {
			p, again := Default(), Default()
			limit := k.bind(p)
			if limit.amount == nil {
				continue
			}
			if limit.set(text, "") != nil {
				if p.Limits != again.Limits {
					t.Fatalf("%s: a refused value was stored", k.name)
				}
				continue
			}
			if limit.amount() <= 0 || (limit.get() == "none") != (word(text) == "none") {
				t.Fatalf("%s is %v", k.name, limit.get())
			}
			if err := k.bind(again).set(limit.get(), ""); err != nil || again.Limits != p.Limits {
				t.Fatalf("%s: %v reads back as %v, %v", k.name, limit.get(), k.bind(again).get(), err)
			}
		}
	})
}

func FuzzCommandPattern(f *testing.F) {
	f.Add("git push *", "origin")
	f.Add("/bin/r* -rf [a]? \\", "a/b")
	f.Add("*é*", "\xff")
	f.Fuzz(func(t *testing.T, text, filling string) {
		pattern, err := commandPattern(text, "")
		if err != nil || strings.ContainsRune(filling, 0) {
			return
		}
		words := strings.Fields(pattern)
		program := strings.ReplaceAll(path.Base(words[0]), "*", strings.ReplaceAll(filling, "/", "")+"x")
		args := []string{"-C", filling}
		for _, word := range words[1:] {
			args = append(args, strings.ReplaceAll(word, "*", filling))
			if utf8.ValidString(word + filling) {
				oracle := regexp.MustCompile(`(?s)^` + strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(word, "")), `\*`, ".*") + `$`)
				if got := wordMatches(word, filling); utf8.ValidString(word) && got != oracle.MatchString(filling) {
					t.Fatalf("%q against %q: %v", word, filling, got)
				}
			}
		}
		if got, asks := (Commands{Deny: []string{pattern}, Ask: []string{pattern}}).Judge([]string{"/usr/bin/" + program}, append(args, filling)); (got != pattern || asks) && program != "/" {
			t.Fatalf("%q lets %q %q through", pattern, program, args)
		}
	})
}

func FuzzProtectedGlob(f *testing.F) {
	f.Add("*.pem", "a/b.pem")
	f.Add("/deploy/", "deploy")
	f.Add("./{a,b}/**", "b/c")
	f.Add("secrets//./key", "a")
	f.Add("x", "sub/.GIT/modules/a/hooks")
	f.Fuzz(func(t *testing.T, glob, at string) {
		// Matching takes time that grows with each star and choice.
		if _, err := fileGlob(glob, ""); err != nil || !filepath.IsLocal(at) || path.Clean(at) != at || at == "." || len(glob) > 30 || len(at) > 60 {
			return
		}
		rules := Filesystem{Protect: []string{glob}}
		if rules.Protects(at) && !rules.Protects(at+"/below") {
			t.Errorf("%q protects %q, and not what is in it", glob, at)
		}
		for _, entry := range ProtectedEntries() {
			if !rules.Protects(at + "/" + entry) {
				t.Errorf("%s is not protected in %q", entry, at)
			}
		}
		if plain := path.Clean(strings.Trim(glob, "/")); !strings.ContainsAny(glob, `*?[]{}\`) && plain != "." && !(Filesystem{Hide: []string{glob}}).Hides(plain) {
			t.Errorf("%q does not hide %q", glob, plain)
		}
	})
}

func FuzzImageReference(f *testing.F) {
	for _, text := range []string{"debian:12", "docker://a.test/b@sha256:00", "./image.tar:tag", "rootfs/", "~/x", "a.tgz"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, again := Default(), Default()
		if p.Set("image", text, "/nowhere", "") != nil {
			return
		}
		isRemote := strings.HasPrefix(strings.TrimSpace(text), "docker://")
		if isRemote && filepath.IsAbs(p.Image) {
			t.Fatalf("a registry's image became the path %q", p.Image)
		}
		// These need the prefix or the last slash that was dropped.
		if isRemote || strings.TrimSpace(p.Image) != p.Image {
			return
		}
		if err := again.Set("image", p.Image, "", ""); err != nil || !reflect.DeepEqual(p, again) {
			t.Fatalf("%q reads back as %q, %v", p.Image, again.Image, err)
		}
	})
}
