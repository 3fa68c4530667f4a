package build

import (
	"errors"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

const mostVariables = 2000

var errManyVariables = errors.New("a stage may have at most 2,000 variables")

// variables holds NAME=VALUE, with each name once.
type variables []string

func (v variables) find(name string) (string, bool) {
	for _, entry := range v {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value, true
		}
	}
	return "", false
}

// with returns a new list, since earlier steps keep the old one.
func (v variables) with(name, value string) variables {
	prefix := name + "="
	return append(slices.DeleteFunc(slices.Clone(v), func(entry string) bool { return strings.HasPrefix(entry, prefix) }), prefix+value)
}

func (s *stage) setEnv(name, value string) {
	s.config.Env, s.variables = variables(s.config.Env).with(name, value), s.variables.with(name, value)
}

// declare does an ARG. Its value is the caller's, else its own, else that of the one before the first FROM.
func (e *evaluator) declare(v *variables, c *instructions.ArgCommand) (err error) {
	for _, arg := range c.Args {
		value, isSet := e.Args[arg.Key]
		switch e.declared[arg.Key] = true; {
		case isSet:
		case arg.Value != nil:
			if value, err = e.expander(*v)(*arg.Value); err != nil {
				return err
			}
		default:
			if value, isSet = e.globals.find(arg.Key); !isSet {
				continue
			}
		}
		if *v = v.with(arg.Key, value); len(*v) > mostVariables {
			return errManyVariables
		}
	}
	return nil
}

func (e *evaluator) expander(v variables) instructions.SingleWordExpander {
	return v.expandWith(shell.NewLex(e.Dockerfile.escape))
}

func (v variables) expandWith(lexer *shell.Lex) instructions.SingleWordExpander {
	return func(word string) (string, error) {
		values := &metered{variables: v}
		expanded, _, err := lexer.ProcessWord(word, values)
		if max(values.given, len(expanded)) > largestText { // guard: a variable's length
			return "", errors.New("its variables make a text of more than 1 MB")
		}
		return expanded, err
	}
}

// metered stops giving values at the limit, since each line can multiply a variable's length.
type metered struct {
	variables
	given int
}

func (m *metered) Get(name string) (string, bool) {
	value, found := m.find(name)
	if m.given += len(value); m.given > largestText {
		return "", true
	}
	return value, found
}

func (*metered) Keys() []string { return nil }
