package sandbox

import (
	"context"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/plan"
)

// ClosedPaths takes absolute paths, and returns those that the caller can use and a command could not,
// each with a hint. It runs nothing, so unlike an audit it cannot tell which ones the command tried.
func ClosedPaths(ctx context.Context, p *policy.Policy, command Command, paths ...string) ([]receipt.Denial, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	r := newRun(p, command)
	defer func() { r.heldImage.Release() }()
	if err := inOrder(r.sealSecrets, r.check, r.openStore, func() error { return r.holdImage(ctx) }); err != nil {
		return nil, err
	}
	setup, err := r.makeSetup(command.Args[0])
	if err != nil {
		return nil, err
	}
	pl := &setup.Plan
	isClosed := func(path string, use uint32) bool {
		return pl.Lacks(path) && !pl.HasPlace(path) && unix.Access(path, use) == nil
	}
	var closed []receipt.Denial
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		switch path = filepath.Clean(path); {
		case !filepath.IsAbs(path) || plan.IsKernelPath(path):
		case isClosed(path, unix.R_OK):
			closed = append(closed, receipt.Denial{Kind: "path", Target: path, Hint: pl.Hint("--read", path)})
		case isClosed(filepath.Dir(path), unix.W_OK):
			closed = append(closed, receipt.Denial{Kind: "path", Target: path, Hint: pl.Hint("--write", filepath.Dir(path))})
		}
	}
	return closed, nil
}
