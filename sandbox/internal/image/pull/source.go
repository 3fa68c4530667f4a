package pull

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"

	"box/sandbox/internal/jail/idmap"
)

// maxConfigBytes bounds what is read into memory.
const maxConfigBytes = 8 << 20

var errCutOff = errors.New("it is cut off")

// source is an image that can be read.
type source struct {
	exact, digest string
	config        *v1.ConfigFile
	// layers has the oldest first.
	layers   []layer
	warnings []string
	// retries is how often a layer that is cut off is fetched again.
	retries int
	// temporary is a file to close after the layers are read, or nil.
	temporary *os.File
}

// A layer opens as an uncompressed tar, and reports how many of its size bytes have been read.
type layer struct {
	size int64
	open func(progress func(read int64)) (io.ReadCloser, error)
}

func open(ctx context.Context, reference string, owners idmap.Owners) (*source, error) {
	if filepath.IsAbs(reference) {
		return openLocal(reference, owners)
	}
	return openRemote(ctx, reference)
}

func verify(what string, content []byte, want v1.Hash) error {
	if got, _, _ := v1.SHA256(bytes.NewReader(content)); got != want { // guard: a configuration's digest
		return wrongDigest(what, got.String(), want)
	}
	return nil
}

func wrongDigest(what, got string, want v1.Hash) error {
	return fmt.Errorf("wrong digest: %s has %.19s, and should have %.19s", what, got, want)
}

// fromManifest checks each part against the digest that names it, since an OCI layout's reader checks none.
func fromManifest(image v1.Image, digest v1.Hash) (*source, error) {
	raw, err := image.RawManifest()
	if err != nil {
		return nil, err
	}
	manifest, err := v1.ParseManifest(bytes.NewReader(raw))
	if err := cmp.Or(verify("its manifest", raw, digest), err); err != nil {
		return nil, err
	}
	if manifest.Config.Size > maxConfigBytes {
		return nil, errors.New("its configuration is larger than 8 MB")
	}
	if raw, err = image.RawConfigFile(); err != nil {
		return nil, err
	}
	s := &source{digest: digest.String()}
	s.config, err = v1.ParseConfigFile(bytes.NewReader(raw))
	for _, described := range manifest.Layers {
		s.layers = append(s.layers, layer{described.Size, func(progress func(int64)) (io.ReadCloser, error) {
			return openBlob(image, described, progress)
		}})
	}
	return s, cmp.Or(verify("its configuration", raw, manifest.Config.Digest), err)
}

func openBlob(image v1.Image, described v1.Descriptor, progress func(int64)) (io.ReadCloser, error) {
	// Otherwise the image could send box to any address.
	if len(described.URLs) > 0 {
		return nil, errors.New("it is a foreign layer, kept outside the registry")
	}
	stored, err := image.LayerByDigest(described.Digest)
	if err != nil {
		return nil, err
	}
	checked, err := partial.CompressedToLayer(blob{stored, described, progress})
	if err != nil {
		return nil, err
	}
	return checked.Uncompressed()
}

// blob is a layer as it is stored, checked as it is read.
type blob struct {
	partial.CompressedLayer
	described v1.Descriptor
	progress  func(int64)
}

func (b blob) Compressed() (io.ReadCloser, error) {
	stored, err := b.CompressedLayer.Compressed()
	return &checker{counter{ReadCloser: stored, progress: b.progress}, b.described, sha256.New()}, err
}

type counter struct {
	io.ReadCloser
	progress func(int64)
	read     int64
}

func (c *counter) Read(into []byte) (int, error) {
	n, err := c.ReadCloser.Read(into)
	c.read += int64(n)
	c.progress(c.read)
	return n, err
}

type checker struct {
	counter
	described v1.Descriptor
	hash      hash.Hash
}

func (c *checker) Read(into []byte) (int, error) {
	n, err := c.counter.Read(into)
	c.hash.Write(into[:n])
	if err == nil || errors.Is(err, context.Canceled) {
		return n, err
	}
	if c.read < c.described.Size {
		return n, fmt.Errorf("%w after %d of %d bytes (%s)", errCutOff, c.read, c.described.Size, err.Error())
	}
	if got := fmt.Sprintf("sha256:%x", c.hash.Sum(nil)); got != c.described.Digest.String() { // guard: a blob's digest
		return n, wrongDigest("it", got, c.described.Digest)
	}
	return n, err
}
