package build

import (
	"path"
	"regexp"
	"strings"
	"testing"
)

// Any text becomes steps that can be run, or an error that has its line.
func FuzzDockerfile(f *testing.F) {
	for _, seed := range []string{
		"ARG A=1 B\nENV C=${A:+x} D=\"$B\"\nWORKDIR ../$C\nRUN [\"a\", \"b\"]",
		"RUN <<-ONE cat\n\t$A\n\tONE\nRUN <<TWO\n#! /bin/sh -e\nTWO",
		"COPY --chmod=u+x --chown=1 a* <<'ONE' .\ntext\nONE\nADD [\"a b\", \"/c/\"]",
		"SHELL [\"sh\"]\nCMD\nENTRYPOINT a\nEXPOSE 1/udp\nHEALTHCHECK NONE\nRUN []",
	} {
		f.Add(seed)
	}
	hasLine := regexp.MustCompile(`^name, line [1-9]\d*: `)
	f.Fuzz(func(t *testing.T, text string) {
		// With no other FROM and no --from, nothing is fetched.
		if strings.Contains(strings.ToLower(strings.NewReplacer("\\", "", "\n", "", "\"", "", "'", "").Replace(text)), "from") {
			return
		}
		b := &Builder{images: map[string]*stage{"scratch": {}}}
		var stages []*stage
		var err error
		if b.Dockerfile, err = Parse("name", []byte("FROM scratch\n"+text)); err == nil {
			stages, err = b.evaluate(t.Context())
		}
		if err != nil {
			if !hasLine.MatchString(err.Error()) {
				t.Fatalf("the error has no line: %v", err)
			}
			return
		}
		for _, next := range stages[0].steps {
			if next.run != nil && (len(next.run.Args) == 0 || !path.IsAbs(next.run.Dir)) || next.copy != nil && !path.IsAbs(next.copy.Dest) {
				t.Fatalf("%s became %+v, %+v", next.text, next.run, next.copy)
			}
		}
	})
}
