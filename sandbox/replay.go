package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/history"
)

// Replayed compares a run with a second run of the same command and policy.
type Replayed struct {
	// Match is true if all four aspects do.
	Match    bool `json:"match"`
	ExitCode bool `json:"exit_code"`
	Stdout   bool `json:"stdout"`
	Stderr   bool `json:"stderr"`
	Changes  bool `json:"changes"`
	// Differences says what differed, for people.
	Differences []string         `json:"differences"`
	Original    *receipt.Receipt `json:"original"`
	Replay      *receipt.Receipt `json:"replay"`
}

// Replay runs a run again in the workspace as it is now, and discards the
// changes. Input is not stored, so the caller gives it again. Signals is as in Command.
func (h *History) Replay(ctx context.Context, id string, stdin io.Reader, signals <-chan os.Signal) (*Replayed, error) {
	record, err := h.find(ctx, id, history.Query{What: "runs"})
	if err != nil {
		return nil, err
	}
	if record.Box != "" || record.Job != "" {
		return nil, fmt.Errorf("run %s was in a named box or a batch, and the files that it started from are not stored", record.ID)
	}
	if record.Usage.WallMS == nil {
		return nil, fmt.Errorf("run %s never started its command, so there is nothing to replay", record.ID)
	}
	request, err := h.store.Request(record)
	if err != nil {
		return nil, err
	}
	request.Policy.Filesystem.Changes = policy.Discard
	command := Command{Args: request.Args, Dir: request.Dir, Workspace: request.Workspace, Cwd: request.Cwd, Stdin: stdin, Signals: signals}
	if command.Capture = request.Captured && request.Policy.Limits.OnOutput == policy.Truncate; record.Output.Merged {
		// One writer for both streams makes the replay merge them too.
		shared := &struct{ io.Writer }{io.Discard}
		command.Stdout, command.Stderr = shared, shared
	}
	// It is not stored, or it would be the latest run, and the next replay would replay it.
	r, err := runInternal(ctx, &request.Policy, command)
	if err != nil {
		return nil, err
	}
	if was, is := record.GitCommit, r.receipt.GitCommit; was != nil && is != nil && *was != *is {
		h.notify(fmt.Sprintf("the run was made at commit %.12s, and the workspace is now at %.12s", *was, *is))
	}
	if was, is := record.Sandbox.Image, r.receipt.Sandbox.Image; was != nil && is != nil && was.Digest != is.Digest {
		h.notify(fmt.Sprintf("the run had image %.19s, and %s is now %.19s", was.Digest, is.Reference, is.Digest))
	}
	if was, is := record.Sandbox.Module, r.receipt.Sandbox.Module; was != nil && is != nil && was.SHA256 != is.SHA256 {
		h.notify(fmt.Sprintf("the run's module had the hash %.12s, and now has %.12s", was.SHA256, is.SHA256))
	}
	if record.Changes.Applied > 0 || record.Changes.State == receipt.Direct && record.Changes.Total > 0 {
		h.notify("the workspace already has this run's changes, so the replay started from other files")
	}
	if record.Changes.Total > receipt.MaxListed {
		h.notify(fmt.Sprintf("of %d changes, the number and the %d that a receipt lists were compared", record.Changes.Total, receipt.MaxListed))
	}
	return compareRuns(&record.Receipt, r.receipt), nil
}

func compareRuns(was, is *receipt.Receipt) *Replayed {
	r := &Replayed{Original: was, Replay: is, Differences: []string{}}
	same := func(holds bool, format string, args ...any) bool {
		if !holds {
			r.Differences = append(r.Differences, fmt.Sprintf(format, args...))
		}
		return holds
	}
	sameStream := func(name string, a, b receipt.Stream) bool {
		return same(a.SHA256 == b.SHA256, "%s differs: %d bytes with hash %.12s, now %d with %.12s", name, a.Bytes, a.SHA256, b.Bytes, b.SHA256)
	}
	r.ExitCode = same(was.ExitCode == is.ExitCode, "exit code differs: %d, now %d", was.ExitCode, is.ExitCode)
	r.Stdout = sameStream("stdout", was.Output.Stdout, is.Output.Stdout)
	r.Stderr = sameStream("stderr", was.Output.Stderr, is.Output.Stderr)
	paths := differingPaths(was.Changes.Files, is.Changes.Files)
	r.Changes = same(len(paths) == 0, "changes differ: %s", receipt.Some(paths)) &&
		same(was.Changes.Total == is.Changes.Total, "changes differ: %d, now %d", was.Changes.Total, is.Changes.Total)
	r.Match = len(r.Differences) == 0
	return r
}

func differingPaths(was, is []receipt.File) []string {
	var described [2]map[string]string
	paths := map[string]bool{}
	for i, files := range [][]receipt.File{was, is} {
		described[i] = map[string]string{}
		for _, f := range files {
			text, _ := json.Marshal(f) // it has nothing that can fail
			described[i][f.Path], paths[f.Path] = string(text), true
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(paths)), func(path string) bool { return described[0][path] == described[1][path] })
}
