package build

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/workspace/layers/pack"
)

// format is part of each key. It changes when a step would give other files than the cache has for it.
const format = 1

// do takes a stage one step further. It calls begin once.
func (b *Builder) do(ctx context.Context, s *stage, next step, begin func(cached bool)) error {
	switch {
	case next.run != nil:
		return b.run(ctx, s, next, begin)
	case next.copy != nil:
		return b.copy(ctx, s, next, begin)
	}
	_, err := b.makeWorkdir(ctx, s, next.workdir, begin)
	return err
}

// key names a step's result. A layer's name stands for all the files below the step.
func (b *Builder) key(s *stage, inputs ...any) string {
	return hash(append([]any{format, b.Puller.Owners, s.top()}, inputs...)...)
}

func (s *stage) top() string {
	if len(s.layers) == 0 {
		return ""
	}
	return s.layers[0]
}

// recall takes a step's result from the cache. It returns nil if that has none.
func (b *Builder) recall(s *stage, key string) *cache.Image {
	result := b.Puller.Cache.FindStep(key)
	if result == nil || b.NoCache {
		return nil
	}
	held := b.Puller.Hold(result)
	if held == nil {
		return nil
	}
	b.held, s.layers = append(b.held, held), result.Layers
	return result
}

func (b *Builder) remember(s *stage, key string, user cache.User) error {
	if len(s.layers) == 0 {
		return nil
	}
	return b.Puller.Cache.SaveStep(key, &cache.Image{Layers: s.layers, User: user})
}

// makeWorkdir also comes before each RUN, since an earlier one may have removed the folder.
func (b *Builder) makeWorkdir(ctx context.Context, s *stage, workdir *pack.Workdir, begin func(cached bool)) (cache.User, error) {
	key := b.key(s, *workdir)
	known := b.recall(s, key)
	if begin(known != nil); known != nil {
		return known.User, nil
	}
	packed, err := b.addLayer(ctx, s, func(to io.Writer) (pack.Result, error) {
		return b.Pack(ctx, pack.Task{Owners: b.Puller.Owners, Onto: b.Puller.Cache.Folders(s.layers), Workdir: workdir}, to)
	})
	if err != nil {
		return cache.User{}, err
	}
	return packed.User, b.remember(s, key, packed.User)
}

func (b *Builder) run(ctx context.Context, s *stage, next step, begin func(cached bool)) error {
	key := b.key(s, *next.workdir, *next.run) // guard: a RUN's key
	known := b.recall(s, key)
	if begin(known != nil); known != nil {
		return nil
	}
	user, err := b.makeWorkdir(ctx, s, next.workdir, func(bool) {})
	if err != nil {
		return err
	} else if len(s.layers) == 0 {
		return errors.New("the image has no files yet, so there is nothing to run")
	}
	_, err = b.addLayer(ctx, s, func(to io.Writer) (pack.Result, error) {
		// With no WorkDir, the jail would make an empty workspace to start in.
		return b.Run(ctx, &cache.Image{
			Reference: fmt.Sprintf("%s, line %d", b.Dockerfile.Name, next.line), Digest: "sha256:" + s.top(), Built: true,
			Layers: s.layers, Env: next.run.Env, User: user, Owners: b.Puller.Owners, Start: &cache.Start{WorkDir: "/"},
		}, next.run, to)
	})
	if err != nil {
		return err
	}
	return b.remember(s, key, user)
}

// stampContext looks at the sources of all the copies from the context, in one worker. So one that is missing stops the build at once.
func (b *Builder) stampContext(ctx context.Context, stages []*stage) error {
	var steps []*step
	var task pack.Task
	for _, s := range stages {
		for i := range s.steps {
			if next := &s.steps[i]; next.copy != nil && next.from == nil {
				next.copy.From = b.Context
				steps, task.Stamp = append(steps, next), append(task.Stamp, next.copy)
			}
		}
	}
	if len(steps) == 0 {
		return nil
	}
	result, err := b.Pack(ctx, task, io.Discard)
	for i, next := range steps {
		if i >= len(result.Stamps) {
			return b.failed(ctx, next, err)
		}
		next.stamp = result.Stamps[i]
	}
	return err
}

// copy has two keys. The first is quick to learn, and changes whenever a source may have. The second is of the content.
func (b *Builder) copy(ctx context.Context, s *stage, next step, begin func(cached bool)) error {
	if next.from != nil {
		next.copy.From = pack.Source{Folders: b.Puller.Cache.Folders(next.from.layers)}
	}
	quick, isStamped := b.key(s, *next.copy, next.stamp), next.from != nil || next.stamp != "" // guard: a COPY's key
	if isStamped && b.recall(s, quick) != nil {
		begin(true)
		return nil
	}
	var key string
	packed, err := b.addLayer(ctx, s, func(to io.Writer) (pack.Result, error) {
		packed, err := b.Pack(ctx, pack.Task{Owners: b.Puller.Owners, Onto: b.Puller.Cache.Folders(s.layers), Copy: next.copy}, to)
		key = b.key(s, packed.Content)
		isKnown := err == nil && b.recall(s, key) != nil
		if begin(isKnown); isKnown {
			packed.Entries = 0 // the stage has the layer now
		}
		return packed, err
	})
	if err == nil {
		err = b.remember(s, key, cache.User{})
	}
	// The context may have changed since it was stamped.
	if err != nil || !isStamped || next.from == nil && !slices.Equal(packed.Stamps, []string{next.stamp}) {
		return err
	}
	return b.remember(s, quick, cache.User{})
}

// addLayer unpacks the tar that write makes, unless that has no entries. It goes through a
// file, since a layer's name is needed first and comes from the tar's digest.
func (b *Builder) addLayer(ctx context.Context, s *stage, write func(io.Writer) (pack.Result, error)) (pack.Result, error) {
	tar, err := os.CreateTemp(b.Puller.Cache.Dir, "step-")
	if err != nil {
		return pack.Result{}, err
	}
	defer tar.Close()
	_ = os.Remove(tar.Name()) // so that a kill leaves nothing
	packed, err := write(tar)
	if err != nil || packed.Entries == 0 {
		return packed, err
	}
	if len(s.layers) >= cache.MaxLayers { // guard: a built image's layers
		return packed, fmt.Errorf("the image has %d layers already, which is the most; join some of its RUN steps with &&", cache.MaxLayers)
	}
	held, err := b.Puller.Add(ctx, s.layers, packed.Digest, io.NewSectionReader(tar, 0, math.MaxInt64))
	if err == nil {
		b.held, s.layers = append(b.held, held), held.Layers
	}
	return packed, err
}
