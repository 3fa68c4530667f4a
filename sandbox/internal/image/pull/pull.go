// Package pull brings an image into the cache, from a registry or the disk. It runs in
// box's first process, so that a registry's credentials never reach a supervisor or a jail.
package pull

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/jail/idmap"
)

// claimPause is how long to wait before looking again at a layer that another box is unpacking.
const claimPause = 50 * time.Millisecond

// retryPause doubles with each try.
const retryPause = 500 * time.Millisecond

// Puller fills one cache.
type Puller struct {
	Cache cache.Cache
	// Unpack runs Unpacking.Do in another process, which must keep the claim open too.
	Unpack func(ctx context.Context, u cache.Unpacking, tar io.Reader, claim *os.File) error
	// Progress is told how many of the image's bytes have come. It may be nil.
	Progress func(done, total int64)
	// Owners is zero unless the image is wanted with many users.
	Owners idmap.Owners
	// NeedsStart fetches an image again if its record has no Start.
	NeedsStart bool
}

// Held is an image that cannot be pruned until it is released.
type Held struct {
	*cache.Image
	lock *os.File
}

// Release lets the image be pruned again. h may be nil.
func (h *Held) Release() {
	if h != nil {
		_ = h.lock.Close()
	}
}

// Hold returns nil if the cache lacks one of the layers.
func (p *Puller) Hold(image *cache.Image) *Held {
	if lock := p.Cache.Hold(image.Layers); lock != nil {
		return &Held{image, lock}
	}
	return nil
}

// Get returns the image of a reference. A registry is asked only if the cache lacks it, or with refresh.
// A built image comes first, and has many users whatever Owners is.
func (p *Puller) Get(ctx context.Context, reference string, refresh bool) (held *Held, err error) {
	if held, err = p.holdBuilt(reference, refresh); err != nil {
		return nil, fmt.Errorf("image %s: %w", reference, err)
	} else if held != nil { // guard: a built name asks no registry
		return held, nil
	}
	stamp, err := stampOf(reference, p.Cache)
	known := p.Cache.Find(reference, p.Owners.Many())
	if err == nil && known != nil && known.Stamp == stamp && known.Owners == p.Owners && (known.Start != nil || !p.NeedsStart) && !refresh {
		if held = p.Hold(known); held != nil {
			return held, nil
		}
	}
	if err == nil {
		held, err = p.fetch(ctx, reference)
	}
	if err == nil {
		held.Stamp = stamp
		if err = p.Cache.Save(held.Image); err != nil {
			held.Release()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("image %s: %w", reference, err)
	}
	return held, nil
}

// HoldAgain holds an image that was fetched before, and fetches that very one again if the cache has lost it.
func (p *Puller) HoldAgain(ctx context.Context, image *cache.Image) (*Held, error) {
	if held := p.Hold(image); held != nil {
		return held, nil
	}
	if image.Built { // guard: a lost build is not fetched
		return nil, fmt.Errorf("image %s: %w", image.Reference, errLostBuild)
	}
	held, err := p.fetch(ctx, image.Exact)
	if err == nil && !slices.Equal(held.Layers, image.Layers) {
		held.Release()
		err = errors.New("it has changed since")
	}
	if err != nil {
		return nil, fmt.Errorf("the cache has lost image %s, and it cannot be fetched again: %w", image.Exact, err)
	}
	held.Image = image
	return held, nil
}

// MakeCopy adds a held image's Copy to the cache, unless it has none or that is there.
func (p *Puller) MakeCopy(ctx context.Context, image *cache.Image) error {
	if image.Copy == (cache.Copy{}) {
		return nil
	}
	u := cache.Unpacking{Cache: p.Cache, Name: image.CopyName(), Below: image.Layers, Owners: image.Owners, Copy: image.Copy}
	lock, err := p.addLayer(ctx, u, func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("")), nil })
	if err != nil {
		return fmt.Errorf("image %s: %w", image.Reference, err)
	}
	return lock.Close()
}

func (p *Puller) fetch(ctx context.Context, reference string) (*Held, error) {
	from, err := open(ctx, reference, p.Owners)
	if err != nil {
		return nil, err
	}
	defer from.temporary.Close()
	if err := check(from.config, len(from.layers)); err != nil {
		return nil, err
	}
	config := from.config.Config
	held := &Held{Image: &cache.Image{Reference: reference, Exact: from.exact, Digest: from.digest, Warnings: from.warnings, Owners: p.Owners}}
	Configure(held.Image, config)
	if err = p.addLayers(ctx, held, from); err == nil {
		held.User, err = cache.ResolveUser(p.Cache.Folders(held.Layers), config.User)
	}
	if err != nil {
		held.Release()
		return nil, err
	}
	return held, nil
}

func check(config *v1.ConfigFile, layers int) error {
	switch {
	case config.OS != "" && config.OS != "linux" || config.Architecture != "" && config.Architecture != runtime.GOARCH:
		return fmt.Errorf("wrong architecture: it is for %.20s/%.20s, and this machine is linux/%s", config.OS, config.Architecture, runtime.GOARCH)
	case layers == 0 || layers > cache.MaxLayers:
		return fmt.Errorf("it has %d layers, and box takes from 1 to %d", layers, cache.MaxLayers)
	case layers != len(config.RootFS.DiffIDs):
		return fmt.Errorf("it has %d layers, and its configuration lists %d; it may be an artifact and no image", layers, len(config.RootFS.DiffIDs))
	}
	return nil
}

func (p *Puller) addLayers(ctx context.Context, held *Held, from *source) error {
	var done, total int64
	for _, l := range from.layers {
		total += max(l.size, 0)
	}
	report := func(int64, int64) {}
	if p.Progress != nil {
		report = p.Progress
		defer report(total, total)
	}
	below := cache.FirstBelow(p.Owners)
	for i, l := range from.layers {
		digest := from.config.RootFS.DiffIDs[i].String()
		u := cache.Unpacking{Cache: p.Cache, Name: cache.LayerName(below, digest), Digest: digest, Below: held.Layers, Owners: p.Owners}
		open := func() (io.ReadCloser, error) {
			return l.open(func(read int64) { report(done+min(read, l.size), total) })
		}
		lock, err := p.addLayer(ctx, u, open)
		for tried := 0; tried < from.retries && errors.Is(err, errCutOff); tried++ {
			select {
			case <-time.After(retryPause << tried):
			case <-ctx.Done():
			}
			lock, err = p.addLayer(ctx, u, open)
		}
		if err != nil {
			return fmt.Errorf("layer %d of %d: %w", i+1, len(from.layers), err)
		}
		// Holding the newest layer also keeps those below it from being pruned.
		held.Release()
		below, done = u.Name, done+l.size
		held.lock, held.Layers = lock, append([]string{u.Name}, held.Layers...)
	}
	return nil
}

// addLayer unpacks a layer, unless the cache has it or another box is unpacking it, and returns its Hold.
func (p *Puller) addLayer(ctx context.Context, u cache.Unpacking, open func() (io.ReadCloser, error)) (*os.File, error) {
	for ctx.Err() == nil {
		if lock := p.Cache.Hold([]string{u.Name}); lock != nil {
			return lock, nil
		}
		claim, err := p.Cache.Claim(u.Name)
		if claim == nil && err == nil {
			time.Sleep(claimPause)
			continue
		}
		if err != nil {
			return nil, err
		}
		tar, err := open()
		if err == nil {
			err = p.Unpack(ctx, u, tar, claim)
			_ = tar.Close()
		}
		if _ = claim.Close(); err != nil {
			return nil, err
		}
	}
	return nil, context.Cause(ctx)
}
