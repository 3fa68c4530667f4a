package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"box/policy"
	"box/receipt"
)

// The files in a finished run's folder, beside its changes.
const (
	ReceiptFile = "receipt.json"
	requestFile = "request"
)

// Record is a stored receipt.
type Record struct {
	receipt.Receipt
	// StartedNS orders runs that started within one second.
	StartedNS int64 `json:"started_ns"`
	// Origin is "" if the workspace is the host's. Otherwise it is the folder that box was started in, and Base has the workspace's files.
	Origin string `json:"origin,omitempty"`
	Base   string `json:"base,omitempty"`
	// Touched is when the run was made, or last applied, undone or discarded.
	Touched time.Time `json:"-"`
}

// Request is what a replay needs and a receipt does not hold exactly. It is
// stored as gob, by field name, and only for a run that needs it.
type Request struct {
	Args           []string
	Dir, Workspace string
	Cwd            string
	Policy         policy.Policy
	// Captured is true if the output was, which decides where truncation cuts it.
	Captured bool
}

// Run returns the folder of a finished run.
func (s Store) Run(id string) string { return filepath.Join(s.runsDir(), id) }

func (s Store) runsDir() string { return filepath.Join(s.Dir, "runs") }

// Encode leaves out captured output and fetched files, which may be large and are the caller's.
func (r Record) Encode(to io.Writer) error {
	r.Output.Stdout.Text, r.Output.Stdout.Base64, r.Output.Stderr.Text, r.Output.Stderr.Base64 = nil, nil, nil, nil
	r.Receipt = *r.WithExactBytes()
	r.Files = nil
	return json.NewEncoder(to).Encode(r)
}

// Save stores a run's receipt, and its request unless that is nil.
func (s Store) Save(record Record, request *Request) error {
	run := s.Run(record.ID)
	err := os.MkdirAll(run, 0o700)
	if err == nil && request != nil {
		err = WriteFile(filepath.Join(run, requestFile), false, Gob(request))
	}
	if err != nil {
		return err
	}
	return WriteFile(filepath.Join(run, ReceiptFile), false, record.Encode)
}

// Load reads one run's receipt.
func (s Store) Load(id string) (*Record, error) {
	path := filepath.Join(s.Run(id), ReceiptFile)
	info, err := os.Stat(path)
	if err != nil {
		return nil, Damaged(id, errors.New("it has no receipt"))
	}
	record := &Record{Touched: info.ModTime()}
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, record)
	}
	switch {
	case record.Version > receipt.Version:
		return nil, &NewerError{"run " + id, record.Version}
	case err != nil:
		return nil, Damaged(id, fmt.Errorf("its receipt cannot be read (%w)", err))
	case record.ID != id:
		return nil, Damaged(id, errors.New("its receipt is not its own"))
	}
	return record, nil
}

// Request returns what a run was asked to do.
func (s Store) Request(record *Record) (*Request, error) {
	request := &Request{Dir: record.Workdir, Workspace: record.Workspace, Policy: *policy.Default()}
	err := ReadGob(filepath.Join(s.Run(record.ID), requestFile), request)
	// Only a run with the default policy has no such file. A lost one must not turn a run's check or limits into the defaults.
	if hash := record.Sandbox.PolicySHA256; errors.Is(err, fs.ErrNotExist) && hash != nil && *hash == request.Policy.SHA256() {
		request.Args = record.Command
	} else if err != nil {
		return nil, Damaged(record.ID, fmt.Errorf("its policy cannot be read (%w)", err))
	}
	return request, nil
}

func (s Store) ids() []string { return List(s.runsDir()) }

func (s Store) idsWith(prefix string) []string {
	return slices.DeleteFunc(s.ids(), func(id string) bool { return !strings.HasPrefix(id, strings.ToLower(prefix)) })
}

// Has reports whether any run's id has a prefix.
func (s Store) Has(prefix string) bool { return len(s.idsWith(prefix)) > 0 }

// Resolve turns a prefix into the one id that has it.
func (s Store) Resolve(prefix string) (string, error) {
	matches := s.idsWith(prefix)
	switch len(matches) {
	case 0:
		return "", fmt.Errorf("no run has the id %q; `box log` lists them", prefix)
	case 1:
		return matches[0], nil
	}
	return "", fmt.Errorf("the id %q is ambiguous: %d runs start with it, such as %s; give more of it", prefix, len(matches), strings.Join(matches[:2], " and "))
}

// Entry is a run that has not been read yet.
type Entry struct {
	ID      string
	Touched time.Time
}

// Entries lists the runs, the last touched first.
func (s Store) Entries() []Entry {
	var entries []Entry
	for _, id := range s.ids() {
		info, err := os.Stat(filepath.Join(s.Run(id), ReceiptFile))
		if err != nil {
			// A run that is ending has its folder a moment before its receipt.
			if info, err = os.Stat(s.Run(id)); err != nil || time.Since(info.ModTime()) < time.Minute {
				continue
			}
		}
		entries = append(entries, Entry{id, info.ModTime()})
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(b.Touched.Compare(a.Touched), cmp.Compare(a.ID, b.ID)) })
	return entries
}
