package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/state/store"
)

// gitPrelude keeps a script's git from running the repository's programs, and from writing what no branch needs.
const gitPrelude = `command -v git >/dev/null || { echo "it needs git, which is not on PATH" >&2; exit 1; }
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.splitIndex=false -c core.sparseCheckout=false \
	-c index.sparse=false -c commit.gpgSign=false -c advice.addIgnoredFile=false "$@"; }
`

// gitJob is a shell script that runs the host's git. That reads what a command
// made, and obeys the workspace's settings, so it gets a jail like any command.
type gitJob struct {
	script string
	args   []string
	// purpose is what the receipt calls it, if it is to be stored.
	purpose   []string
	workspace string
	changes   policy.Mode
	// write is a folder of box's own that it may change, or "".
	write string
	input []byte
}

// runGit returns the script's output even beside an error.
func (h *History) runGit(ctx context.Context, like *store.Request, job gitJob) ([]byte, *receipt.Receipt, error) {
	p := policy.Default()
	p.Isolation, p.Filesystem.Changes = like.Policy.Isolation, job.changes
	p.Limits.Timeout, p.Limits.Output, p.Limits.Disk = policy.None, policy.None, policy.None
	p.Env.Pass = []string{"GIT_AUTHOR_*", "GIT_COMMITTER_*", "EMAIL"}
	wrapper := &Wrapper{Args: append([]string{"sh", "-ec", gitPrelude + job.script, "sh"}, job.args...)}
	if job.write != "" {
		wrapper.Write = []string{job.write}
	}
	var output, said bytes.Buffer
	r := newRun(p, Command{Args: append([]string{"box"}, job.purpose...), Wrapper: wrapper, Dir: job.workspace, Stdin: bytes.NewReader(job.input), Stdout: &output, Stderr: &said})
	r.unrecorded = job.purpose == nil
	err := r.execute(ctx)
	switch words := bytes.TrimSpace(said.Bytes()[max(0, said.Len()-checkOutputShown):]); {
	case err != nil || r.receipt.ExitCode == 0:
	case len(words) > 0:
		err = fmt.Errorf("%s", bytes.ReplaceAll(words, []byte("\n"), []byte("; ")))
	default:
		err = errors.New("git " + pastTense(r.receipt))
	}
	return output.Bytes(), r.receipt, err
}
