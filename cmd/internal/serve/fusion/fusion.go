// Package fusion serves SandboxFusion's /run_code. Each step of a request is a job of one pool.
package fusion

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"box/cmd/internal/batch"
	"box/cmd/internal/serve/web"
	"box/policy"
	"box/receipt"
	"box/sandbox"
)

const (
	mostBodyMB = 16
	// coldGoSeconds is added to a compile step that must also build Go's standard library.
	coldGoSeconds = 120
)

// API runs so many requests at once, and lets so many more wait.
type API struct {
	pool              *sandbox.Pool
	ceiling           *policy.Policy
	admitted, running chan struct{}
	// inUse is read-locked by each request, since the pool must outlast its jobs.
	inUse    sync.RWMutex
	goIsWarm atomic.Bool
}

// Open makes the pool.
func Open(ctx context.Context, ceiling *policy.Policy, jobs, queue int) (*API, error) {
	a := &API{ceiling: ceiling.Clone(), admitted: make(chan struct{}, jobs+queue), running: make(chan struct{}, jobs)}
	a.ceiling.Filesystem.Changes, a.ceiling.Limits.OnOutput = policy.Discard, policy.Truncate
	var err error
	if a.pool, err = sandbox.OpenPool(ctx, a.ceiling, sandbox.PoolOptions{}); err != nil {
		return nil, err
	}
	return a, nil
}

// Close waits for the requests that are running. a may be nil.
func (a *API) Close() {
	if a != nil {
		a.inUse.Lock()
		a.pool.Close()
	}
}

type request struct {
	Code           *string           `json:"code"`
	Language       string            `json:"language"`
	Stdin          string            `json:"stdin"`
	Args           []string          `json:"args"`
	Files          map[string][]byte `json:"files"`
	FetchFiles     []string          `json:"fetch_files"`
	CompileTimeout float64           `json:"compile_timeout"`
	RunTimeout     float64           `json:"run_timeout"`
	MemoryMB       int64             `json:"memory_limit_MB"`
}

// The statuses of an answer, and of its steps. Trainers score sandboxError as no verdict.
const (
	success, failed, sandboxError  = "Success", "Failed", "SandboxError"
	finished, timedOut, stepFailed = "Finished", "TimeLimitExceeded", "Error"
)

type answer struct {
	Status        string            `json:"status"`
	Message       string            `json:"message"`
	CompileResult *step             `json:"compile_result"`
	RunResult     *step             `json:"run_result"`
	Pod           *string           `json:"executor_pod_name"`
	Files         map[string][]byte `json:"files"`
}

type step struct {
	Status     string  `json:"status"`
	Seconds    float64 `json:"execution_time"`
	ReturnCode *int    `json:"return_code"`
	Stdout     string  `json:"stdout"`
	Stderr     string  `json:"stderr"`
}

// Serve answers /run_code, and the ping with which clients see that a server is up.
func (a *API) Serve(w http.ResponseWriter, r *http.Request) error {
	if r.URL.Path != "/run_code" {
		return web.Reply(w, http.StatusOK, "pong")
	}
	if r.Method != http.MethodPost {
		return web.Errorf(http.StatusMethodNotAllowed, "/run_code takes a POST")
	}
	select {
	case a.admitted <- struct{}{}:
		defer func() { <-a.admitted }()
	default:
		w.Header().Set("Retry-After", "1")
		return web.Errorf(http.StatusTooManyRequests, "%d requests are running or waiting; try again, or raise the server's -j or --queue", cap(a.admitted))
	}
	q, err := readRequest(w, r)
	if err != nil {
		return err
	}
	select {
	case a.running <- struct{}{}:
	case <-r.Context().Done():
		return r.Context().Err()
	}
	result := a.run(r.Context(), q)
	<-a.running
	return web.Reply(w, http.StatusOK, result)
}

func readRequest(w http.ResponseWriter, r *http.Request) (*request, error) {
	body, err := web.ReadBody(w, r, mostBodyMB)
	if err != nil {
		return nil, err
	}
	q := &request{CompileTimeout: 10, RunTimeout: 10, MemoryMB: -1}
	err = batch.DecodeExactly(body, q)
	switch _, known := languages[q.Language]; {
	case err != nil:
		return nil, web.Errorf(http.StatusUnprocessableEntity, "the body is no request: %v", err)
	case q.Code == nil:
		return nil, web.Errorf(http.StatusUnprocessableEntity, "the request has no code")
	case !known:
		return nil, web.Errorf(http.StatusUnprocessableEntity, "the language %.40q is not one of %s", q.Language, strings.Join(slices.Sorted(maps.Keys(languages)), ", "))
	case q.CompileTimeout <= 0 || q.RunTimeout <= 0:
		return nil, web.Errorf(http.StatusUnprocessableEntity, "a timeout must be more than zero")
	}
	return q, nil
}

