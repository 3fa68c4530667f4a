package cmd_test

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
)

// soakServer is a `box serve` that is started again whenever it has been killed.
type soakServer struct {
	*served
	soak   *soak
	kills  fault
	forget func()
}

func startSoakServer(s *soak) *soakServer {
	at := &scratch{t: s.t, project: s.calmStory("served").project, home: s.home}
	v := &soakServer{soak: s, served: &served{scratch: at, client: &http.Client{Timeout: hangTime}}}
	must(s.t, v.start())
	return v
}

func (v *soakServer) start() error {
	v.server = v.command("box", "serve", "-j", "4", "--sandboxes", "10000")
	v.server.Env, v.server.Stderr = append(v.server.Env, "BOX_API_KEY="+serverKey), os.Stderr
	stdout, err := v.server.StdoutPipe()
	if err == nil {
		v.forget, err = v.soak.ledger.start(v.server)
	}
	if err != nil {
		return err
	}
	if _, err = bufio.NewReader(stdout).ReadString('\n'); err != nil {
		v.halt(syscall.SIGKILL)
	}
	return err
}

func (v *soakServer) halt(signal syscall.Signal) {
	v.stop(signal)
	v.forget()
}

func (v *soakServer) restart() {
	v.halt(syscall.SIGKILL)
	v.soak.count("kills of the server")
	for wasFull := v.soak.filler.watch(); v.start() != nil; wasFull = v.soak.filler.watch() {
		if !wasFull() {
			v.t.Error("the server did not start again")
			return
		}
		v.soak.filler.awaitEnd()
	}
}

// end deletes the sandboxes whose making was never answered, as their timeout would.
func (v *soakServer) end() error {
	defer v.halt(syscall.SIGTERM)
	var unclaimed []e2bSandbox
	_, answer := v.try("GET", "/sandboxes", withKey, nil)
	err := json.Unmarshal(answer, &unclaimed)
	for _, b := range unclaimed {
		v.soak.count("sandboxes whose making was never answered")
		if status, answer := v.try("DELETE", "/sandboxes/"+b.ID, withKey, nil); status != http.StatusNoContent {
			err = errors.Join(err, fmt.Errorf("delete sandbox %s: %s", b.ID, answer))
		}
	}
	return err
}

// request repeats a call until it succeeds. Each failure must be one that the test caused.
func (st *story) request(what string, call func() (answer string, ok bool)) error {
	for range 100 {
		wasKilled, wasFull := st.server.kills.watch(), st.filler.watch()
		answer, ok := call()
		st.count("requests to the server")
		if ok {
			return nil
		} else if st.log = append(st.log, fmt.Sprintf("  %s: %.1500s", what, answer)); !wasKilled() && !wasFull() {
			break
		}
		st.server.kills.awaitEnd()
		st.filler.awaitEnd()
	}
	return errors.New(what + " failed")
}

// servedSandbox has a file that no kill may take away, once the server has said that it is written.
func (st *story) servedSandbox() (err error) {
	b, line := &e2bSandbox{served: st.server.served}, fmt.Sprint(st.Uint64())
	if err := st.request("create", func() (string, bool) {
		status, answer := b.try("POST", "/v2/sandboxes", withKey, object{"timeout": 3600})
		return string(answer), status == http.StatusCreated && json.Unmarshal(answer, b) == nil
	}); err != nil {
		return err
	}
	var wrong error
	run := func(script, want string) error {
		return st.request(script, func() (string, bool) {
			st.runs.Add(1)
			said := b.run(nil, "sh", "-c", script)
			if strings.HasSuffix(said, "exit status 0") && said != want+"exit status 0" {
				wrong = fmt.Errorf("%s printed %q", script, said)
			}
			return said, strings.HasSuffix(said, "exit status 0")
		})
	}
	err = run("echo "+line+" >own", "")
	for i := 0; i < 3 && err == nil; i++ {
		err = run("ls; cat own; true", "own\n"+line+"\n")
	}
	return cmp.Or(err, wrong, st.request("delete", func() (string, bool) {
		status, answer := b.try("DELETE", "/sandboxes/"+b.ID, withKey, nil)
		return string(answer), status == http.StatusNoContent || status == http.StatusNotFound && len(st.log) > 0
	}))
}

// servedCode may get an error of the sandbox's, but never a wrong verdict.
func (st *story) servedCode() error {
	number, code := st.IntN(1e6), st.IntN(2)
	var answer seenReceipt
	err := st.request("run_code", func() (string, bool) {
		st.runs.Add(1)
		script := fmt.Sprintf("read n; echo $((n + 1)) *; : >left || exit %s; exit %d", writeFailed, code)
		status, text := st.server.try("POST", "/run_code", withKey, object{"language": "bash", "code": script, "stdin": fmt.Sprintln(number), "run_timeout": 200})
		answer = nil
		return string(text), status == http.StatusOK && json.Unmarshal(text, &answer) == nil &&
			answer.field("status") != "SandboxError" && answer.field("run_result.return_code") != writeFailed
	})
	if err != nil {
		return err
	}
	return answer.check("status="+[]string{"Success", "Failed"}[code], fmt.Sprint("run_result.return_code=", code), fmt.Sprintf(`run_result.stdout~^%d \S+\n$`, number+1))
}
