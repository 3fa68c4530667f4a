package supervisor

import (
	"fmt"
	"slices"

	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/workspace/fetch"
	"box/sandbox/internal/workspace/worker"
)

// showFetched mounts, where the worker may go, those of a job's own mounts that its globs reach. It comes before the
// command, which could move them.
func (j *jail) showFetched() error {
	request := j.first.Fetch
	if request == nil {
		return nil
	}
	for i, m := range j.plan.Mounts {
		if m.IsOwn() && slices.ContainsFunc(request.Globs, func(g fetch.Glob) bool { return g.Reaches(m.Path) }) { // guard: only a job's own files are fetched
			place := fmt.Sprintf("%s/%s-fetch%d", workerStage, j.id, i)
			j.shown, request.Mounts = append(j.shown, place), append(request.Mounts, fetch.Mount{Path: m.Path, Place: place})
			if err := j.root.ShowAt(m.Path, place); err != nil {
				return fmt.Errorf("prepare to fetch from %s: %w", m.Path, err)
			}
		}
	}
	return nil
}

// fetch has the worker copy a job's files straight to the caller, so that the supervisor reads none of them.
func (p *process) fetch() error {
	if p.Fetch == nil || p.outcome.Canceled != 0 {
		return nil
	}
	if err := p.openWorkspace(); err != nil {
		return err
	}
	defer p.onCancel(func() { _, _ = callWorker(p.jail, worker.Hurry, p.id) })()
	fetched, err := helper.StartCall(p.worker.Load(), worker.Fetch, worker.FetchRequest{Jail: p.id, Request: *p.Fetch}, p.further[len(p.further)-1])()
	if err := failureOf(fetched.Failure, err); err != nil {
		return fmt.Errorf("fetch the job's files: %w", err)
	}
	p.outcome.Fetched = &fetched.Result
	return nil
}
