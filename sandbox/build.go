package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/image/build"
	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/image/pull"
	"box/sandbox/internal/plan"
)

// BuildOptions says what Build makes, and from what. It needs a Name, a Layout or both.
type BuildOptions struct {
	// Name is what a policy's Image then calls it, such as app or app:1.
	Name string
	// Layout is a folder to write the image to, as an OCI layout.
	Layout string
	// Context is the folder that COPY and ADD read, by default the current one.
	Context string
	// File is the Dockerfile's path, by default Dockerfile in the context. Dockerfile, if it is not nil, is read in its place.
	File       string
	Dockerfile io.Reader
	// Args has values for ARG.
	Args map[string]string
	// Target is the stage to build, by default the last.
	Target  string
	NoCache bool
	// Workspace is the folder that the policy's rules to hide start from, by default the context.
	Workspace string

	// Output takes what each RUN prints. Progress is told of each step as it begins, and Pulling is as in Command. Each may be nil.
	Output   io.Writer
	Progress func(step BuildStep, number, total int)
	Pulling  func(done, total int64)
}

// BuildResult is what a build did, as far as it came.
type BuildResult struct {
	// Reference is the Name. Digest is "" unless the image is complete.
	Reference string `json:"reference"`
	Digest    string `json:"digest"`
	// LayoutDigest is that of the manifest in the Layout.
	LayoutDigest string      `json:"layout_digest,omitempty"`
	Steps        []BuildStep `json:"steps"`
	Warnings     []string    `json:"warnings"`
}

// BuildStep is a RUN, a COPY, an ADD or a WORKDIR.
type BuildStep struct {
	Line        int    `json:"line"`
	Instruction string `json:"instruction"`
	Cached      bool   `json:"cached"`
	// Receipt is nil unless the step ran a command.
	Receipt *receipt.Receipt `json:"receipt,omitempty"`
}

// Build makes a multi-user image from a Dockerfile. Each RUN is a jail with the policy's limits, network, secrets and rules
// for commands and system calls, but with no host folder or variable. What the policy hides is left out of the context.
//
// There is always a result. If a RUN failed, the last step has its receipt.
func Build(ctx context.Context, p *policy.Policy, options BuildOptions) (*BuildResult, error) {
	j := &buildJob{BuildOptions: options, result: &BuildResult{Reference: options.Name, Steps: []BuildStep{}, Warnings: []string{}}}
	j.builder = &build.Builder{Target: j.Target, NoCache: j.NoCache, Pack: packInWorker, Run: j.run, Begin: j.begin}
	defer j.builder.Release()
	err := inOrder(j.checkNames, j.readFiles, func() error { return j.takePolicy(p) }, j.openCache, func() error { return j.build(ctx) })
	j.result.Warnings = append(j.result.Warnings, j.builder.Warnings...)
	return j.result, err
}

// buildJob is the caller's side of one build.
type buildJob struct {
	BuildOptions
	// policy is that of a RUN.
	policy        *policy.Policy
	fullName, tag string
	builder       *build.Builder
	result        *BuildResult
}

func (j *buildJob) checkNames() (err error) {
	if j.Layout != "" {
		if j.tag, err = "latest", build.CheckLayout(j.Layout); err != nil || j.Name == "" {
			return err
		}
	} else if j.Name == "" {
		return errors.New("the image needs a name, or a folder to be written to")
	}
	if j.fullName, j.tag, err = pull.ParseName(j.Name); err != nil {
		return err
	}
	if p := policy.Default(); p.Set("image", j.Name, "", "") != nil || p.Image != j.Name {
		return fmt.Errorf("--image would take %q for a path; choose a name such as app or app:1", j.Name)
	}
	return nil
}

func (j *buildJob) readFiles() (err error) {
	spelled := cmp.Or(j.Context, ".")
	if info, err := os.Stat(spelled); err != nil || !info.IsDir() {
		return fmt.Errorf("the context %s is no folder; a Dockerfile of another name goes after -f", spelled)
	}
	if j.Context, err = filepath.Abs(spelled); err != nil {
		return err
	}
	j.Context = plan.Destination(j.Context)
	name, text := cmp.Or(j.File, filepath.Join(spelled, "Dockerfile")), []byte(nil)
	switch {
	case j.Dockerfile != nil:
		text, err = build.ReadText(j.Dockerfile)
	case j.File != "":
		text, err = readText(j.File)
	default:
		text, err = build.ReadInContext(j.Context, "Dockerfile")
	}
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", name, err)
	}
	if j.builder.Dockerfile, err = build.Parse(name, text); err != nil {
		return err
	}
	return j.readIgnoreFile(name + ".dockerignore")
}

