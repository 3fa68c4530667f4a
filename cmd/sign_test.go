package cmd_test

import (
	"strings"
	"testing"
)

func TestPassphraseIsAskedOnce(t *testing.T) {
	s := onTerminal(t, "sh", "-c", `ssh-keygen -q -t ed25519 -N 'dummy words' -f ~/key && echo "me $(cat ~/key.pub)" >~/signers
for try in wrong stopped right; do box run --sign ~/key --receipt ~/r.json -- echo ran; done
box verify ~/r.json --signers ~/signers`)
	for _, try := range [][2]string{{"other words\r", "the passphrase is wrong"}, {"dum\x03", "none was given"}, {"dummy words\r", `(?s)ran\n.*is signed by me`}} {
		s.expect("passphrase for .*/key: ")
		s.press(try[0])
		s.expect(try[1])
	}
	must(t, s.Wait())
	if s.modes() != s.before {
		t.Error("the terminal was not restored")
	}
	if strings.Contains(s.text(), "words") {
		t.Errorf("the passphrase was shown: %s", s.text())
	}
}
