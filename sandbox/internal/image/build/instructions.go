package build

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"box/sandbox/internal/plan"
	"box/sandbox/internal/workspace/layers/pack"
)

// ScriptName is that of a Command's Script among box's own files in the jail.
const ScriptName = "script"

// Command is what a RUN starts.
type Command struct {
	Args, Env []string
	Dir       string
	// Script is a heredoc that has an interpreter of its own.
	Script string
	// Offline takes away the network that the policy allows.
	Offline bool
}

// apply adds an instruction to the stage of some index.
func (e *evaluator) apply(s *stage, index int, command instructions.Command) (err error) {
	if arg, ok := command.(*instructions.ArgCommand); ok {
		return e.declare(&s.variables, arg)
	}
	if c, ok := command.(instructions.SupportsSingleWordExpansion); ok {
		if err := c.Expand(e.expander(s.variables)); err != nil {
			return err
		}
	}
	next := step{line: lineOf(command.Location()), keyword: strings.ToUpper(command.Name()), text: strings.Join(strings.Fields(fmt.Sprint(command)), " ")}
	switch c := command.(type) {
	case *instructions.RunCommand:
		next.workdir = s.workdir()
		next.run, err = s.command(c)
	case *instructions.WorkdirCommand:
		s.config.WorkingDir, s.startLine = s.absolute(c.Path), next.line
		next.workdir = s.workdir()
	case *instructions.CopyCommand:
		next.copy, err = e.copyOf(s, c.SourcesAndDest, pack.Copy{Chown: c.Chown, Chmod: c.Chmod, Exclude: c.ExcludePatterns})
		if c.From != "" && err == nil {
			next.from, err = e.source(c.From, index)
		}
	case *instructions.AddCommand:
		next.copy, err = e.copyOf(s, c.SourcesAndDest, pack.Copy{Chown: c.Chown, Chmod: c.Chmod, Exclude: c.ExcludePatterns, Unpack: c.Unpack == nil || *c.Unpack})
	default:
		return e.configure(s, command)
	}
	s.steps = append(s.steps, next)
	return err
}

// configure does an instruction that changes no file.
func (e *evaluator) configure(s *stage, command instructions.Command) error {
	config := &s.config
	switch c := command.(type) {
	case *instructions.EnvCommand:
		for _, pair := range c.Env {
			if pair.Key == "" || strings.Contains(pair.Key, "=") {
				return fmt.Errorf("ENV cannot set a variable named %q", pair.Key)
			}
			if s.setEnv(pair.Key, pair.Value); len(s.variables) > mostVariables {
				return errManyVariables
			}
		}
	case *instructions.UserCommand:
		config.User, s.startLine = c.User, lineOf(c.Location())
	case *instructions.ShellCommand:
		config.Shell = c.Shell
	case *instructions.CmdCommand:
		config.Cmd, s.hasCmd = s.args(c.ShellDependantCmdLine), true
	case *instructions.EntrypointCommand:
		// The base's CMD was meant for the base's ENTRYPOINT.
		if config.Entrypoint = s.args(c.ShellDependantCmdLine); !s.hasCmd {
			config.Cmd = nil
		}
	default:
		return e.describe(s, command)
	}
	return nil
}

// describe keeps what only other tools read, for an OCI layout.
func (e *evaluator) describe(s *stage, command instructions.Command) error {
	config := &s.config
	switch c := command.(type) {
	case *instructions.LabelCommand:
		for _, pair := range c.Labels {
			put(&config.Labels, pair.Key, pair.Value)
		}
	case *instructions.MaintainerCommand:
		put(&config.Labels, "maintainer", c.Maintainer)
	case *instructions.ExposeCommand:
		ports, err := e.expander(s.variables)(strings.Join(c.Ports, " "))
		for port := range strings.FieldsSeq(strings.ToLower(ports)) {
			number, protocol, _ := strings.Cut(port, "/")
			put(&config.ExposedPorts, number+"/"+cmp.Or(protocol, "tcp"), struct{}{})
		}
		return err
	case *instructions.VolumeCommand:
		for _, volume := range c.Volumes {
			put(&config.Volumes, volume, struct{}{})
		}
	case *instructions.StopSignalCommand:
		config.StopSignal = c.Signal
	case *instructions.HealthCheckCommand:
		h := c.Health
		config.Healthcheck = &v1.HealthConfig{Test: h.Test, Interval: h.Interval, Timeout: h.Timeout, StartPeriod: h.StartPeriod, Retries: h.Retries}
	default:
		return fmt.Errorf("%s is not supported", strings.ToUpper(command.Name()))
	}
	return nil
}

