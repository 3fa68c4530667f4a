// Package boxes stores named boxes. A box is a record that lists layers. A layer
// is a folder that one box writes to, or that is frozen and may be shared, so a
// snapshot or a fork only writes a record.
package boxes

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/baseline"
)

const (
	version    = 1
	recordFile = "record"
	// pinPrefix starts the name of a box that Pin made. It lasts only as long as its lock.
	pinPrefix = "."
)

// Record is stored as gob, by field name: fields may be added, but never renamed.
type Record struct {
	Version   int
	Workspace string
	Policy    policy.Policy
	// Changes lists the updates that Policy has had.
	Changes []Change
	// Agent is nil unless the box is a coding agent's. Opened is when that agent was last started.
	Agent  *plan.Agent
	Opened time.Time
	// Image is what the policy's image was when the box was made, or nil.
	Image   *cache.Image
	Idle    time.Duration
	Created time.Time
	// Expires is the end of its time to live, or zero.
	Expires time.Time
	// Account and Labels are as in sandbox.BoxOptions.
	Account string
	Labels  map[string]string
	// Parent is the box that this one was forked from, or "".
	Parent string
	State
	// Live is the layer that takes the writes, or "" until the next command.
	Live      string
	Snapshots []Snapshot
}

// Change is as in package sandbox.
type Change struct {
	Key, Value string
	Revoke     bool
}

// State is a box's files at one moment.
type State struct {
	// Frozen lists layers, the newest first.
	Frozen []string
	// Began is when the box was first started, and Applies when a box of format 1 wrote to the host; see baseline.Box.
	Began   time.Time
	Applies []baseline.Span
}

// Snapshot is a state with a tag.
type Snapshot struct {
	Tag string
	State
}

// Box is a box's folder and its record.
type Box struct {
	Store store.Store
	Name  string
	Record

	locks []*os.File
	// encoded is the file that Record was read from.
	encoded []byte
}

func boxesDir(s store.Store) string  { return filepath.Join(s.Dir, "boxes") }
func layersDir(s store.Store) string { return filepath.Join(s.Dir, "layers") }

// Dir is the box's folder.
func (b *Box) Dir() string { return filepath.Join(boxesDir(b.Store), b.Name) }

// Applied is the folder that records which of the box's files have been written to the host.
func (b *Box) Applied() string { return filepath.Join(b.Dir(), "applied") }

// Inherit gives a new box the Applied records of the one that it was made from.
func (b *Box) Inherit(from *Box) (err error) {
	for _, name := range store.List(from.Applied()) {
		err = errors.Join(err, os.MkdirAll(b.Applied(), 0o700), os.Link(filepath.Join(from.Applied(), name), filepath.Join(b.Applied(), name)))
	}
	return err
}

// Paths returns the folders of some layers, and skips "".
func (b *Box) Paths(layers ...string) (paths []string) {
	for _, layer := range layers {
		if layer != "" {
			paths = append(paths, filepath.Join(layersDir(b.Store), layer))
		}
	}
	return paths
}

// All returns the folders of the live and the frozen layers, the newest first.
func (b *Box) All() []string { return b.Paths(append([]string{b.Live}, b.Frozen...)...) }

// CheckName refuses what could not be a folder's name, or would be taken for a flag.
func CheckName(what, name string) error {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	if name == "" || len(name) > 64 || !strings.Contains(letters, name[:1]) || strings.Trim(name, letters+"._-") != "" {
		return fmt.Errorf("%.80q is not a valid %s; use up to 64 letters, digits, dots, dashes and underscores, and start with a letter or digit", name, what)
	}
	return nil
}

// Exists reports whether there is such a box, even a damaged one.
func Exists(s store.Store, name string) bool {
	return CheckName("", name) == nil && unix.Access(filepath.Join(boxesDir(s), name, recordFile), unix.F_OK) == nil
}

// Names lists the boxes.
func Names(s store.Store) []string {
	return slices.DeleteFunc(store.List(boxesDir(s)), func(name string) bool { return !Exists(s, name) })
}

// ErrUnknown starts the error for a box that does not exist.
var ErrUnknown = errors.New("there is no box")

func unknown(name string) error {
	return fmt.Errorf("%w named %s; `box ls` lists them, and `box create %[2]s` makes it", ErrUnknown, name)
}

// Load reads a box without locking it.
func Load(s store.Store, name string) (*Box, error) {
	if err := CheckName("name for a box", name); err != nil {
		return nil, err
	}
	b := &Box{Store: s, Name: name}
	return b, b.Reload()
}

