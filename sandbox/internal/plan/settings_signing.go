package plan

import (
	"cmp"
	"strings"

	"github.com/kballard/go-shellquote"

	"box/sandbox/internal/workspace/git"
)

// signerScript runs the real program, so a granted key still signs. Some versions of git
// drop what the program says, so the explanation goes to git's own stderr if it can.
const signerScript = `#!/bin/sh
PROGRAM "$@" && exit
status=$?
case " $* " in *" -bsau "* | *" -Y sign "*)
	say() { echo "box: git cannot sign, since your keys stay outside the jail; give git --no-gpg-sign (for a tag, --no-sign), and sign outside"; }
	say 2>/dev/null >>/proc/$PPID/fd/2 || say >&2
esac
exit $status
`

func (c *gitConfig) noteSigning(s git.Setting) {
	if s.Section != "gpg" && s.Key != "gpgsign" && s.Key != "signingkey" {
		return
	}
	if c.signers == nil {
		c.signers = map[string]string{}
	}
	if s.Key == "program" {
		c.signers[cmp.Or(s.Subsection, "openpgp")] = s.Value
	}
	if s.Key == "format" && s.Value == "x509" {
		c.signers["x509"] = cmp.Or(c.signers["x509"], "gpgsm")
	}
}

// signing returns settings that make a failure to sign explain itself.
func (c *gitConfig) signing() (settings string) {
	if c.signers == nil {
		return ""
	}
	for _, usual := range [][2]string{{"openpgp", "gpg"}, {"ssh", "ssh-keygen"}, {"x509", ""}} {
		if program := cmp.Or(c.signers[usual[0]], usual[1]); program != "" {
			s := git.Setting{Section: "gpg", Subsection: usual[0], Key: "program", Value: OwnFiles + "/sign-" + usual[0]}
			c.addFile(s.Value, strings.Replace(signerScript, "PROGRAM", shellquote.Join(program), 1))
			settings += s.Header() + s.Line()
		}
	}
	return settings
}
