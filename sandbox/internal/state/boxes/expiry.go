package boxes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"box/sandbox/internal/state/store"
)

// ExpiryFolder is in the store. It has an empty file for each box with a time to live, named after
// the end of that, so that every command can afford to look for expired boxes.
const ExpiryFolder = "expiry"

// ErrExpired is in the error of a box whose time to live has ended. Its files may still await Collect.
var ErrExpired = errors.New("its time to live has ended")

// HasPassed reports whether an expiry has come. The zero time never does.
func HasPassed(expiry time.Time) bool { return !expiry.IsZero() && !time.Now().Before(expiry) }

func (b *Box) expiryFile() string {
	return filepath.Join(b.Store.Dir, ExpiryFolder, fmt.Sprintf("%d.%s", b.Expires.UnixMicro()+1, b.Name))
}

func (b *Box) noteExpiry() error {
	if b.Expires.IsZero() {
		return nil
	}
	return errors.Join(os.MkdirAll(filepath.Dir(b.expiryFile()), 0o700), os.WriteFile(b.expiryFile(), nil, 0o600))
}

// SaveWithExpiry is Save, and moves the end of the box's time to live.
func (b *Box) SaveWithExpiry(expires time.Time) error {
	old := b.expiryFile()
	b.Expires = expires
	if err := errors.Join(b.noteExpiry(), b.Save()); err != nil || old == b.expiryFile() {
		return err
	}
	_ = os.Remove(old) // Collect does it otherwise
	return nil
}

func dueFiles(s store.Store) []string {
	return slices.DeleteFunc(store.List(filepath.Join(s.Dir, ExpiryFolder)), func(name string) bool {
		digits, _, _ := strings.Cut(name, ".")
		micro, _ := strconv.ParseInt(digits, 10, 64)
		return !HasPassed(time.UnixMicro(micro))
	})
}

// AnyExpired reports whether Collect has a box to remove.
func AnyExpired(s store.Store) bool { return len(dueFiles(s)) > 0 }

// Expire is Collect for one box that has expired. It is for that box's supervisor, whose ids may not fit another's files.
func Expire(s store.Store, name string) error {
	b, err := Load(s, name)
	if !errors.Is(err, ErrExpired) {
		return nil
	}
	return collect(s, func(other string) bool { return other == name }, func(layer string) bool { return slices.Contains(b.layers(), layer) })
}
