// Package batch runs a stream of jobs, one a line, through a pool.
package batch

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"box/policy"
	"box/sandbox"
)

const (
	maxLine = 16 << 20
	maxID   = 1024
)

// entry is one line of a job file. With err, it cannot run.
type entry struct {
	sandbox.Job
	line int
	err  error
}

// idSet holds hashes, so that it stays small beside a very long job file.
type idSet map[uint64]struct{}

var idSeed = maphash.MakeSeed()

func (s idSet) add(id string) { s[maphash.String(idSeed, id)] = struct{}{} }

func (s idSet) contains(id string) bool {
	_, found := s[maphash.String(idSeed, id)]
	return found
}

// reader reads one job at a time, so that a harness can wait for a receipt before it writes the next job.
type reader struct {
	from    *bufio.Reader
	policy  *policy.Policy
	line    int
	ids     idSet
	isUTF16 bool
}

func newReader(from io.Reader, p *policy.Policy) *reader {
	raw := bufio.NewReader(from)
	start, _ := raw.Peek(2) // the first line's read reports an error
	return &reader{
		from: bufio.NewReader(transform.NewReader(raw, unicode.BOMOverride(transform.Nop))), policy: p, ids: idSet{},
		isUTF16: string(start) == "\xff\xfe" || string(start) == "\xfe\xff",
	}
}

var errTooLong = errors.New("it is longer than 16 MB; put large inputs in the workspace, or in a box for --from")

// readLine skips a line that is longer than limit, and returns errTooLong for it.
func readLine(from *bufio.Reader, limit int) (line []byte, err error) {
	for length := 0; ; {
		part, err := from.ReadSlice('\n')
		if length += len(part); length <= limit+len("\r\n") {
			line = append(line, part...)
		}
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case err != nil && (length == 0 || !errors.Is(err, io.EOF)):
			return nil, err
		case len(line) < length || len(bytes.TrimRight(line, "\r\n")) > limit:
			return nil, errTooLong
		default:
			return line, nil
		}
	}
}

// next returns io.EOF after the last job.
func (r *reader) next() (e entry, err error) {
	var text []byte
	for len(text) == 0 && e.err == nil {
		r.line++
		if text, e.err = readLine(r.from, maxLine); e.err != nil && !errors.Is(e.err, errTooLong) {
			return e, e.err
		}
		text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))) // files that were joined with cat have byte order marks in the middle
	}
	if e.err == nil {
		e.Job, e.err = parse(text, r.policy)
	}
	if r.isUTF16 && bytes.ContainsRune(text, utf8.RuneError) { // guard: broken UTF-16 in a job
		e.ID, e.err = "", errors.New("it is not valid UTF-16, or holds U+FFFD; save the file as UTF-8")
	}
	if e.line = r.line; e.ID == "" {
		e.ID = "line-" + strconv.Itoa(r.line)
	}
	if e.err == nil && r.ids.contains(e.ID) {
		e.err = fmt.Errorf("an earlier job has the id %.80q too; give each its own", e.ID)
	} else if e.err == nil {
		r.ids.add(e.ID)
	}
	return e, nil
}

const jobForm = `a job is one JSON object on one line, such as {"command": ["python3", "t.py"]}`

// jobLine holds the keys of a line that do not go straight into a Job. A nil stands for a null, which is not the same as empty.
type jobLine struct {
	args        []*string
	files       map[string]*string
	filesBase64 map[string][]byte
	stdinBase64 []byte
	env, limits map[string]scalar
}

