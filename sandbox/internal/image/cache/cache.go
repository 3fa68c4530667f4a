// Package cache is the cache of unpacked images. Each layer is a folder that an overlay
// can stack. Its name is a hash of its content and of all the layers below it, so images
// share what they have in common. A layer appears by one rename, whole or not at all.
package cache

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/state/store"
)

const (
	// MaxLayers is Docker's bound. So many still fit in the options of one overlay mount.
	MaxLayers = 128
	// MaxLayerBytes bounds what one layer unpacks to.
	MaxLayerBytes = 20 << 30
	// MaxLayerEntries bounds its files.
	MaxLayerEntries = 2_000_000

	// A layer's folder has its files, and the name of the layer below. While it is unpacked, its name ends in partSuffix.
	filesName, parentName = "files", "parent"
	partSuffix            = ".part"
	// A Copy has a file of this name too.
	copyMark = "copy"
)

// Image describes an unpacked image. Named boxes store it as gob, by field name.
type Image struct {
	// Reference is what the user wrote. Exact is a reference that fetches this very content again.
	Reference, Exact, Digest string
	// Stamp tells whether a local source has changed.
	Stamp string
	// Layers holds the layers' names, the newest first.
	Layers []string
	Env    []string
	User   User
	// Warnings says what was left out.
	Warnings []string
	// Owners is zero if the caller owns every file.
	Owners idmap.Owners
	// Start is nil for an image that the first release fetched.
	Start *Start
	// Config is all of its configuration, as JSON. Only a multi-user image has it, for a build to start from.
	Config json.RawMessage `json:",omitempty"`
	// Built is true if no source has it.
	Built bool `json:",omitempty"`
	// The rest is for one jail, and not in the cache's record. Copy is what it needs beside Layers, and EmptyAt
	// is where it has an empty workspace, if the usual place is taken.
	Copy    Copy
	EmptyAt string
}

// Start is what an image says of its command.
type Start struct {
	WorkDir         string
	Entrypoint, Cmd []string
}

// Root returns the layers of the jail's root, the newest first.
func (i *Image) Root() []string {
	if i.Copy.Caller != (idmap.IDs{}) {
		return []string{i.CopyName()}
	}
	return i.Layers
}

// Cache is the folder of the caller's images.
type Cache struct{ Dir string }

// Open makes the cache if need be.
func Open() (Cache, error) {
	dir, err := store.OpenCache()
	c := Cache{Dir: dir}
	if err != nil {
		return c, err
	}
	return c, errors.Join(os.MkdirAll(c.LayersDir(), 0o700), os.MkdirAll(c.recordsDir(), 0o700))
}

// LayersDir holds every layer.
func (c Cache) LayersDir() string { return filepath.Join(c.Dir, "layers") }

func (c Cache) recordsDir() string       { return filepath.Join(c.Dir, "images") }
func (c Cache) layer(name string) string { return filepath.Join(c.LayersDir(), name) }

// Each reference has one record with a single user, and one with many.
func (c Cache) record(reference string, manyUsers bool) string {
	if manyUsers {
		reference += "\nusers"
	}
	return filepath.Join(c.recordsDir(), fmt.Sprintf("%x.json", sha256.Sum256([]byte(reference))))
}

// Folders returns where the files of some layers are.
func (c Cache) Folders(layers []string) []string {
	folders := make([]string, len(layers))
	for i, name := range layers {
		folders[i] = filepath.Join(c.layer(name), filesName)
	}
	return folders
}

// FirstBelow is what LayerName takes for an image's first layer. It keeps apart the layers whose files have other owners.
func FirstBelow(owners idmap.Owners) string {
	if !owners.Many() {
		return ""
	}
	return fmt.Sprint(owners.Own, owners.First)
}

// LayerName names a layer by its uncompressed digest and the layer below.
func LayerName(below, digest string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(below+" "+digest)))
}

// Find returns the image that a reference was last resolved to, or nil. It counts as a use, which delays pruning.
func (c Cache) Find(reference string, manyUsers bool) *Image {
	return useRecord(c.record(reference, manyUsers))
}

func useRecord(file string) *Image {
	image := readRecord(file)
	if image != nil {
		_ = os.Chtimes(file, time.Time{}, time.Now()) // if it fails, the image is only pruned sooner
	}
	return image
}

// readRecord returns nil for a damaged record too, since the image can be fetched again.
func readRecord(file string) *Image {
	var image Image
	if data, err := os.ReadFile(file); err != nil || json.Unmarshal(data, &image) != nil || len(image.Layers) == 0 {
		return nil
	}
	return &image
}

// Save stores an image under its reference, for Find.
func (c Cache) Save(image *Image) error {
	alone, err := store.Lock(c.recordsDir(), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer alone.Close()
	// A tag must mean the same image with one user and with many.
	other := c.record(image.Reference, !image.Owners.Many())
	if old := readRecord(other); old != nil && old.Digest != image.Digest && image.Stamp == "" {
		_ = os.Remove(other) // if it stays, `box pull` updates it
	}
	return store.WriteFile(c.record(image.Reference, image.Owners.Many()), false, func(to io.Writer) error { return json.NewEncoder(to).Encode(image) })
}

// Hold keeps some layers from being pruned until the file is closed. It returns nil if one is missing.
func (c Cache) Hold(layers []string) *os.File {
	held, err := store.Lock(c.layer(layers[0]), unix.LOCK_SH)
	if err != nil {
		return nil
	}
	for _, folder := range c.Folders(layers) {
		if unix.Access(folder, unix.F_OK) != nil {
			_ = held.Close()
			return nil
		}
	}
	return held
}

// Claim locks the folder in which a layer is unpacked. It returns nil if another process has that, or has just finished the layer.
func (c Cache) Claim(name string) (*os.File, error) {
	part := c.layer(name) + partSuffix
	if err := os.MkdirAll(part, 0o700); err != nil {
		return nil, err
	}
	claim, err := store.Lock(part, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.ENOENT) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// The last holder may have finished between the open and the lock.
	locked, _ := claim.Stat()
	if named, err := os.Stat(part); err != nil || !os.SameFile(locked, named) {
		return nil, claim.Close()
	}
	if unix.Access(c.Folders([]string{name})[0], unix.F_OK) == nil {
		_ = os.Remove(part) // it is empty; if this fails, Prune removes it
		return nil, claim.Close()
	}
	return claim, nil
}
