package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

func loadText(t *testing.T, text string) (*Policy, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), FileName)
	if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return Load(file)
}

func mustLoad(t *testing.T, text string) *Policy {
	t.Helper()
	p, err := loadText(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestExampleIsCompleteAndEqualsTheDefaults(t *testing.T) {
	p, err := Load("../sandbox.toml.example")
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range p.Settings() {
		if s.Origin == DefaultOrigin {
			t.Errorf("the example lacks %s", s.Key)
		}
	}
	if want := Default().SHA256(); p.SHA256() != want || mustLoad(t, "").SHA256() != want {
		t.Errorf("the example or an empty file differs from the defaults: %v", p.Settings())
	}
}

func TestEveryFieldHasAKey(t *testing.T) {
	fields := 0
	for field := range reflect.TypeFor[Policy]().Fields() {
		if field.IsExported() && field.Type.Kind() == reflect.Struct {
			fields += field.Type.NumField()
		} else if field.IsExported() {
			fields++
		}
	}
	if fields != len(keys) {
		t.Errorf("%d fields but %d keys; a field without a key escapes validation and trust", fields, len(keys))
	}
}

// Each file's first line says what its error must contain.
func TestBadPolicies(t *testing.T) {
	files, _ := filepath.Glob("../testdata/policies/*.toml")
	if len(files) == 0 {
		t.Fatal("no bad policies found")
	}
	for _, file := range files {
		text, _ := os.ReadFile(file)
		first, _, _ := strings.Cut(string(text), "\n")
		want := strings.TrimPrefix(first, "# want: ")
		if _, err := Load(file); err == nil || !strings.HasPrefix(err.Error(), file+":") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", file, err, want)
		}
	}
}

func TestImageIsAPathOnlyBySpelling(t *testing.T) {
	dir := t.TempDir()
	if err := os.Mkdir(dir+"/node", 0o755); err != nil {
		t.Fatal(err)
	}
	for spelled, want := range map[string]string{
		" debian:12\n": "debian:12", "docker://debian": "debian", "node:20": "node:20", "./node": dir + "/node", "node/": dir + "/node",
		"saved.tar.gz": dir + "/saved.tar.gz", "/a b/c:v1": "/a b/c:v1", "node": "is ambiguous", "https://a/b": "is not a reference", "a b": "is not a reference",
	} {
		p := Default()
		if err := p.Set("image", spelled, dir, "test"); err == nil && p.Image != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %q and %v, want %s", spelled, p.Image, err, want)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "# café\n[limits]\nmemory = \"256MB\"\n[env.set]\nA = \"é\"\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for name, text := range map[string]string{"CRLF": crlf, "BOM": "\ufeff" + crlf, "UTF-16": utf16, "no last newline": strings.TrimSpace(clean)} {
		if p := mustLoad(t, text); p.Limits.Memory != 256<<20 || p.Env.Set["A"] != "é" {
			t.Errorf("%s: got %v", name, p.Settings())
		}
	}
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	for _, size := range []string{`"256MB"`, `"256m"`, `"256 MiB"`, `" 256  mb "`, "\"256\u00a0Mb\"", `"256Mi"`, `"0.25G"`, `268435456`, `"268435456"`, `268_435_456`} {
		if got := mustLoad(t, "limits.memory = "+size).Limits.Memory; got != 256<<20 {
			t.Errorf("%s = %d", size, got)
		}
	}
	for _, duration := range []string{`"90s"`, `"1m30s"`, `"1m 30s"`, `"1.5M"`, `90`, `90.0`, `"90"`} {
		if got := mustLoad(t, "limits.timeout = "+duration).Limits.Timeout; got != 90*time.Second {
			t.Errorf("%s = %v", duration, got)
		}
	}
	if got := mustLoad(t, `limits.disk = "None"`).Limits.Disk; got != None {
		t.Errorf("None = %d", got)
	}
}

func TestPathsStartAtThePolicyOrAtHome(t *testing.T) {
	t.Setenv("HOME", "/home/test")
	p := mustLoad(t, `filesystem.read = ["data", "~/sets/", "/a/../b", "~"]`)
	if want := []string{filepath.Dir(p.file) + "/data", "/home/test/sets", "/b", "/home/test"}; !slices.Equal(p.Filesystem.Read, want) {
		t.Errorf("got %q, want %q", p.Filesystem.Read, want)
	}
}

func TestSizeAndNestingAreBounded(t *testing.T) {
	for text, want := range map[string]string{
		strings.Repeat("#", maxFileSize+1):        "at most 1 MB",
		strings.Repeat("a.", 400_000) + "a = 1":   "more than 1000",
		"a = " + strings.Repeat("[", 900_000):     "more than 1000",
		"a = " + strings.Repeat("{a = ", 100_000): "more than 1000",
	} {
		if _, err := loadText(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20s…: got %.200v, want %s", text, err, want)
		}
	}
	many := mustLoad(t, "# a.b.c\nfilesystem.read = ["+strings.Repeat(`"a.[b].c", `, 20_000)+"]")
	if len(many.Filesystem.Read) != 20_000 {
		t.Errorf("got %d paths", len(many.Filesystem.Read))
	}
}

func TestShownPolicyReadsBackTheSame(t *testing.T) {
	random := rapid.Custom(func(t *rapid.T) *Policy {
		p := Default()
		p.Limits.Timeout = time.Duration(rapid.Int64Range(1, 1e9).Draw(t, "timeout")) * time.Millisecond
		p.Limits.Memory = rapid.Int64Range(1, 1<<20).Draw(t, "memory") << rapid.IntRange(0, 30).Draw(t, "shift")
		p.Limits.CPUs = rapid.Float64Range(0.01, 64).Draw(t, "cpus")
		p.Filesystem.Read = rapid.SliceOf(rapid.StringMatching(`/[a-z "'#\\é]+`)).Draw(t, "read")
		p.Env.Set = rapid.MapOf(rapid.StringMatching(`[A-Z._]+`), rapid.StringMatching(`[^\x00]*`)).Draw(t, "set")
		return p
	})
	for seed := range 200 {
		want := random.Example(seed)
		var text strings.Builder
		for _, s := range want.Settings() {
			fmt.Fprintln(&text, s)
		}
		if got := mustLoad(t, text.String()); got.SHA256() != want.SHA256() || fmt.Sprint(got.Env.Set) != fmt.Sprint(want.Env.Set) {
			t.Fatalf("seed %d: this reads back as %v:\n%s", seed, got.Settings(), &text)
		}
	}
}

func TestZeroPolicyIsInvalid(t *testing.T) {
	forgot := Default()
	forgot.Limits.Memory = 0
	if (&Policy{}).Validate() == nil || forgot.Validate() == nil || Default().Validate() != nil {
		t.Error("only a whole policy may be valid")
	}
}