func (a *API) run(ctx context.Context, q *request) *answer {
	result, l := &answer{Status: success, Files: map[string][]byte{}}, languages[q.Language]
	if !a.inUse.TryRLock() {
		return result.conclude(sandboxError, "the server is stopping")
	}
	defer a.inUse.RUnlock()
	job := sandbox.Job{ID: "run_code", Files: map[string]string{}}
	addFiles(job.Files, q.Files)
	code, compile, run := a.adapt(q)
	job.Files[l.file] = code
	isCold := strings.HasSuffix(l.file, ".go") && a.isGoCold(ctx)
	if isCold {
		q.CompileTimeout += coldGoSeconds
		result.note(coldGoCache)
	}
	if l.compile != "" {
		job.Args, job.Fetch, job.Policy = compile, []string{l.product}, a.lowered(result, q.CompileTimeout, -1)
		rec, _ := a.pool.Run(ctx, job) // the receipt has the error
		if result.CompileResult = result.judge(rec); result.Status != success {
			return result
		}
		if rec.FilesSkippedTotal > 0 {
			return result.conclude(sandboxError, "the compiled program is larger than the server's limits.output")
		}
		addFiles(job.Files, rec.Files)
	}
	job.Args, job.Stdin, job.Fetch, job.Policy = run, q.Stdin, nil, a.lowered(result, q.RunTimeout, q.MemoryMB)
	for _, name := range q.FetchFiles {
		job.Fetch = append(job.Fetch, policy.EscapeGlob(name))
	}
	rec, _ := a.pool.Run(ctx, job)
	// Code can compile to no program, as a Go library does. That is its own failure.
	if strings.HasPrefix(l.run, "./") && (rec.ExitCode == receipt.ExitCannotRun || rec.ExitCode == receipt.ExitNotFound) {
		rec.Status = receipt.Exited
	}
	// go test builds and runs in one step, so its time may not be the code's.
	if result.RunResult = result.judge(rec); isCold && l.compile == "" && result.RunResult.Status == timedOut {
		result.Status, result.RunResult.Status = sandboxError, stepFailed
	}
	result.takeFiles(rec, q.FetchFiles)
	return result
}

// addFiles leaves out one that is null, as SandboxFusion does.
func addFiles(to map[string]string, files map[string][]byte) {
	for name, content := range files {
		if content != nil {
			to[name] = string(content)
		}
	}
}

// lowered returns a step's policy, and notes where the request asked for more than the server gives.
func (a *API) lowered(result *answer, seconds float64, memoryMB int64) *policy.Policy {
	const longest, largestMB = 24 * time.Hour, 1 << 30
	p, most := a.ceiling.Clone(), a.ceiling.Limits
	if p.Limits.Timeout = max(time.Duration(min(seconds, longest.Seconds())*float64(time.Second)), time.Millisecond); most.Timeout != policy.None && p.Limits.Timeout > most.Timeout {
		p.Limits.Timeout = most.Timeout
		result.note(fmt.Sprint("the server's timeout is ", most.Timeout))
	}
	if wanted := min(memoryMB, largestMB) << 20; most.Memory != policy.None && wanted > most.Memory {
		result.note(fmt.Sprintf("the server's memory limit is %d MB", most.Memory>>20))
	} else if memoryMB > 0 {
		p.Limits.Memory = wanted
	}
	return p
}

func (a *answer) note(text string) {
	a.Message = strings.TrimPrefix(a.Message+"; "+text, "; ")
}

func (a *answer) conclude(status, why string) *answer {
	a.Status = status
	a.note(why)
	return a
}

// judge describes a step, and fails the answer if that did not end with 0.
func (a *answer) judge(rec *receipt.Receipt) *step {
	s := &step{Status: finished, Seconds: float64(*cmp.Or(rec.Usage.WallMS, new(int64))) / 1000, Stdout: text(rec.Output.Stdout), Stderr: text(rec.Output.Stderr)}
	switch limit := *cmp.Or(rec.Limit, new("")); {
	case rec.Status == receipt.Error || rec.Status == receipt.Refused || rec.Status == receipt.Canceled: // guard: a fault of the sandbox is no verdict
		s.Status = stepFailed
		a.conclude(sandboxError, rec.Message)
		return s
	case rec.Status == receipt.LimitExceeded && (limit == "timeout" || limit == "cpu_time"):
		s.Status, a.Status = timedOut, failed
		return s
	case limit != "":
		a.note(rec.Message)
	}
	// As in Python, a signal's is negative.
	if s.ReturnCode = &rec.ExitCode; rec.Signal != nil {
		s.ReturnCode = new(-int(unix.SignalNum(*rec.Signal)))
	}
	if rec.ExitCode != 0 {
		a.Status = failed
	}
	return s
}

func text(s receipt.Stream) string {
	if s.Text != nil {
		return *s.Text
	}
	return string(s.Base64)
}

// takeFiles names each file as the request did.
func (a *answer) takeFiles(rec *receipt.Receipt, names []string) {
	for _, name := range names {
		if content, found := rec.Files[path.Clean(name)]; found {
			a.Files[name] = content
		}
	}
	if len(rec.FilesSkipped) > 0 {
		a.note(fmt.Sprintf("%s left out, such as %s (%s)", receipt.Count(rec.FilesSkippedTotal, "file"), rec.FilesSkipped[0].Path, rec.FilesSkipped[0].Reason))
	}
}
