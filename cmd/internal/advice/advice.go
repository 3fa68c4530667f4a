// Package advice turns a receipt's denials into policy lines for `box learn`, and into messages
// for an agent's model, which cannot pass flags to box.
package advice

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"box/receipt"
)

// grant is one item of a policy's list.
type grant struct{ key, item string }

var flagKeys = map[string]string{"--read": "filesystem.read", "--write": "filesystem.write", "--allow-net": "network.allow"}

// grantFor reports false if no new item would allow a denial.
func grantFor(d receipt.Denial) (grant, bool) {
	if strings.HasPrefix(d.Hint, "syscalls.allow") {
		return grant{"syscalls.allow", d.Target}, true
	}
	flag, item, _ := strings.Cut(d.Hint, " ")
	return grant{flagKeys[flag], item}, flagKeys[flag] != ""
}

func (g grant) isPath() bool { return strings.HasPrefix(g.key, "filesystem.") }

// portable writes a path in home with ~, so that the policy works for other users.
func (g grant) portable() string {
	if rest, inHome := strings.CutPrefix(g.item+"/", filepath.Clean(os.Getenv("HOME"))+"/"); inHome && g.isPath() {
		return filepath.Join("~", rest)
	}
	return g.item
}

// credentialPaths matches too much rather than too little, since a person reviews the result.
const credentialPaths = `(?i)` +
	`/\.(ssh|aws|azure|gnupg|kube|docker|netrc|npmrc|yarnrc|pypirc|pgpass|my\.cnf|env|gitconfig|git-credentials|claude|codex|gemini|cursor|mozilla|pki|terraform)\b|` +
	`/\.config/(gh|gcloud|git|hub|op|rclone|sops|pip|google-chrome|chromium)(/|$)|` +
	`/\.(config|local|local/share|cargo|m2|gradle)$|/\.m2/settings|/gradle\.properties$|/\.(ba|z)sh(rc|env)$|profile$|` +
	`^/(etc/(shadow|environment|ssl/private|docker|kubernetes|npmrc|pip\.conf|gitconfig)|run|var/run)(/|$)|` +
	`credential|secret|token|passw|keyring|history$|/id_[^/]*$|\.(pem|key|p12|pfx|jks|kdbx|keytab|sock)$`

// isSocket is true for a grant that would let the command talk to a server on the host.
func (g grant) isSocket() bool {
	info, err := os.Stat(g.item)
	return g.isPath() && err == nil && info.Mode().Type() == os.ModeSocket
}

// exposesCredentials tests both the path and its target, if it is a link.
func (g grant) exposesCredentials() bool {
	if !g.isPath() {
		return false
	}
	target, _ := filepath.EvalSymlinks(g.item)
	pattern := regexp.MustCompile(credentialPaths)
	holdsHome := strings.HasPrefix(filepath.Clean(os.Getenv("HOME"))+"/", g.item+"/")
	return holdsHome || pattern.MatchString(g.item) || pattern.MatchString(target)
}