func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	return build.ReadText(file)
}

// readIgnoreFile prefers the Dockerfile's own to the context's.
func (j *buildJob) readIgnoreFile(name string) error {
	text, err := build.ReadInContext(filepath.Dir(name), filepath.Base(name))
	if errors.Is(err, fs.ErrNotExist) || j.Dockerfile != nil {
		name = ".dockerignore"
		if text, err = build.ReadInContext(j.Context, name); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	context := &j.builder.Context
	if context.Folders, context.IsContext = []string{j.Context}, true; err == nil {
		context.Ignore, err = ignorefile.ReadAll(bytes.NewReader(text))
	}
	if err == nil {
		_, err = patternmatcher.New(context.Ignore)
	}
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", name, err)
	}
	return nil
}

// takePolicy keeps what holds a command in, and drops what would show it the host.
func (j *buildJob) takePolicy(given *policy.Policy) error {
	if given == nil {
		return errors.New("there is no policy; start from policy.Default")
	}
	if err := given.Validate(); err != nil {
		return err
	}
	j.policy = given.Clone()
	j.policy.Filesystem, j.policy.Env = policy.Filesystem{Changes: policy.Hold, NoWorkspace: true}, policy.Env{} // guard: a RUN has no grant
	j.policy.Image, j.policy.User, j.policy.MultiUser, j.policy.Network.Publish = "built", "", true, nil
	r := newRun(given, Command{Dir: j.Context})
	if err := inOrder(r.sealSecrets, r.openStore); err != nil {
		return err
	}
	j.builder.Args = maps.Clone(j.Args)
	for name, value := range j.Args {
		j.builder.Args[name] = r.secrets.Seal([]string{value})[0] // guard: a secret in a build argument
	}
	return j.findHidden(r)
}

// findHidden lists what no jail would see in the context, which COPY must not bring into one.
func (j *buildJob) findHidden(r *run) error {
	if _, err := cache.Open(); err != nil {
		return err
	}
	caller, hiding := r.withoutSecrets(describeCaller(r.command, r.store)), policy.Default()
	if workspace, _ := filepath.Abs(j.Workspace); j.Workspace != "" && plan.Within(j.Context, plan.Destination(workspace)) {
		caller.Workspace = workspace
	}
	// With an image, the plan looks for none of the host's tools.
	caller.Image, hiding.Filesystem.Hide = &cache.Image{}, r.policy.Filesystem.Hide
	pl, err := plan.New(hiding, caller, "")
	if err != nil {
		return fmt.Errorf("cannot use the context: %w", err)
	}
	hidden := pl.Secret
	for _, at := range pl.Hidden {
		hidden = append(hidden, filepath.Join(pl.Workspace, at))
	}
	for _, home := range pl.Homes {
		entries, _ := plan.DotEntries(filepath.Join(pl.Workspace, home)) // COPY cannot list it either
		for _, entry := range entries {
			hidden = append(hidden, filepath.Join(pl.Workspace, home, entry.Name()))
		}
	}
	for _, path := range hidden {
		if at, isInside := strings.CutPrefix(path, j.Context+"/"); isInside {
			j.builder.Context.Hidden = append(j.builder.Context.Hidden, at)
		}
	}
	return nil
}

func (j *buildJob) openCache() (err error) {
	if j.builder.Puller, err = newPuller(j.Pulling); err == nil {
		j.builder.Puller.Owners, err = useSubordinateIDs()
	}
	return err
}

func (j *buildJob) build(ctx context.Context) error {
	image, err := j.builder.Build(ctx)
	if err != nil {
		return err
	}
	if image.Reference, image.Exact = j.Name, j.Name; j.Name != "" {
		if err := j.builder.Puller.Cache.SaveBuilt(j.fullName, image); err != nil {
			return err
		}
	}
	if j.result.Digest = image.Digest; j.Layout == "" {
		return nil
	}
	if j.result.LayoutDigest, err = j.builder.WriteLayout(ctx, image, j.Layout, j.tag); err != nil {
		return fmt.Errorf("write the layout %s: %w", j.Layout, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

func (j *buildJob) begin(step build.Step) {
	begun := BuildStep{Line: step.Line, Instruction: step.Text, Cached: step.Cached}
	if j.result.Steps = append(j.result.Steps, begun); j.Progress != nil {
		j.Progress(begun, step.Number, step.Total)
	}
}
