package pull

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"box/sandbox/internal/image/cache"
)

// ParseName returns a built image's full name, in which app and docker.io/library/app:latest are the same, and its tag.
func ParseName(spelled string) (full, tag string, err error) {
	parsed, err := name.NewTag(spelled)
	if err != nil || filepath.IsAbs(spelled) {
		return "", "", fmt.Errorf("%.200q is no name such as app or app:1, in lower case", spelled)
	}
	return parsed.Name(), parsed.TagStr(), nil
}

// holdBuilt returns nil if no image was built under that name.
func (p *Puller) holdBuilt(reference string, refresh bool) (*Held, error) {
	full, _, err := ParseName(reference)
	if err != nil {
		return nil, nil
	}
	image, err := p.Cache.FindBuilt(full)
	switch {
	case image == nil:
		return nil, err
	case refresh:
		return nil, fmt.Errorf("it was built here, so there is nothing to fetch; after `box rmi %s`, the name is the registry's", reference)
	case p.Owners.Many() && p.Owners != image.Owners:
		return nil, errors.New("it was built with other subordinate ids than you have now; build it again")
	}
	held := p.Hold(image)
	if image.Reference = reference; held == nil {
		return nil, errLostBuild
	}
	return held, nil
}

var errLostBuild = errors.New("it was built here, and the cache has lost its files; build it again")

// RemoveBuilt forgets a built image.
func RemoveBuilt(images cache.Cache, spelled string) error {
	full, _, err := ParseName(spelled)
	if err == nil {
		err = images.RemoveBuilt(full)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("no image was built as %s; see `box images`", spelled)
	}
	return err
}

// Configure gives an image what its configuration says.
func Configure(image *cache.Image, config v1.Config) {
	image.Env, image.Start = config.Env, &cache.Start{WorkDir: config.WorkingDir, Entrypoint: config.Entrypoint, Cmd: config.Cmd}
	if image.Owners.Many() {
		image.Config, _ = json.Marshal(config) // it has only plain values
	}
}

// Add unpacks a build's tar on top of some layers, which the caller holds.
func (p *Puller) Add(ctx context.Context, below []string, digest string, tar io.Reader) (*Held, error) {
	parent := append(below[:len(below):len(below)], cache.FirstBelow(p.Owners))[0]
	u := cache.Unpacking{Cache: p.Cache, Name: cache.LayerName(parent, digest), Digest: digest, Below: below, Owners: p.Owners}
	lock, err := p.addLayer(ctx, u, func() (io.ReadCloser, error) { return io.NopCloser(tar), nil })
	if err != nil {
		return nil, err
	}
	return &Held{&cache.Image{Layers: append([]string{u.Name}, below...)}, lock}, nil
}