// Reload reads the record again.
func (b *Box) Reload() (err error) {
	b.Record = Record{}
	if b.encoded, err = os.ReadFile(filepath.Join(b.Dir(), recordFile)); err == nil {
		err = gob.NewDecoder(bytes.NewReader(b.encoded)).Decode(&b.Record)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return unknown(b.Name)
	case b.Version > version:
		return &store.NewerError{What: "box " + b.Name, Version: b.Version}
	case err != nil:
		return fmt.Errorf("box %s is damaged: %w; `box rm %[1]s` removes it", b.Name, err)
	case HasPassed(b.Expires): // guard: an expired box cannot be used
		return fmt.Errorf("%w named %s: %w", ErrUnknown, b.Name, ErrExpired)
	}
	return nil
}

// IsCurrent reports whether Reload would change nothing. It decodes nothing, and so is quicker.
func (b *Box) IsCurrent() bool {
	encoded, err := os.ReadFile(filepath.Join(b.Dir(), recordFile))
	return err == nil && bytes.Equal(encoded, b.encoded) && !HasPassed(b.Expires)
}

// Save writes the record of a locked box.
func (b *Box) Save() error {
	b.Version = version
	return store.WriteFile(filepath.Join(b.Dir(), recordFile), true, store.Gob(b.Record))
}

// Lock waits until nobody else is changing the box, or collecting layers. Call Reload after it.
func (b *Box) Lock() error {
	if b.lock(boxesDir(b.Store), unix.LOCK_SH) != nil || b.lock(b.Dir(), unix.LOCK_EX) != nil {
		b.Unlock()
		return unknown(b.Name)
	}
	return nil
}

func (b *Box) lock(dir string, how int) error {
	file, err := store.Lock(dir, how)
	if err == nil {
		b.locks = append(b.locks, file)
	}
	return err
}

// Unlock releases the box's locks. It may be called twice.
func (b *Box) Unlock() {
	for _, file := range b.locks {
		_ = file.Close()
	}
	b.locks = nil
}

// Create makes a box, and returns it locked. If the record has a Live layer, it makes that too.
func Create(s store.Store, name string, record Record) (*Box, error) {
	b := &Box{Store: s, Name: name, Record: record}
	b.Created = time.Now()
	err := errors.Join(os.MkdirAll(boxesDir(s), 0o700), os.MkdirAll(layersDir(s), 0o700), b.lock(boxesDir(s), unix.LOCK_SH))
	if err == nil {
		err = errors.Join(os.MkdirAll(b.Dir(), 0o700), b.lock(b.Dir(), unix.LOCK_EX))
	}
	if err == nil && Exists(s, name) {
		err = &TakenError{name}
	}
	if err == nil {
		// Only an empty folder goes, since by now the name may be another creator's.
		if err = b.fill(); err != nil && os.Remove(b.Dir()) == nil {
			_ = os.Remove(b.expiryFile()) // Collect does it otherwise
		}
	}
	if err != nil {
		b.Unlock()
		return nil, err
	}
	return b, nil
}

// fill writes the record last, since that makes the box exist.
func (b *Box) fill() error {
	err := b.noteExpiry()
	if err == nil && b.Live != "" {
		err = os.Mkdir(b.Paths(b.Live)[0], 0o700)
	}
	if err != nil {
		return err
	}
	return b.Save()
}

// TakenError refuses a name that another box has.
type TakenError struct{ Name string }

func (e *TakenError) Error() string {
	return fmt.Sprintf("a box named %s already exists; choose another name, or remove it with `box rm %[1]s`", e.Name)
}

// Pin makes a hidden box that keeps a state's layers from being collected, until it is unlocked.
func Pin(s store.Store, state State) (*Box, error) {
	pin, err := Create(s, pinPrefix+store.NewID(), Record{State: state})
	if err == nil {
		_ = pin.locks[0].Close() // the lock on all boxes, so that others may collect meanwhile
	}
	return pin, err
}

// Freeze makes the live layer part of the frozen state. No process may be using it.
func (b *Box) Freeze() {
	if b.Live != "" {
		b.Frozen, b.Live = slices.Insert(slices.Clone(b.Frozen), 0, b.Live), ""
	}
}

// Remove deletes a locked box's record. Collect then removes its layers.
func (b *Box) Remove() error {
	err := os.RemoveAll(b.Dir())
	if !b.Expires.IsZero() {
		_ = os.Remove(b.expiryFile()) // Collect does it otherwise
	}
	return err
}
