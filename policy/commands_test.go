package policy

import (
	"strings"
	"testing"
)

func TestCommandPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern         string
		stopped, passed []string
	}{
		{"git push *", []string{"git push", "/usr/bin/git push -f origin", "git -C a/b -c x=y push", "git --no-pager push"},
			[]string{"git", "git pushy", "git stash push", "git commit -m push", "gitk push"}},
		{"rm", []string{"rm", "rm -rf /"}, []string{"rmdir x"}},
		{"git push * --force*", []string{"git push --force", "git push a b --force-with-lease"}, []string{"git push a b"}},
		{"curl https://*.test/[a]?", []string{"curl -s https://a/b.test/[a]?"}, []string{"curl https://b.test/ab"}},
		{"./deploy*", []string{"/a/deploy.sh now"}, []string{"sh deploy.sh"}},
	} {
		for i, line := range append(c.stopped, c.passed...) {
			args := strings.Fields(line)
			if got, _ := (Commands{Deny: []string{c.pattern}}).Judge(args[:1], args[1:]); (got != "") != (i < len(c.stopped)) {
				t.Errorf("%q on %q: got %q", c.pattern, line, got)
			}
		}
	}
	if _, asks := (Commands{Ask: []string{"git"}, Deny: []string{"git push"}}).Judge([]string{"git"}, []string{"push"}); asks {
		t.Error("ask won over deny")
	}
}
