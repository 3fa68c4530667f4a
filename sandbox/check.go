package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"box/policy"
	"box/sandbox/internal/backend"
	"box/sandbox/internal/net/secrets"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/supervisor"
	"box/sandbox/internal/workspace/worker"
)

// tail returns the end of a failed command's output, for its error.
func tail(output *bytes.Buffer) string {
	const shown = 1000
	return string(bytes.TrimSpace(output.Bytes()[max(0, output.Len()-shown):]))
}

// check runs filesystem.check in a jail whose workspace is a copy of the files
// that are about to be applied. The real workspace is there too, read-only and
// as the host has it, so a run cannot have changed the checker.
func (h *History) check(ctx context.Context, request *store.Request, apply worker.Task) error {
	args := slices.Clone(request.Policy.Filesystem.Check)
	if len(args) == 0 { // guard: filesystem.check
		return nil
	}
	files, err := os.MkdirTemp("", "box-check-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(files)
	apply.Op, apply.Dir, apply.Chosen = worker.Export, files, true
	if _, err := h.perform(ctx, apply, nil, nil); err != nil {
		return fmt.Errorf("copy the changes for filesystem.check: %w", err)
	}
	if strings.Contains(args[0], "/") && !filepath.IsAbs(args[0]) {
		args[0] = filepath.Join(request.Workspace, args[0]) // guard: the check is the host's copy
	}
	var output bytes.Buffer
	r := newRun(checkPolicy(request), Command{Args: args, Dir: files, Stdout: &output, Stderr: &output})
	r.unrecorded = true
	// The check gets no secrets. The run needs their values only to keep them out of its variables.
	r.secrets, _ = secrets.Read(request.Policy.Secrets) // guard: a secret in a check
	if err := r.execute(ctx); err == nil && r.receipt.ExitCode == 0 {
		return nil
	}
	return fmt.Errorf("filesystem.check failed (%s), so nothing was written: %s", r.receipt.Message, cmp.Or(tail(&output), "it printed nothing"))
}

// checkPolicy lets a check read what the run could, and write nothing. The
// run's limits were chosen for the run, so it gets the defaults.
func checkPolicy(request *store.Request) *policy.Policy {
	p := policy.Default()
	p.Image, p.Isolation, p.Filesystem.Changes = request.Policy.Image, request.Policy.Isolation, policy.Discard
	p.VM = request.Policy.VM
	p.Sign = request.Policy.Sign // guard: a check sees no key
	p.Limits.Strict = request.Policy.Limits.Strict && supervisor.Backend(p).Traits().Has(backend.PidsByCgroup)
	p.Filesystem.Read = append(slices.Clone(request.Policy.Filesystem.Read), request.Workspace)
	p.Env = policy.Env{Pass: request.Policy.Env.Pass, Set: map[string]string{"BOX_WORKSPACE": request.Workspace}}
	maps.Copy(p.Env.Set, request.Policy.Env.Set)
	return p
}
