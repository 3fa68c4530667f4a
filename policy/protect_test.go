package policy

import "testing"

func TestProtectedPaths(t *testing.T) {
	rules := Filesystem{Protect: []string{"*.pem", "/deploy/"}, Unprotect: []string{"web/.vscode"}}
	for path, want := range map[string]bool{
		"sandbox.toml": true, "a/sandbox.toml": true, ".envrc": true, ".mcp.json": true, ".claude/settings.json": true,
		".git/hooks/pre-commit": true, "a/b/.git/config": true, ".GIT/Config": true, ".git/commondir": true,
		".git/modules/lib/x/hooks/post-merge": true, ".git/worktrees/w/config.worktree": true,
		"a/key.pem": true, "deploy/a/b": true, ".vscode/tasks.json": true,

		".git/index": false, ".git/refs/heads/config": false, ".git/refs/heads/hooks/x": false, "config": false,
		"hooks/x": false, ".gitignore": false, "a/deploy/b": false, "web/.vscode/tasks.json": false,
	} {
		if got := rules.Protects(path); got != want {
			t.Errorf("Protects(%q) = %v", path, got)
		}
	}
}
