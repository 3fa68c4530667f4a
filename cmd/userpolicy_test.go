package cmd_test

import (
	"os"
	"testing"
)

func TestEachWayHasTheUsersPolicyAndCannotWriteIt(t *testing.T) {
	const text = "env.set.GREETING = 'hello'\nfilesystem.write = ['..']\n"
	t.Parallel()
	inEachWay(t, func(t *testing.T, w way) {
		s := newScratch(t)
		file := s.home + "/.config/box/sandbox.toml"
		must(t, os.MkdirAll(s.home+"/.config/box", 0o755))
		must(t, os.WriteFile(file, []byte(text), 0o644))
		o := w.run(s, "{ echo audit = true >>"+file+"; } 2>/dev/null; touch ~/.config/other && echo $GREETING")
		if now, _ := os.ReadFile(file); o.stdout != "hello\n" || string(now) != text {
			t.Errorf("it printed %q, and the policy is %q; box said %s", o.stdout, now, o.said)
		}
	})
}
