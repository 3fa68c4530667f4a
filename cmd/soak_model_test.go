package cmd_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
)

// model is what a workspace must hold: each file's one line. No folder is empty.
type model map[string]string

func (st *story) newFiles() model {
	files := model{}
	for folder := range 4 {
		files[fmt.Sprintf("d%d/keep", folder)] = st.name + "\n"
		for range st.IntN(12) {
			files[fmt.Sprintf("d%d/f%d", folder, st.IntN(20))] = fmt.Sprintln(st.Uint64())
		}
	}
	for name, line := range files {
		st.prepare(func() error {
			return errors.Join(os.MkdirAll(path.Dir(st.project+"/"+name), 0o755), os.WriteFile(st.project+"/"+name, []byte(line), 0o644))
		})
	}
	return files
}

// writeFailed is the exit code of a script that could not do its work.
const writeFailed = "99"

// edit returns a script of random changes, and the files that it leaves.
func (st *story) edit(before model) (script string, after model) {
	after = maps.Clone(before)
	lines, doomed := []string{": " + st.name, "trap 'exit " + writeFailed + "' EXIT", "set -e"}, "rm -f"
	var folders []string
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if path.Base(name) == "keep" {
			folders = append(folders, path.Dir(name))
		} else if st.IntN(5) == 0 {
			doomed += " " + name
			delete(after, name)
		}
	}
	lines = append(lines, doomed)
	for range 1 + st.IntN(30) {
		name, line := fmt.Sprintf("%s/f%d", folders[st.IntN(len(folders))], st.IntN(20)), fmt.Sprint(st.Uint64())
		lines, after[name] = append(lines, "echo "+line+" >"+name), line+"\n"
	}
	if how, from, to := st.IntN(4), folders[st.IntN(len(folders))], fmt.Sprint("moved", st.Uint32()); how < 2 {
		for name, line := range maps.Clone(after) {
			if path.Dir(name) != from {
				continue
			}
			if delete(after, name); how == 0 {
				after[to+"/"+path.Base(name)] = line
			}
		}
		lines = append(lines, []string{"mv " + from + " " + to, "rm -r " + from}[how])
	}
	return strings.Join(append(lines, "trap - EXIT"), "; "), after
}

// listing is what `grep -r ^ | sort` prints.
func (m model) listing() string {
	var lines []string
	for name, line := range m {
		lines = append(lines, name+":"+line)
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

func (m model) areIn(project string) error {
	found, files := model{}, os.DirFS(project)
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case name == ".git" || name == hostFolder:
			return fs.SkipDir
		case err == nil && !entry.IsDir():
			var text []byte
			text, err = fs.ReadFile(files, name)
			found[name] = string(text)
		case name != "." && m[name+"/keep"] == "":
			found[name] = "a stray folder\n"
		}
		return err
	})
	if err == nil && !maps.Equal(m, found) {
		err = fmt.Errorf("the workspace is wrong:\n%s", diff.Diff("want", []byte(m.listing()), "got", []byte(found.listing())))
	}
	return err
}

// changesTo claims that a receipt lists exactly the differences.
func (m model) changesTo(after model) []string {
	both := maps.Clone(m)
	maps.Copy(both, after)
	var paths, kinds, sums []string
	for _, name := range slices.Sorted(maps.Keys(both)) {
		kind, sum := "modified", fmt.Sprintf("%x", sha256.Sum256([]byte(after[name])))
		switch {
		case m[name] == after[name]:
			continue
		case m[name] == "":
			kind = "added"
		case after[name] == "":
			kind, sum = "deleted", "null"
		}
		paths, kinds, sums = append(paths, name), append(kinds, kind), append(sums, sum)
	}
	return []string{
		"changes.total=" + strconv.Itoa(len(paths)), "changes.files.*.path=" + strings.Join(paths, ","),
		"changes.files.*.kind=" + strings.Join(kinds, ","), "changes.files.*.sha256=" + strings.Join(sums, ","),
	}
}

// printed claims that a command printed a text and exited.
func printed(text string, code int) []string {
	return []string{
		"status=exited", "exit_code=" + strconv.Itoa(code), "signal=null", "limit=null", "denied_total=0",
		"output.stdout.bytes=" + strconv.Itoa(len(text)), fmt.Sprintf("output.stdout.sha256=%x", sha256.Sum256([]byte(text))),
	}
}

// receipt returns nil for a box that was killed before it had printed one.
func (e *ending) receipt() (seenReceipt, error) {
	seen, err := findReceipt(e.stderr)
	if seen == nil && e.killed {
		return nil, nil
	} else if seen == nil && err == nil {
		err = errors.New("there is no receipt")
	}
	return seen, err
}

// owns reports whether a receipt owns up to a failure that the test caused.
func (e *ending) owns(seen seenReceipt) bool {
	return seen.check("status=error", "exit_code=125") == nil && e.excused(seen.field("message")) ||
		e.wasFull && seen.check("status=exited", "exit_code="+writeFailed) == nil
}

// judge holds a run's receipt, as printed and as stored, to some claims.
func (e *ending) judge(claims ...string) error {
	seen, err := e.receipt()
	if seen == nil {
		return err
	}
	if err := seen.check("exit_code=" + strconv.Itoa(e.code)); err != nil && !e.killed {
		return err
	}
	if e.owns(seen) {
		e.count("receipts that told of a kill or a full disk")
		return nil
	}
	if e.count("receipts checked against the model"); seen.field("sandbox.warm") == "true" {
		e.count("receipts of warm runs among them")
	}
	claims = append(claims, fmt.Sprintf("output.stdout.sha256=%x", sha256.Sum256([]byte(e.stdout))))
	if err := seen.check(claims...); err != nil {
		return err
	}
	text, err := os.ReadFile(e.state + "/runs/" + seen.field("id") + "/receipt.json")
	if err != nil && e.wasFull {
		return seen.check("warnings~could not be stored")
	}
	stored, err := findReceipt(string(withoutStartedNS.ReplaceAll(text, nil)))
	if err := errors.Join(err, stored.check(claims...)); err != nil {
		return fmt.Errorf("the stored receipt: %w", err)
	}
	return nil
}

// withoutStartedNS finds the one field that only a stored receipt has.
var withoutStartedNS = regexp.MustCompile(`,"started_ns":\d+`)
