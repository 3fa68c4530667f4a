package cmd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"box/receipt"
	"box/sandbox"
)

// buildKeyFlags are the key flags that mean something to a build.
var buildKeyFlags = []string{"timeout", "cpu-time", "cpus", "memory", "pids", "disk", "output", "strict", "hide", "allow-net", "audit", "sign"}

type buildFlags struct {
	projectFlags
	sandbox.BuildOptions
	args        []string
	json, quiet bool
}

func newBuild() *cobra.Command {
	var f buildFlags
	c := &cobra.Command{
		Use:   "build -t NAME [flags] [DIR]",
		Short: "Build an image from a Dockerfile, for --image NAME",
		Long: `Build an image from DIR's Dockerfile, with no daemon and no root. Each RUN is a jail
with the policy's limits, and no network but what you allow. COPY and ADD read only
DIR, by default this folder. Steps that were done before come from the cache.

The exit code is that of a RUN that failed, or 125 for any other failure.`,
		Example: `  box build -t task --allow-net deb.debian.org --allow-net @pypi
  box run --image task --image-workspace /app -- pytest
  box build -t task:2 -f ci/Dockerfile --build-arg VERSION=2 --layout task-oci .`,
		Args: atMost(1),
		RunE: func(c *cobra.Command, args []string) error { return f.build(c.Context(), firstOrEmpty(args)) },
	}
	flags := c.Flags()
	flags.StringVarP(&f.Name, "tag", "t", "", "`NAME` or NAME:TAG of the image")
	flags.StringVarP(&f.File, "file", "f", "", "the Dockerfile's `PATH`, or - for stdin (default: DIR/Dockerfile)")
	flags.StringArrayVar(&f.args, "build-arg", nil, "give an ARG a value, as `NAME=VALUE`, or as NAME for your variable's; repeatable")
	flags.StringVar(&f.Target, "target", "", "the `STAGE` to build (default: the last)")
	flags.BoolVar(&f.NoCache, "no-cache", false, "do every step again")
	flags.StringVar(&f.Layout, "layout", "", "also write the image to `DIR`, as an OCI layout")
	var others []string
	for _, k := range keyFlags {
		if !slices.Contains(buildKeyFlags, k.name) {
			others = append(others, k.name)
		}
	}
	f.registerKeys(flags, others...)
	flags.Lookup("sign").Hidden = true
	flags.StringVarP(&f.file, "policy", "p", "", "policy `FILE` (default: the nearest sandbox.toml)")
	flags.BoolVar(&f.json, "json", false, "print the result as JSON, with the receipt of each RUN")
	flags.BoolVarP(&f.quiet, "quiet", "q", false, "show neither the steps nor what they print")
	return c
}

func (f *buildFlags) build(ctx context.Context, dir string) error {
	if f.Name == "" && f.Layout == "" {
		return errors.New("the image needs a name; the form is `box build -t NAME [DIR]`")
	}
	f.Context, f.Args = dir, map[string]string{}
	for _, arg := range f.args {
		name, value, isSet := strings.Cut(arg, "=")
		if name == "" {
			return fmt.Errorf("--build-arg %q has no name; the form is NAME=VALUE", arg)
		} else if !isSet {
			value, isSet = os.LookupEnv(name)
		}
		if isSet {
			f.Args[name] = value
		}
	}
	if f.File == "-" {
		// It is read here, while Ctrl-C still ends box at once.
		text, err := io.ReadAll(io.LimitReader(os.Stdin, 4<<20))
		if err != nil {
			return err
		}
		f.File, f.Dockerfile = "stdin", bytes.NewReader(text)
	}
	output := &lineEnder{Writer: os.Stderr}
	if !f.quiet {
		f.Output, f.Pulling = output, new(progressMeter).showPull
		f.Progress = func(step sandbox.BuildStep, number, total int) { output.endLine(); say(stepLine(step, number, total)) }
	}
	result := &sandbox.BuildResult{Reference: f.Name, Steps: []sandbox.BuildStep{}, Warnings: []string{}}
	p, err := f.projectForPrograms("build")
	if err == nil {
		err = refuseSigning(p.policy, "box build")
	}
	if err == nil {
		f.Workspace = p.workspace
		ctx = untilSignal(ctx)
		result, err = sandbox.Build(ctx, p.policy, f.BuildOptions)
	}
	output.endLine()
	return f.report(result, err, context.Cause(ctx))
}

func stepLine(step sandbox.BuildStep, number, total int) string {
	const longest = 120
	line := fmt.Sprintf("[%d/%d] %.*s", number, total, longest, step.Instruction)
	if len([]rune(step.Instruction)) > longest {
		line += "…"
	}
	if step.Cached {
		line += " (cached)"
	}
	return line
}

func (f *buildFlags) report(result *sandbox.BuildResult, failure, canceled error) error {
	for _, warning := range result.Warnings {
		say(warning)
	}
	outcome := struct {
		*sandbox.BuildResult
		ExitCode int    `json:"exit_code"`
		Error    string `json:"error,omitempty"`
	}{BuildResult: result}
	if failure == nil {
		var lines []string
		if f.Name != "" {
			lines = append(lines, f.Name+" is "+result.Digest)
		}
		if f.Layout != "" {
			lines = append(lines, "wrote "+result.LayoutDigest+" to the layout "+f.Layout)
		}
		return printResult(f.json, outcome, lines...)
	}
	outcome.ExitCode, outcome.Error = receipt.ExitBoxFailed, failure.Error()
	if signal, ok := errors.AsType[signalError](canceled); ok {
		outcome.ExitCode = receipt.ExitSignalBase + int(signal)
	} else if n := len(result.Steps); n > 0 && result.Steps[n-1].Receipt != nil {
		outcome.ExitCode = cmp.Or(result.Steps[n-1].Receipt.ExitCode, outcome.ExitCode)
	}
	say(outcome.Error)
	return cmp.Or(printResult(f.json, outcome), error(exitCode(outcome.ExitCode)))
}

type signalError syscall.Signal

func (signalError) Error() string { return "canceled; the steps before it stay in the cache" }

// untilSignal returns a context that ends with a signalError.
func untilSignal(parent context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(parent)
	go func() { cancel(signalError((<-catchSignals()).(syscall.Signal))) }()
	return ctx
}

// lineEnder lets box's next message start a line of its own.
type lineEnder struct {
	io.Writer
	isOpen bool
}

func (w *lineEnder) Write(text []byte) (int, error) {
	if len(text) > 0 {
		w.isOpen = text[len(text)-1] != '\n'
	}
	return w.Writer.Write(text)
}

func (w *lineEnder) endLine() {
	if w.isOpen {
		_, _ = w.Write([]byte("\n")) // there is nowhere left to complain
	}
}
