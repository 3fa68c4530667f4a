package policy

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Asks lists the settings that reach beyond the defaults. After LoadOver they are
// the file's own, and include those that loosen its base.
func (p *Policy) Asks() []Setting {
	asks := []Setting{}
	for _, k := range keys {
		if k.widens != nil && k.widens(p.alone()) || p.undoesBase(k) {
			asks = append(asks, p.alone().setting(k))
		}
	}
	return asks
}

// UntrustedError refuses a discovered policy that asks for more than the defaults.
type UntrustedError struct {
	File string
	Asks []Setting
	// Changed is true when an earlier state of the file was trusted.
	Changed bool
	// Overrides is the user's own policy, if the file would loosen that.
	Overrides string
}

func (e *UntrustedError) Error() string {
	state := "is not trusted"
	if e.Changed {
		state = "has changed since it was trusted"
	}
	asks := make([]string, len(e.Asks))
	for i, ask := range e.Asks {
		asks[i] = ask.String()
	}
	usual := "the defaults"
	if e.Overrides != "" {
		usual += " and " + e.Overrides + " allow"
	}
	return fmt.Sprintf("%s %s, and asks for more than %s: %s; read it, then accept it with `box trust`",
		e.File, state, usual, strings.Join(asks, "; "))
}

// TrustStore records the policy files that the user has accepted.
type TrustStore struct {
	// Dir must be out of every jail's reach.
	Dir string
}

// Check returns an *UntrustedError if p asks for more than the defaults and
// was not trusted as it is now. Call it on the result of Load or LoadOver, before flags.
func (s TrustStore) Check(p *Policy) error {
	asks := p.Asks()
	if len(asks) == 0 {
		return nil
	}
	file, want := s.record(p)
	got, err := os.ReadFile(file)
	if err == nil && bytes.Equal(got, want) {
		return nil
	}
	refusal := &UntrustedError{File: p.file, Asks: asks, Changed: err == nil}
	if slices.ContainsFunc(keys, p.undoesBase) {
		refusal.Overrides = p.base.file
	}
	return refusal
}

// Trust records the path and content of p, a result of Load or LoadOver.
func (s TrustStore) Trust(p *Policy) error {
	if p.file == "" {
		return errors.New("only a policy that was loaded from a file can be trusted")
	}
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	// A half-written record matches no policy, so this write need not be atomic.
	file, content := s.record(p)
	return os.WriteFile(file, content, 0o600)
}

// record returns the path and content of a policy's trust record. It includes the target of each granted
// path. Otherwise a later commit could turn a granted folder into a link to ~/.ssh and leave the policy alone.
func (s TrustStore) record(p *Policy) (file string, content []byte) {
	p = p.alone() // an edit of the user's own policy takes no project's trust away
	path := filepath.Join(resolved(filepath.Dir(p.file)), filepath.Base(p.file))
	content = fmt.Appendf(nil, "path %q\nsha256 %x\n", path, p.content) // guard: trust is for one content
	grants := slices.Concat(p.Filesystem.Read, p.Filesystem.Write, p.Filesystem.OptionalRead, p.Filesystem.OptionalWrite)
	if filepath.IsAbs(p.Image) {
		// What follows a colon may be a tag.
		untagged, _, _ := strings.Cut(p.Image, ":")
		grants = append(grants, p.Image, untagged)
	}
	for _, name := range slices.Sorted(maps.Keys(p.Secrets)) {
		if file := p.Secrets[name].FromFile; file != "" {
			grants = append(grants, file)
		}
	}
	if p.Sign != "" {
		grants = append(grants, p.Sign) // guard: trust is for one key
	}
	for _, grant := range grants {
		content = fmt.Appendf(content, "grant %q\n", resolved(grant)) // guard: trust is for the places granted
	}
	return filepath.Join(s.Dir, fmt.Sprintf("%x", sha256.Sum256([]byte(path)))), content
}

// resolved follows the links in as much of path as exists.
func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if path == filepath.Dir(path) {
		return path
	}
	return filepath.Join(resolved(filepath.Dir(path)), filepath.Base(path))
}
