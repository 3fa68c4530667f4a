package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"box/receipt"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/workspace/layers/pack"
)

// stage is one of the Dockerfile's, or with no steps an image that it names.
type stage struct {
	// base is nil for an image, and for scratch.
	base   *stage
	steps  []step
	config v1.Config
	// variables has the ARGs and the ENVs, as NAME=VALUE. The later of two with one name wins.
	variables variables
	// hasCmd is true once this very stage has set CMD.
	hasCmd bool
	// startLine is that of the last FROM, USER or WORKDIR.
	startLine int
	// layers is complete once the steps are done. It has the newest first.
	layers []string
}

// step is an instruction that can change files. A RUN has both workdir and run.
type step struct {
	line          int
	keyword, text string
	workdir       *pack.Workdir
	run           *Command
	copy          *pack.Copy
	// from is nil if copy is from the context. It then has a stamp, as in pack.Result.
	from  *stage
	stamp string
}

// evaluator turns the stages that a target needs into steps.
type evaluator struct {
	*Builder
	ctx context.Context
	// globals has the ARGs before the first FROM, and declared the names of all.
	globals  variables
	declared map[string]bool
	byIndex  map[int]*stage
	// order has each stage after those that it needs.
	order []*stage
}

// evaluate returns the stages to build, the target last. It fetches the images that they name.
func (b *Builder) evaluate(ctx context.Context) ([]*stage, error) {
	e, file := &evaluator{Builder: b, ctx: ctx, declared: map[string]bool{}, byIndex: map[int]*stage{}}, b.Dockerfile
	target := len(file.stages) - 1
	if b.Target != "" {
		if target = file.find(b.Target); target < 0 {
			return nil, fmt.Errorf("%s has no stage %q; its stages are %s", file.Name, b.Target, file.stageNames())
		}
	}
	for _, side := range []string{"BUILD", "TARGET"} {
		e.globals = append(e.globals, side+"PLATFORM=linux/"+runtime.GOARCH, side+"OS=linux", side+"ARCH="+runtime.GOARCH, side+"VARIANT=")
	}
	for _, arg := range file.args {
		if err := e.declare(&e.globals, arg); err != nil {
			return nil, file.errorAt(lineOf(arg.Location()), err)
		}
	}
	if _, err := e.stage(target); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(b.Args)) {
		if !e.declared[name] {
			b.Warnings = append(b.Warnings, "no ARG takes the build argument "+name)
		}
	}
	return e.order, nil
}

func (d *Dockerfile) stageNames() string {
	var names []string
	for _, s := range d.stages {
		if s.Name != "" {
			names = append(names, s.Name)
		}
	}
	return cmp.Or(receipt.Some(names), "without names")
}

func (e *evaluator) stage(index int) (*stage, error) {
	if s := e.byIndex[index]; s != nil {
		return s, nil
	}
	file, parsed := e.Dockerfile, e.Dockerfile.stages[index]
	for _, command := range parsed.Commands {
		if err := checkSupported(command); err != nil {
			return nil, file.errorAt(lineOf(command.Location()), err)
		}
	}
	s, err := e.begin(index)
	if err != nil {
		return nil, file.errorAt(lineOf(parsed.Location), err)
	}
	for _, command := range parsed.Commands {
		if err := e.apply(s, index, command); err != nil {
			return nil, file.errorAt(lineOf(command.Location()), err)
		}
	}
	e.byIndex[index], e.order = s, append(e.order, s)
	return s, nil
}

// begin does a stage's FROM.
func (e *evaluator) begin(index int) (*stage, error) {
	parsed, expand := e.Dockerfile.stages[index], e.expander(e.globals)
	name, err := expand(parsed.BaseName)
	platform, platformErr := expand(parsed.Platform)
	if err := cmp.Or(err, platformErr, checkPlatform(platform)); err != nil {
		return nil, err
	}
	var base *stage
	switch earlier := e.Dockerfile.find(name); {
	case name == "":
		err = fmt.Errorf("FROM %s names no image; give it a value in an ARG before the first FROM, or with --build-arg", parsed.BaseName)
	case earlier >= 0 && earlier < index:
		base, err = e.stage(earlier)
	default:
		base, err = e.image(e.ctx, name)
	}
	if err != nil {
		return nil, err
	}
	if len(base.config.OnBuild) > 0 {
		return nil, fmt.Errorf("%s has ONBUILD instructions, which are not supported", name)
	}
	s := &stage{base: base, config: *base.config.DeepCopy(), variables: slices.Clone(base.variables), startLine: lineOf(parsed.Location)}
	if _, found := variables(s.config.Env).find("PATH"); !found {
		s.setEnv("PATH", plan.DefaultPath)
	}
	return s, nil
}

func checkPlatform(platform string) error {
	architecture, _, _ := strings.Cut(strings.TrimPrefix(strings.ToLower(platform), "linux/"), "/")
	architecture = cmp.Or(map[string]string{"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}[architecture], architecture)
	if architecture != "" && architecture != "linux" && architecture != runtime.GOARCH { // guard: another platform
		return fmt.Errorf("--platform=%.50s is not supported; box builds only for this machine, linux/%s", platform, runtime.GOARCH)
	}
	return nil
}

// source finds what COPY --from names in the stage of some index.
func (e *evaluator) source(name string, index int) (*stage, error) {
	earlier, err := strconv.Atoi(name)
	if err != nil {
		if earlier = e.Dockerfile.find(name); earlier < 0 {
			return e.image(e.ctx, name)
		}
	}
	if earlier < 0 || earlier >= index {
		return nil, errors.New("--from=" + name + " is no earlier stage")
	}
	return e.stage(earlier)
}
