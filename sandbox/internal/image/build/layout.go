package build

import (
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/match"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/layers/pack"
)

const tagAnnotation = "org.opencontainers.image.ref.name"

// CheckLayout refuses a folder that has other things in it.
func CheckLayout(folder string) error {
	entries, err := os.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
		return nil
	} else if err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(folder, "oci-layout")); err != nil { // guard: a layout goes in no other folder
		return fmt.Errorf("%s is neither empty nor an OCI layout; name a new folder", folder)
	}
	return nil
}

// WriteLayout adds an image to an OCI layout, in place of any with that tag, and returns the digest of its manifest.
// The cache keeps no tars, so each layer is packed again.
func (b *Builder) WriteLayout(ctx context.Context, image *cache.Image, folder, tag string) (string, error) {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return "", err
	}
	alone, err := store.Lock(folder, unix.LOCK_EX)
	if err != nil {
		return "", err
	}
	defer alone.Close()
	written, err := layout.FromPath(folder)
	if err != nil {
		written, err = layout.Write(folder, empty.Index)
	}
	config := v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}}
	if err := errors.Join(err, json.Unmarshal(image.Config, &config.Config), os.MkdirAll(filepath.Join(folder, "blobs/sha256"), 0o777)); err != nil {
		return "", err
	}
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1}
	for _, files := range slices.Backward(b.Puller.Cache.Folders(image.Layers)) {
		var packed pack.Result
		blob, err := writeBlob(folder, types.OCILayer, func(to io.Writer) (err error) {
			compressed, _ := gzip.NewWriterLevel(to, gzip.BestSpeed) // the level is valid
			packed, err = b.Pack(ctx, pack.Task{Owners: image.Owners, Layer: files}, compressed)
			return errors.Join(err, compressed.Close())
		})
		digest, _ := v1.NewHash(packed.Digest) // it is valid unless there is an error
		if err != nil {
			return "", err
		}
		manifest.Layers, config.RootFS.DiffIDs = append(manifest.Layers, blob), append(config.RootFS.DiffIDs, digest)
	}
	if manifest.Config, err = writeBlob(folder, types.OCIConfigJSON, asJSON(config)); err != nil {
		return "", err
	}
	listed, err := writeBlob(folder, types.OCIManifestSchema1, asJSON(manifest))
	if err != nil {
		return "", err
	}
	listed.Annotations, listed.Platform = map[string]string{tagAnnotation: tag}, config.Platform()
	return listed.Digest.String(), errors.Join(written.RemoveDescriptors(match.Annotation(tagAnnotation, tag)), written.AppendDescriptor(listed))
}

func asJSON(value any) func(io.Writer) error {
	return func(to io.Writer) error { return json.NewEncoder(to).Encode(value) }
}

func writeBlob(folder string, kind types.MediaType, content func(io.Writer) error) (v1.Descriptor, error) {
	blob, sum := v1.Descriptor{MediaType: kind}, sha256.New()
	file, err := renameio.NewPendingFile(filepath.Join(folder, "blob"), renameio.WithTempDir(folder), renameio.WithPermissions(0o666))
	if err != nil {
		return blob, err
	}
	defer file.Cleanup() //nolint:errcheck // it only removes the temporary file after a failure
	if err := content(io.MultiWriter(file, sum)); err != nil {
		return blob, err
	}
	blob.Digest = v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", sum.Sum(nil))}
	if blob.Size, err = file.Seek(0, io.SeekCurrent); err == nil {
		err = file.Sync()
	}
	if err != nil {
		return blob, err
	}
	return blob, os.Rename(file.Name(), filepath.Join(folder, "blobs/sha256", blob.Digest.Hex))
}
