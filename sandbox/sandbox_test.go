package sandbox_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	"box/policy"
	"box/receipt"
	"box/sandbox"
)

func TestMain(m *testing.M) {
	if sandbox.Init() {
		return
	}
	// An example has no t, and must not use the tester's own state folder.
	state, err := os.MkdirTemp("", "box-test-")
	if err := errors.Join(err, os.Setenv("XDG_STATE_HOME", state)); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(state)
	m.Run()
}

func inScratch(t *testing.T, args ...string) sandbox.Command {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_STATE_HOME", "")
	t.Setenv("PATH", "/usr/bin:/bin")
	return sandbox.Command{Args: args, Dir: t.TempDir()}
}

func openFiles() int {
	entries, _ := os.ReadDir("/proc/self/fd")
	return len(entries)
}

func TestConcurrentRunsKeepApartAndLeakNoDescriptor(t *testing.T) {
	command := inScratch(t, "sh", "-c", "cat >>file; cat file")
	run := func(input string) {
		var stdout bytes.Buffer
		c := command
		c.Stdin, c.Stdout = strings.NewReader(input), &stdout
		r, err := sandbox.Run(t.Context(), policy.Default(), c)
		if err != nil || stdout.String() != input || r.Changes.Total != 1 || len(r.Warnings) > 0 {
			t.Errorf("got %q, %v, %+v; want %q", &stdout, err, r, input)
		}
	}
	run("first")
	before := openFiles()
	var runs sync.WaitGroup
	for i := range 20 {
		runs.Go(func() { run(strconv.Itoa(i)) })
	}
	runs.Wait()
	if after := openFiles(); after > before {
		t.Errorf("%d descriptors are open, up from %d", after, before)
	}
}

func TestEndingTheContextCancels(t *testing.T) {
	command := inScratch(t, "sh", "-c", "echo ready; exec sleep 100")
	ctx, cancel := context.WithCancel(t.Context())
	ready, stdout := io.Pipe()
	command.Stdout = stdout
	go func() {
		_, _ = ready.Read(make([]byte, 100))
		cancel()
	}()
	if r, err := sandbox.Run(ctx, policy.Default(), command); err != nil || r.Status != receipt.Canceled || r.ExitCode != 143 {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestAPolicyThatIsNotWholeRunsNothing(t *testing.T) {
	for _, p := range []*policy.Policy{nil, {}} {
		if r, err := sandbox.Run(t.Context(), p, inScratch(t, "true")); err == nil || r.Status != receipt.Error || r.ExitCode != 125 {
			t.Errorf("got %+v, %v", r, err)
		}
	}
}