func parse(text []byte, base *policy.Policy) (job sandbox.Job, err error) {
	var fields map[string]json.RawMessage
	if !utf8.Valid(text) {
		return job, errors.New("it is not UTF-8; save the file as UTF-8")
	}
	if err := json.Unmarshal(text, &fields); err != nil {
		if syntax := (*json.SyntaxError)(nil); errors.As(err, &syntax) {
			return job, fmt.Errorf("%w, at byte %d; %s", err, syntax.Offset, jobForm)
		}
		return job, errors.New(jobForm)
	}
	var line jobLine
	known := map[string]struct {
		into any
		form string
	}{
		"id":           {(*scalar)(&job.ID), "a string or a number"},
		"command":      {&line.args, `a list of strings, such as ["sh", "-c", "make test"]`},
		"files":        {&line.files, "an object of names and their text"},
		"files_base64": {&line.filesBase64, "an object of names and their bytes, in standard base64 with its padding"},
		"stdin":        {&job.Stdin, "a string"},
		"stdin_base64": {&line.stdinBase64, "a string of standard base64, with its padding"},
		"fetch":        {&job.Fetch, `a list of globs, such as ["report.xml", "out/**/*.json"]`},
		"cwd":          {&job.Cwd, "a string"},
		"user":         {(*scalar)(&job.User), "a name, a number or UID:GID"},
		"env":          {&line.env, "an object of names and values"},
		"limits":       {&line.limits, `an object such as {"timeout": "3s", "memory": "256MB"}`},
	}
	// Every field is read, so that a bad job's receipt still has its id.
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if field, ok := known[name]; !ok {
			err = cmp.Or(err, fmt.Errorf("unknown key %.40q; the keys are %s", name, strings.Join(slices.Sorted(maps.Keys(known)), ", ")))
		} else if half := loneSurrogate(fields[name]); half != "" { // guard: a lone surrogate in a job
			err = cmp.Or(err, fmt.Errorf("%q holds the lone surrogate %s, which is not text; give bytes in files_base64 or stdin_base64", name, half))
		} else if json.Unmarshal(fields[name], field.into) != nil {
			err = cmp.Or(err, fmt.Errorf("%q must be %s", name, field.form))
		}
	}
	if err = cmp.Or(err, line.complete(&job, base)); len(job.ID) > maxID {
		job.ID, err = "", fmt.Errorf("its id is longer than %d bytes", maxID)
	}
	return job, err
}

func (l *jobLine) complete(job *sandbox.Job, base *policy.Policy) (err error) {
	for _, arg := range l.args {
		if arg == nil {
			return errors.New(`"command" holds a null`)
		}
		job.Args = append(job.Args, *arg)
	}
	job.Files = map[string]string{}
	for name, text := range l.files {
		if text == nil {
			return fmt.Errorf("the file %.80q is null", name)
		}
		job.Files[name] = *text
	}
	for name, data := range l.filesBase64 {
		if _, taken := job.Files[name]; taken {
			return fmt.Errorf("the file %.80q is in both files and files_base64", name)
		} else if data == nil {
			return fmt.Errorf("the file %.80q is null", name)
		}
		job.Files[name] = string(data)
	}
	switch {
	case len(job.Args) == 0:
		return errors.New(`it has no "command"; ` + jobForm)
	case job.Stdin != "" && len(l.stdinBase64) > 0:
		return errors.New("it has both stdin and stdin_base64")
	case len(l.env)+len(l.limits) > 0:
		job.Policy, err = adjusted(base, l.env, l.limits)
	}
	job.Stdin += string(l.stdinBase64)
	return err
}

// scalar is a JSON string, or the text of a number or a boolean.
type scalar string

func (s *scalar) UnmarshalJSON(text []byte) error {
	if strings.ContainsRune(`"n[{`, rune(text[0])) {
		return json.Unmarshal(text, (*string)(s))
	}
	*s = scalar(text)
	return nil
}

func adjusted(base *policy.Policy, env, limits map[string]scalar) (*policy.Policy, error) {
	p := base.Clone()
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		if err := p.Set("limits."+name, string(limits[name]), "", "job"); err != nil {
			return nil, fmt.Errorf("limits.%.40s: %w", name, err)
		}
	}
	for name, value := range env {
		if err := p.Set("env.set", map[string]string{name: string(value)}, "", "job"); err != nil {
			return nil, fmt.Errorf("env: %w", err)
		}
	}
	return p, nil
}
