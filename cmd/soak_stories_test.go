package cmd_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// A task is a script that writes no file, and what its receipt must say.
type task struct {
	script string
	limits map[string]string
	claims []string
}

func (st *story) plainTask() task {
	line, code := fmt.Sprint(st.name, "-", st.Uint64()), st.IntN(90)
	tasks := []task{
		{script: fmt.Sprintf("echo %s; exit %d", line, code), claims: printed(line+"\n", code)},
		{script: "echo -n " + line + " >&2", claims: append(printed("", 0), fmt.Sprint("output.stderr.bytes=", len(line)))},
		{script: "yes | head -n 100000", claims: printed(strings.Repeat("y\n", 100000), 0)},
		{script: "ls /proc/self/fd", claims: printed("0\n1\n2\n3\n", 0)},
		{script: "kill -TERM $$", claims: []string{"status=signaled", "signal=SIGTERM", "exit_code=143", "limit=null"}},
	}
	chosen := tasks[st.IntN(len(tasks))]
	chosen.claims = append(chosen.claims, "changes.total=0")
	return chosen
}

// limitTask is bounded even if its limit does not hold.
func (st *story) limitTask() task {
	hit := func(limit, value, script string, claims ...string) task {
		return task{script, map[string]string{limit: value}, append(claims, "status=limit_exceeded", "limit="+limit)}
	}
	tasks := []task{
		hit("timeout", "200ms", "setsid sleep 200 & sleep 200", "exit_code=124", "usage.wall_ms>199"),
		hit("cpu_time", "30ms", "i=0; while [ $i -lt 5000000 ]; do i=$((i+1)); done", "exit_code=137", "usage.cpu_ms>29"),
		hit("output", "1000", "yes | head -c 1M", "exit_code=137", "output.stdout.bytes=1000", "output.stdout.truncated=true"),
		hit("disk", "200KB", "head -c 1M /dev/zero >/tmp/f || exit "+writeFailed, "exit_code=137"),
		hit("memory", "12MB", "mkfifo /dev/shm/f; exec timeout 200 dd if=/dev/zero bs=24M count=1 1<>/dev/shm/f", "exit_code=137"),
		hit("pids", "4", "for i in 1 2 3 4 5 6; do sleep 200 & done", "exit_code=2"),
	}
	return tasks[st.IntN(len(tasks))]
}

func (st *story) runTask(t task, flags ...string) error {
	for limit, value := range t.limits {
		flags = append(flags, "--"+strings.ReplaceAll(limit, "_", "-"), value)
	}
	e := st.box(slices.Concat([]string{"run"}, flags, []string{"--", "sh", "-c", t.script})...)
	defer e.release()
	return cmp.Or(e.judge(t.claims...), model{}.areIn(st.project))
}

// release lets gc have the run.
func (e *ending) release() {
	if seen, _ := e.receipt(); seen != nil {
		e.age(seen.field("id"))
	}
}

func (st *story) plainRun() error { return st.runTask(st.plainTask()) }
func (st *story) limitHit() error { return st.runTask(st.limitTask()) }

// collect also lets go of the runs that no story can release, such as a served sandbox's, which would fill the disk in time.
func (st *story) collect() error {
	runs, _ := os.ReadDir(st.state + "/runs")
	for _, run := range runs {
		if info, err := run.Info(); err == nil && time.Since(info.ModTime()) > hangTime {
			st.age(run.Name())
		}
	}
	_, err := st.try("gc", "--older-than", "1h")
	return err
}

// settled has box settle what was interrupted, and returns a run's receipt, or nil if there is no such run.
func (st *story) settled(id ...string) (seenReceipt, error) {
	calm := st.calm
	defer func() { st.calm = calm }()
	for st.calm = true; ; st.filler.awaitEnd() {
		e := st.box(append([]string{"show"}, id...)...)
		switch {
		case e.wasFull:
		case strings.Contains(e.stderr, "cannot settle"):
			return nil, errors.New("a move stays unsettled")
		case len(id) == 0 && strings.Contains(e.stderr, "has no runs"):
			return nil, nil
		case e.code != 0:
			return nil, errors.New("box show failed")
		default:
			return findReceipt(e.stdout)
		}
	}
}