func put[T any](table *map[string]T, key string, value T) {
	if *table == nil {
		*table = map[string]T{}
	}
	(*table)[key] = value
}

func (s *stage) absolute(spelled string) string {
	if path.IsAbs(spelled) {
		return path.Clean(spelled)
	}
	return path.Join("/", s.config.WorkingDir, spelled)
}

func (s *stage) workdir() *pack.Workdir {
	return &pack.Workdir{Path: s.absolute("."), User: s.config.User}
}

// args gives a line in shell form to the stage's shell.
func (s *stage) args(line instructions.ShellDependantCmdLine) []string {
	if !line.PrependShell || len(line.CmdLine) == 0 {
		return line.CmdLine
	}
	program := s.config.Shell
	if len(program) == 0 {
		program = []string{"/bin/sh", "-c"}
	}
	return append(slices.Clone(program), strings.Join(line.CmdLine, " "))
}

// command takes a heredoc that stands alone for the script itself. Any other is left to the shell.
func (s *stage) command(c *instructions.RunCommand) (*Command, error) {
	run := &Command{Env: s.variables, Dir: s.absolute("."), Offline: instructions.GetNetwork(c) == instructions.NetworkNone}
	line := strings.Join(c.CmdLine, " ")
	if strings.TrimSpace(line) == "" {
		return nil, errors.New("RUN has no command")
	}
	if alone, _ := parser.ParseHeredoc(line); alone != nil && len(c.Files) == 1 {
		if line = c.Files[0].Data; c.Files[0].Chomp {
			line = parser.ChompHeredocContent(line)
		}
		first, _, _ := strings.Cut(line, "\n")
		// As the kernel does, this gives the interpreter the rest of its line as one argument.
		if interpreter, ok := strings.CutPrefix(first, "#!"); ok && strings.TrimSpace(interpreter) != "" {
			run.Args = strings.Fields(interpreter)[:1]
			if rest := strings.TrimSpace(strings.TrimSpace(interpreter)[len(run.Args[0]):]); rest != "" {
				run.Args = append(run.Args, rest)
			}
			run.Args, run.Script = append(run.Args, plan.OwnFiles+"/"+ScriptName), line
			return run, nil
		}
	} else {
		for _, file := range c.Files {
			line += "\n" + file.Data + file.Name
		}
	}
	if c.PrependShell {
		c.CmdLine = []string{line}
	}
	run.Args = s.args(c.ShellDependantCmdLine)
	return run, nil
}

func (e *evaluator) copyOf(s *stage, paths instructions.SourcesAndDest, c pack.Copy) (*pack.Copy, error) {
	// In a heredoc, quotes are text.
	lexer := shell.NewLex('\\')
	lexer.SkipProcessQuotes = true
	if err := paths.ExpandRaw(s.variables.expandWith(lexer)); err != nil {
		return nil, err
	}
	for _, text := range paths.SourceContents {
		c.Texts = append(c.Texts, pack.Text{Name: text.Path, Content: text.Data})
	}
	for _, source := range paths.SourcePaths {
		if strings.Contains(source, "://") || strings.HasPrefix(source, "git@") { // guard: a URL is not fetched
			return nil, fmt.Errorf("a URL as a source is not supported (%.200s); %s", source, fetchHint)
		}
		if _, err := path.Match(source, ""); err != nil {
			return nil, fmt.Errorf("%.200s is no valid pattern", source)
		}
	}
	if c.Chmod != "" {
		if _, err := pack.ParseMode(c.Chmod); err != nil {
			return nil, err
		}
	}
	c.Sources, c.Dest = paths.SourcePaths, s.absolute(paths.DestPath)
	if _, last := path.Split(paths.DestPath); last == "" || last == "." {
		c.Dest = strings.TrimSuffix(c.Dest, "/") + "/"
	}
	return &c, nil
}
