package cmd_test

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// hostFolder is the part of a workspace that only the host writes.
const hostFolder = "host"

// besideHost has the host edit and commit all through a run, its applies and its undos.
func (st *story) besideHost() error {
	// Git is not made for a full disk.
	st.project = st.roomy + "/" + st.name + "-git"
	defer os.RemoveAll(st.project)
	before := st.newFiles()
	if err := st.onHost("git init -q; mkdir " + hostFolder + "; git add .; git commit -qm 0"); err != nil {
		return err
	}
	var isOver atomic.Bool
	commits, ended := 0, make(chan error)
	go func() {
		var err error
		for ; err == nil && (commits == 0 || !isOver.Load()); time.Sleep(time.Duration(commits*commits) * 10 * time.Millisecond) {
			commits++
			err = st.onHost(fmt.Sprintf("cd %s; echo %d >>log; echo %[2]d >new; mv new saved; git add .; git commit -qm %[2]d", hostFolder, commits))
			st.count("commits by the host")
		}
		ended <- err
	}()
	err := st.holdAndReview(before)
	isOver.Store(true)
	if err = cmp.Or(<-ended, err); err != nil {
		return err
	}
	return st.onHost(fmt.Sprintf(`git fsck; cd %s; test -z "$(git status --porcelain .)"; seq %d | cmp log; test "$(cat saved)" = %[2]d
		test "$(git log --reverse --format=%%s)" = "$(seq 0 %[2]d)"`, hostFolder, commits))
}

func (st *story) onHost(script string) error {
	var output strings.Builder
	command := (&scratch{project: st.project, home: st.roomy}).command("sh", "-exc", script)
	command.Env = append(command.Env, "GIT_AUTHOR_NAME=host", "GIT_COMMITTER_NAME=host", "EMAIL=host@example.test")
	command.Stdout, command.Stderr = &output, &output
	forget, err := st.ledger.start(command)
	if err == nil {
		err = command.Wait()
		forget()
	}
	if err != nil {
		err = fmt.Errorf("the host's work failed: %w\n%s", err, &output)
	}
	return err
}

func startSite(t *testing.T) (url string) {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, r.URL.Path) }))
	t.Cleanup(site.Close)
	return site.URL
}

// download gives a jail a gateway, and goes on for a moment, so that a kill can find that.
func (st *story) download() error {
	address := strings.Replace(strings.TrimPrefix(st.site, "http://"), "127.0.0.1", "localhost", 1)
	script := fmt.Sprintf("curl -s http://%s/%s && sleep 0.5", address, st.name)
	return st.runTask(task{script: script, claims: printed("/"+st.name, 0)}, "--allow-net", address)
}