func (st *story) heldChanges() error { return st.holdAndReview(st.newFiles()) }

func (st *story) holdAndReview(before model) error {
	script, after := st.edit(before)
	e := st.box("run", "--", "sh", "-c", script)
	defer e.release()
	if err := errors.Join(e.judge(slices.Concat(printed("", 0), before.changesTo(after), []string{"changes.state=held"})...), before.areIn(st.project)); err != nil || e.code != 0 {
		return err
	}
	seen, _ := e.receipt()
	return st.review(seen.field("id"), "held", before, after)
}

// review moves a run back and forth. The workspace must always be wholly as its receipt says.
func (st *story) review(id, state string, before, after model) error {
	for range 1 + st.IntN(3) {
		verb, goal := "apply", "applied"
		if state == "applied" {
			verb, goal = "undo", "held"
		} else if st.IntN(5) == 0 {
			return cmp.Or(st.insist("were discarded", "discard", id), before.areIn(st.project))
		}
		moved, err := st.try(verb, id)
		if state = goal; err == nil && !moved {
			var seen seenReceipt
			seen, err = st.settled(id)
			state = seen.field("changes.state")
		}
		want, known := map[string]model{"held": before, "applied": after}[state]
		if err == nil && !known {
			err = fmt.Errorf("the run is %s", state)
		}
		if err = cmp.Or(err, want.areIn(st.project)); err != nil {
			return err
		}
		st.count("workspaces checked after an apply or undo")
	}
	return nil
}

func (st *story) changesAtOnce() error {
	before := st.newFiles()
	script, after := st.edit(before)
	mode := []string{"apply", "apply", "discard"}[st.IntN(3)]
	state := map[string]string{"apply": "applied", "discard": "discarded"}[mode]
	e := st.box("run", "--changes", mode, "--", "sh", "-c", script)
	defer e.release()
	if err := e.judge(slices.Concat(printed("", 0), before.changesTo(after), []string{"changes.state=" + state})...); err != nil || mode == "discard" {
		return cmp.Or(err, before.areIn(st.project))
	}
	seen, err := st.settled()
	switch state = seen.field("changes.state"); {
	case err != nil:
		return err
	case state != "applied":
		return before.areIn(st.project)
	// Only a script that met a full disk leaves something else, and an undo takes that back too.
	case seen.field("exit_code") != "0" && e.wasFull:
		return cmp.Or(st.insist("are held", "undo", seen.field("id")), before.areIn(st.project))
	}
	if err := after.areIn(st.project); err != nil {
		return err
	}
	return st.review(seen.field("id"), state, before, after)
}

func (st *story) namedBox() (err error) {
	before, fork := st.newFiles(), st.name+"-fork"
	defer func() {
		for _, name := range []string{st.name, fork} {
			if _, missing := os.Stat(st.state + "/boxes/" + name + "/record"); missing == nil {
				err = cmp.Or(err, st.insist("no box named", "rm", name))
			}
		}
	}()
	if err := st.insist("already exists", "create", st.name); err != nil {
		return err
	}
	script, after := st.edit(before)
	first := st.box("run", "--in", st.name, "--", "sh", "-c", script+"; sleep 200 >/dev/null 2>&1 &")
	defer first.release()
	if err := first.judge(append(printed("", 0), before.changesTo(after)...)...); err != nil || first.code != 0 {
		return cmp.Or(err, before.areIn(st.project))
	}
	spoil, _ := st.edit(after)
	return inOrder(
		func() error { return st.insist("already has", "snapshot", st.name, "good") },
		func() error { return st.runIn(st.name, spoil, printed("", 0)) },
		func() error { st.maybeKillSupervisor(st.name); return st.insist("", "rollback", st.name, "good") },
		func() error { return st.insist("already exists", "fork", st.name, fork) },
		func() error { return st.runIn(fork, "grep -r ^ | LC_ALL=C sort", printed(after.listing(), 0)) },
		func() error { return before.areIn(st.project) },
		func() error { st.maybeKillSupervisor(fork); return st.applyBox(fork, before, after) },
	)
}

