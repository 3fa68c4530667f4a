package sandbox

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strings"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/verdict"
)

// gitPrelude keeps a script's git from running hooks and a file monitor, and from writing a split or sparse index.
// Filters do run, so that a file is stored as `git add` would store it. A hook in the settings is turned off by its name.
const gitPrelude = `command -v git >/dev/null || { echo "it needs git, which is not on PATH" >&2; exit 1; }
GIT_CONFIG_COUNT=0
while read -r key; do
	[ -n "$key" ] || continue
	export "GIT_CONFIG_KEY_$GIT_CONFIG_COUNT=${key%.*}.enabled" "GIT_CONFIG_VALUE_$GIT_CONFIG_COUNT=false" GIT_CONFIG_COUNT=$((GIT_CONFIG_COUNT + 1))
done <<END
$(git config --name-only --get-regexp '^hook\..*\.event$' || true)
END
git() { command git -c i18n.commitEncoding=UTF-8 -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.splitIndex=false -c core.sparseCheckout=false \
	-c index.sparse=false -c commit.gpgSign=false -c advice.addIgnoredFile=false "$@"; }
`

// gitJob is a shell script that runs the host's git. Git parses what a command wrote, and obeys
// the workspace's settings, so it runs in a jail like any command.
type gitJob struct {
	script string
	args   []string
	// purpose is the command that the receipt shows. If it is nil, the run is not stored.
	purpose   []string
	workspace string
	changes   policy.Mode
	// write is a folder of box's own that it may change, or "".
	write string
	input []byte
	// isBounded keeps the default limits, for a job that a run waits for. signals is as in Command.
	isBounded bool
	signals   <-chan os.Signal
}

// runGit runs a job behind the wall that a run's policy chose, and hides its key. It returns the script's output even with an error.
func runGit(ctx context.Context, of *policy.Policy, job gitJob) ([]byte, *receipt.Receipt, error) {
	p := policy.Default()
	p.Filesystem.Changes, p.Sign = job.changes, of.Sign // guard: git's filters see no key
	// Git is no module, so for a module's run it gets the jail that the runtime had.
	if of.Isolation != policy.Wasm {
		p.Isolation, p.VM = of.Isolation, of.VM
	}
	if !job.isBounded {
		p.Limits.Timeout, p.Limits.Output, p.Limits.Disk = policy.None, policy.None, policy.None
	}
	p.Env.Pass = []string{"GIT_AUTHOR_*", "GIT_COMMITTER_*", "EMAIL"}
	wrapper := &Wrapper{Args: append([]string{"sh", "-ec", gitPrelude + job.script, "sh"}, job.args...)}
	if job.write != "" {
		wrapper.Write = []string{job.write}
	}
	var output, said bytes.Buffer
	r := newRun(p, Command{Args: append([]string{"box"}, job.purpose...), Wrapper: wrapper, Dir: job.workspace, Stdin: bytes.NewReader(job.input), Stdout: &output, Stderr: &said, Signals: job.signals})
	r.unrecorded, r.isOwn = job.purpose == nil, true
	err := r.execute(ctx)
	switch words := tail(&said); {
	case err != nil || r.receipt.ExitCode == 0:
	case words != "":
		err = errors.New(strings.ReplaceAll(words, "\n", "; "))
	default:
		err = errors.New("git " + verdict.PastTense(r.receipt))
	}
	return output.Bytes(), r.receipt, err
}
