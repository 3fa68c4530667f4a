package build

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"box/policy"
	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/image/pull"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/workspace/layers/pack"
)

// Builder does one build.
type Builder struct {
	Dockerfile *Dockerfile
	Context    pack.Source
	Args       map[string]string
	// Target names a stage, or with "" the last.
	Target  string
	NoCache bool
	// Puller has the cache, and the owners of the image's files.
	Puller *pull.Puller
	// Pack does a task in a worker.
	Pack func(ctx context.Context, task pack.Task, to io.Writer) (pack.Result, error)
	// Run runs a command in a jail of an image, and packs what it changed.
	Run func(ctx context.Context, image *cache.Image, command *Command, to io.Writer) (pack.Result, error)
	// Begin is told of each step, once it is known whether the cache has it.
	Begin func(Step)
	// Warnings is for the caller to read afterwards.
	Warnings []string

	// held keeps every layer that the build has used from being pruned.
	held   []*pull.Held
	images map[string]*stage
}

// Step is an instruction that can change files.
type Step struct {
	Number, Total, Line int
	Text                string
	Cached              bool
}

// Release ends the hold on the built image's layers.
func (b *Builder) Release() {
	for _, held := range b.held {
		held.Release()
	}
}

// Build returns an image that has no reference yet.
func (b *Builder) Build(ctx context.Context) (*cache.Image, error) {
	b.images = map[string]*stage{"scratch": {}}
	stages, err := b.evaluate(ctx)
	if err == nil {
		err = b.stampContext(ctx, stages)
	}
	if err != nil {
		return nil, err
	}
	var progress Step
	for _, s := range stages {
		progress.Total += len(s.steps)
	}
	for _, s := range stages {
		s.layers = s.base.layers
		for _, next := range s.steps {
			progress.Number, progress.Line, progress.Text = progress.Number+1, next.line, next.text
			begin := func(cached bool) { progress.Cached = cached; b.Begin(progress) }
			if err := b.do(ctx, s, next, begin); err != nil {
				return nil, b.failed(ctx, &next, err)
			}
		}
	}
	return b.finish(ctx, stages[len(stages)-1])
}

func (b *Builder) failed(ctx context.Context, at *step, err error) error {
	return b.Dockerfile.errorAt(at.line, fmt.Errorf("%s: %w", at.keyword, cmp.Or(context.Cause(ctx), err)))
}

func (b *Builder) finish(ctx context.Context, s *stage) (*cache.Image, error) {
	user, err := b.makeWorkdir(ctx, s, s.workdir(), func(bool) {})
	if err == nil && len(s.layers) == 0 {
		err = errors.New("the image has no files")
	}
	if err != nil {
		return nil, b.Dockerfile.errorAt(s.startLine, err)
	}
	image := &cache.Image{Layers: s.layers, User: user, Owners: b.Puller.Owners, Built: true}
	pull.Configure(image, s.config)
	image.Digest = "sha256:" + hash(s.layers[0], string(image.Config))
	return image, nil
}

// image holds one that FROM or --from names.
func (b *Builder) image(ctx context.Context, spelled string) (*stage, error) {
	if s := b.images[spelled]; s != nil {
		return s, nil
	}
	reference, err := b.reference(spelled)
	if err != nil {
		return nil, err
	}
	held, err := b.Puller.Get(ctx, reference, false)
	if err != nil {
		return nil, err
	}
	b.held, b.Warnings = append(b.held, held), append(b.Warnings, held.Warnings...)
	s := &stage{layers: held.Layers}
	if s.config, err = configOf(held.Image); err != nil {
		return nil, fmt.Errorf("image %s: its record is damaged; `box pull` renews it", reference)
	}
	b.images[spelled], s.variables = s, s.config.Env
	return s, nil
}

func configOf(image *cache.Image) (config v1.Config, err error) {
	err = json.Unmarshal(image.Config, &config)
	return config, err
}

// reference reads a name as --image does. A path starts at the context, and a bare name is never a path.
func (b *Builder) reference(spelled string) (string, error) {
	p, context := policy.Default(), b.Context.Folders[0]
	if p.Set("image", spelled, "", "FROM") != nil {
		if err := p.Set("image", spelled, context, "FROM"); err != nil {
			return "", err
		}
	}
	// Any folder with bin or lib passes for a root, as ~/.local does. A stranger's Dockerfile must not read those.
	folder := plan.Destination(p.Image)
	// Only a folder has ".", which Join would drop.
	has := func(name string) bool { _, err := os.Lstat(folder + "/" + name); return err == nil }
	if filepath.IsAbs(p.Image) && has(".") && !plan.Within(folder, context) && !has("oci-layout") && !has("bin/sh") { // guard: a folder outside the context is no image
		return "", fmt.Errorf("%s is outside the context, and is no OCI layout and no system with a bin/sh", p.Image)
	}
	return p.Image, nil
}

// hash takes values that hold no pointer.
func hash(parts ...any) string {
	sum := sha256.New()
	for _, part := range parts {
		// Unlike JSON, this keeps bytes apart that are not UTF-8.
		_, _ = fmt.Fprintf(sum, "%#v\n", part)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}
