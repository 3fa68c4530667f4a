// Package build makes an image from a Dockerfile. It first turns the whole file into steps, so that what it
// must refuse is refused before any of them runs. Each step is then taken from the cache, or adds a layer to it.
package build

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// largestText bounds a Dockerfile and a .dockerignore.
const largestText = 1 << 20

// Dockerfile is one that has been parsed.
type Dockerfile struct {
	// Name is for messages.
	Name   string
	escape rune
	// args come before the first stage.
	args   []*instructions.ArgCommand
	stages []*instructions.Stage
}

// ReadText reads a file as any editor saves it: with a byte order mark, in UTF-16, or with CRLF.
func ReadText(from io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(from, unicode.BOMOverride(transform.Nop)), largestText+1))
	if len(text) > largestText {
		return nil, errors.New("it is larger than 1 MB")
	}
	return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), err
}

// ReadInContext is ReadText for a file of the context. A link may not lead out of that, since errors quote the text.
func ReadInContext(context, name string) ([]byte, error) {
	root, err := os.OpenRoot(context)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	file, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.New("it is no regular file")
	}
	return ReadText(file)
}

// Parse checks the syntax of all the stages.
func Parse(name string, text []byte) (*Dockerfile, error) {
	d := &Dockerfile{Name: name}
	if at := bytes.IndexByte(text, 0); at >= 0 {
		return nil, d.errorAt(1+bytes.Count(text[:at], []byte("\n")), errors.New("it holds a NUL character; save it as UTF-8"))
	}
	if syntax, _, at, found := parser.DetectSyntax(text); found && !strings.Contains(syntax, "docker/dockerfile") {
		return nil, d.errorAt(lineOf(at), fmt.Errorf("the syntax %.100q is not supported; box reads only docker/dockerfile", syntax))
	}
	// The parser would call a first line that is too long no instruction, and give any other the number before its own.
	for i, line := range bytes.Split(text, []byte("\n")) {
		if len(line) >= 1<<16-1 {
			return nil, d.errorAt(i+1, errors.New("the line is longer than 64 KB"))
		}
	}
	parsed, err := parser.Parse(bytes.NewReader(text))
	if located := (*parser.LocationError)(nil); errors.As(err, &located) {
		return nil, d.errorAt(lineOf(slices.Concat(located.Locations...)), err)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	d.escape = parsed.EscapeToken
	for _, node := range parsed.AST.Children {
		if err := d.add(node); err != nil {
			return nil, d.errorAt(node.StartLine, err)
		}
	}
	if len(d.stages) == 0 {
		return nil, d.errorAt(parsed.AST.EndLine, errors.New("there is no FROM"))
	}
	return d, nil
}

func (d *Dockerfile) add(node *parser.Node) error {
	parsed, err := instructions.ParseInstruction(node)
	if err != nil {
		return err
	}
	switch arg, isArg := parsed.(*instructions.ArgCommand); parsed := parsed.(type) {
	case *instructions.Stage:
		if d.find(parsed.Name) >= 0 {
			return fmt.Errorf("an earlier stage has the name %s too", parsed.Name)
		}
		d.stages = append(d.stages, parsed)
	case instructions.Command:
		switch {
		case len(d.stages) > 0:
			d.stages[len(d.stages)-1].AddCommand(parsed)
		case isArg:
			d.args = append(d.args, arg)
		default:
			return fmt.Errorf("%s comes before the first FROM, where only ARG may", strings.ToUpper(node.Value))
		}
	}
	return nil
}

// find returns the index of the stage with a name, or -1.
func (d *Dockerfile) find(name string) int {
	return slices.IndexFunc(d.stages, func(s *instructions.Stage) bool { return name != "" && strings.EqualFold(s.Name, name) })
}

// lineError is a failure of one instruction.
type lineError struct{ error }

func (e lineError) Unwrap() error { return e.error }

// errorAt leaves an error alone that has its line already, as that of an earlier stage does.
func (d *Dockerfile) errorAt(line int, err error) error {
	if err == nil || errors.As(err, &lineError{}) {
		return err
	}
	return lineError{fmt.Errorf("%s, line %d: %w", d.Name, line, err)}
}

func lineOf(location []parser.Range) int {
	if len(location) == 0 {
		return 1
	}
	return max(location[0].Start.Line, 1)
}

// checkSupported refuses what a jail cannot do as Docker would.
func checkSupported(command instructions.Command) error {
	switch c := command.(type) {
	case *instructions.OnbuildCommand:
		return errors.New("ONBUILD is not supported; put its instruction in the Dockerfile that builds on this image")
	case *instructions.RunCommand:
		for _, flag := range slices.Sorted(slices.Values(c.FlagsUsed)) {
			if flag != "network" { // guard: a RUN flag that is not supported
				return fmt.Errorf("RUN --%s is not supported; leave it out", flag)
			}
		}
		if instructions.GetNetwork(c) == instructions.NetworkHost {
			return errors.New("RUN --network=host is not supported; name what it needs with --allow-net")
		}
	case *instructions.CopyCommand:
		if c.Parents {
			return errors.New("COPY --parents is not supported; copy each folder by itself")
		}
	case *instructions.AddCommand:
		if c.Checksum != "" || c.KeepGitDir != nil {
			return errors.New("ADD --checksum and --keep-git-dir are not supported, since ADD of a URL is not; " + fetchHint)
		}
	}
	return nil
}

const fetchHint = "fetch it in a RUN, and allow its host with --allow-net"
