package sandbox

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/image/pull"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/worker"
)

// BuiltImage is one that Build has named. No prune removes it.
type BuiltImage struct {
	Reference string    `json:"reference"`
	Digest    string    `json:"digest"`
	Layers    int       `json:"layers"`
	BuiltAt   time.Time `json:"built_at"`
}

// ListImages returns the built images, by name.
func ListImages() ([]BuiltImage, error) {
	images, err := cache.Open()
	if err != nil {
		return nil, err
	}
	var all []BuiltImage
	for _, image := range images.ListBuilt() {
		all = append(all, BuiltImage{image.Reference, image.Digest, len(image.Layers), image.Time.UTC().Truncate(time.Second)})
	}
	slices.SortFunc(all, func(a, b BuiltImage) int { return strings.Compare(a.Reference, b.Reference) })
	return all, nil
}

// RemoveImage forgets a built image, and deletes the layers that no other image, box or run has.
func RemoveImage(ctx context.Context, name string) (freed int64, err error) {
	task := worker.Task{Op: worker.Prune, MaxAge: math.MaxInt64}
	if task.Store, err = store.Open(); err != nil {
		return 0, err
	}
	if task.Unpacking.Cache, err = cache.Open(); err != nil {
		return 0, err
	}
	if err := pull.RemoveBuilt(task.Unpacking.Cache, name); err != nil {
		return 0, err
	}
	result, err := perform(ctx, task, nil, nil)
	return result.Bytes, err
}
