// Package advice turns a receipt's denials into words for those who have no
// flags at hand: a policy's author, and a model.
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

// spelled is the item as it suits other people's machines too.
func (g grant) spelled() string {
	if rest, inHome := strings.CutPrefix(g.item+"/", filepath.Clean(os.Getenv("HOME"))+"/"); inHome && g.isPath() {
		return filepath.Join("~", rest)
	}
	return g.item
}

// credentialPaths errs towards too many, since a person reads the result.
const credentialPaths = `(?i)` +
	`/\.(ssh|aws|azure|gnupg|kube|docker|netrc|npmrc|yarnrc|pypirc|pgpass|my\.cnf|env|gitconfig|git-credentials|claude|codex|gemini|cursor|mozilla|pki|terraform)\b|` +
	`/\.config/(gh|gcloud|git|hub|op|rclone|sops|pip|google-chrome|chromium)(/|$)|` +
	`/\.(config|local|local/share|cargo|m2|gradle)$|/\.m2/settings|/gradle\.properties$|/\.(ba|z)sh(rc|env)$|profile$|` +
	`^/(etc/(shadow|environment|ssl/private|docker|kubernetes|npmrc|pip\.conf|gitconfig)|run|var/run)(/|$)|` +
	`credential|secret|token|passw|keyring|history$|/id_[^/]*$|\.(pem|key|p12|pfx|jks|kdbx|keytab|sock)$`

// exposesCredentials judges by the path's name, and by where it leads.
func (g grant) exposesCredentials() bool {
	if !g.isPath() {
		return false
	}
	target, _ := filepath.EvalSymlinks(g.item)
	pattern := regexp.MustCompile(credentialPaths)
	holdsHome := strings.HasPrefix(filepath.Clean(os.Getenv("HOME"))+"/", g.item+"/")
	return holdsHome || pattern.MatchString(g.item) || pattern.MatchString(target)
}
