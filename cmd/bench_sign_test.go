package cmd_test

import "testing"

// BenchmarkSignedStart has an unsigned run as its peer. In a repository, git also has a jail.
func BenchmarkSignedStart(b *testing.B) {
	for name, setUp := range map[string]string{
		"folder":     "true",
		"repository": "seq 1000 | xargs touch && git init -q && git add . && git -c user.name=me -c user.email=me@example.com commit -qm first",
	} {
		b.Run(name, func(b *testing.B) {
			s := newScratch(b)
			s.shell("ssh-keygen -q -t ed25519 -N '' -f ~/key && " + setUp)
			receipt := "--receipt=" + s.home + "/receipt.json"
			compare(b, s, 20, 3, []string{"box", "run", "--sign", s.home + "/key", receipt, "--", "/bin/true"}, with(receipt, "/bin/true"))
		})
	}
}
