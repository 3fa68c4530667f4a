package cache

import (
	"crypto/sha256"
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

	"golang.org/x/sys/unix"

	"box/sandbox/internal/state/store"
)

// A built image cannot be fetched again, so its record has a folder of its own, where it never expires.
// A step's record has the layers that the step left, and expires as a fetched image's does.

func (c Cache) builtDir() string { return filepath.Join(c.Dir, "built") }
func (c Cache) stepsDir() string { return filepath.Join(c.Dir, "steps") }

func (c Cache) built(name string) string {
	return filepath.Join(c.builtDir(), fmt.Sprintf("%x.json", sha256.Sum256([]byte(name))))
}

func writeRecord(file string, durable bool, image *Image) error {
	alone, err := store.LockNew(filepath.Dir(file), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer alone.Close()
	return store.WriteFile(file, durable, func(to io.Writer) error { return json.NewEncoder(to).Encode(image) })
}

// SaveBuilt stores an image under its full name. The caller must hold its layers.
func (c Cache) SaveBuilt(name string, image *Image) error {
	return writeRecord(c.built(name), true, image)
}

// FindBuilt returns nil if no image was built under a full name. A damaged record is an error, so that no registry's image stands in.
func (c Cache) FindBuilt(name string) (*Image, error) {
	if _, err := os.Lstat(c.built(name)); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if image := readRecord(c.built(name)); image != nil {
		return image, nil
	}
	return nil, errors.New("it was built here, and its record is damaged; build it again")
}

// Built is an image and the time of its build.
type Built struct {
	*Image
	Time time.Time
}

// ListBuilt leaves out the damaged records.
func (c Cache) ListBuilt() (all []Built) {
	for _, name := range store.List(c.builtDir()) {
		file := filepath.Join(c.builtDir(), name)
		info, err := os.Stat(file)
		if image := readRecord(file); err == nil && image != nil && strings.HasSuffix(name, ".json") {
			all = append(all, Built{image, info.ModTime()})
		}
	}
	return all
}

// RemoveBuilt forgets a full name, and the steps that only its image has. Prune then frees their layers.
func (c Cache) RemoveBuilt(name string) error {
	image := readRecord(c.built(name))
	if err := os.Remove(c.built(name)); err != nil || image == nil {
		return err
	}
	shared := c.withParents(c.builtLayers())
	for _, key := range store.List(c.stepsDir()) {
		file := filepath.Join(c.stepsDir(), key)
		if step := readRecord(file); step != nil && slices.Contains(image.Layers, step.Layers[0]) && !shared[step.Layers[0]] {
			_ = os.Remove(file) // else it expires
		}
	}
	return nil
}

func (c Cache) builtLayers() (tops []string) {
	for _, image := range c.ListBuilt() {
		tops = append(tops, image.Layers[0])
	}
	return tops
}

// SaveStep stores what a step left.
func (c Cache) SaveStep(key string, result *Image) error {
	return writeRecord(filepath.Join(c.stepsDir(), key), false, result)
}

// FindStep returns nil if there is no such step. It counts as a use.
func (c Cache) FindStep(key string) *Image { return useRecord(filepath.Join(c.stepsDir(), key)) }