func inOrder(steps ...func() error) (err error) {
	for _, step := range steps {
		if err = step(); err != nil {
			break
		}
	}
	return err
}

func (st *story) runIn(name, script string, claims []string) error {
	e := st.box("run", "--in", name, "--", "sh", "-c", script)
	defer e.release()
	return e.judge(claims...)
}

func (st *story) maybeKillSupervisor(name string) {
	if st.IntN(3) > 0 {
		return
	}
	if supervisor := st.supervisorOf(name); supervisor != nil && supervisor.Kill() == nil {
		st.count("kills of box-supervisor")
	}
}

func (st *story) applyBox(name string, before, after model) error {
	applied, err := st.try("apply", name)
	if err != nil {
		return err
	}
	seen, err := st.settled()
	defer st.age(seen.field("id"))
	if applied || seen.field("changes.state") == "applied" {
		return cmp.Or(err, after.areIn(st.project))
	}
	return cmp.Or(err, before.areIn(st.project))
}

func (t task) job(id string) []byte {
	line, _ := json.Marshal(map[string]any{"id": id, "command": []string{"sh", "-c", t.script}, "limits": t.limits}) // strings cannot fail
	return append(line, '\n')
}

// batch resumes until each job has its verdict, which it must then have exactly once.
func (st *story) batch() error {
	tasks, jobs, files := map[string]task{}, []byte{}, st.roomy+"/"+st.name
	defer os.RemoveAll(files + ".jobs")
	defer os.RemoveAll(files + ".results")
	for i := range 8 {
		id := fmt.Sprint("job", i)
		tasks[id] = []func() task{st.plainTask, st.plainTask, st.limitTask}[st.IntN(3)]()
		jobs = append(jobs, tasks[id].job(id)...)
	}
	if err := os.WriteFile(files+".jobs", jobs, 0o600); err != nil {
		return err
	}
	all := &ending{story: st, code: -1}
	for ; all.code != 0; st.filler.awaitEnd() {
		e := st.box("batch", files+".jobs", "-j", "2", "--out", files+".results")
		if e.code != 0 && !e.disturbed() {
			return errors.New("the batch failed")
		}
		all.code, all.partKilled, all.wasFull = e.code, all.partKilled || e.partKilled, all.wasFull || e.wasFull
	}
	results, err := os.ReadFile(files + ".results")
	for line := range strings.Lines(string(results)) {
		seen, readErr := findReceipt(line)
		t, isDue := tasks[seen.field("job")]
		if err = cmp.Or(err, readErr, all.judgeJob(seen, t)); !isDue {
			return fmt.Errorf("one receipt too many: %s", line)
		}
		if seen.field("status") != "error" {
			delete(tasks, seen.field("job"))
		}
	}
	if err == nil && len(tasks) > 0 {
		err = fmt.Errorf("%d jobs have no verdict", len(tasks))
	}
	return cmp.Or(err, model{}.areIn(st.project))
}

func (e *ending) judgeJob(seen seenReceipt, t task) error {
	if e.runs.Add(1); e.owns(seen) {
		e.count("receipts that told of a kill or a full disk")
		return nil
	}
	e.count("receipts checked against the model")
	if err := seen.check(t.claims...); err != nil {
		return fmt.Errorf("the job %q: %w; its message is %q", t.script, err, seen.field("message"))
	}
	return nil
}
