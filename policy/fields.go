package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A field connects a key to its place in a Policy.
type field struct {
	// set checks and stores a value. Relative paths start at dir.
	set func(value any, dir string) error
	// get returns the value as a file would spell it.
	get func() any
	// amount is nil unless the key is a limit. It returns infinity for None.
	amount func() float64
	// adds is true when set extends the value instead of replacing it.
	adds bool
}

// scalarText turns a TOML scalar into the text that a flag would have, so that one parser serves both.
func scalarText(value any) (string, bool) {
	switch v := value.(type) {
	case string:
		return v, true
	case int64:
		return strconv.FormatInt(v, 10), true
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), true
	case bool:
		return strconv.FormatBool(v), true
	}
	return "", false
}

// word returns a scalar in lower case and without spaces.
func word(value any) string {
	text, _ := scalarText(value)
	return strings.ToLower(strings.Join(strings.Fields(text), ""))
}

// describe quotes a bad value for an error, briefly.
func describe(value any) string {
	if text, ok := scalarText(value); ok {
		return fmt.Sprintf("%.60q", text)
	}
	return "this value"
}

func boolField(place *bool) field {
	return field{
		set: func(value any, _ string) error {
			on, err := strconv.ParseBool(word(value))
			if err != nil {
				return fmt.Errorf("%s is not true or false", describe(value))
			}
			*place = on
			return nil
		},
		get: func() any { return *place },
	}
}

func choiceField[T ~string](place *T, choices ...T) field {
	return field{
		set: func(value any, _ string) error {
			choice := T(word(value))
			if !slices.Contains(choices, choice) {
				return fmt.Errorf("%s is not one of %q", describe(value), choices)
			}
			*place = choice
			return nil
		},
		get: func() any { return string(*place) },
	}
}

// laterChoiceField takes "" for the first choice, since a policy that was stored or built before there was such a key has that.
func laterChoiceField(place *string, choices ...string) field {
	f := choiceField(place, choices...)
	f.get = func() any { return cmp.Or(*place, choices[0]) }
	return f
}

// seedField keeps the number as text, so that a policy with no seed is the zero value, and 0 is a seed.
func seedField(place *string) field {
	const none = "none"
	return field{
		set: func(value any, _ string) error {
			number, err := strconv.ParseInt(word(value), 10, 64)
			if word(value) == none {
				*place = ""
			} else if _, isFloat := value.(float64); err != nil || number < 0 || isFloat {
				return fmt.Errorf("%s is not a whole number from 0 to %d, or %q", describe(value), int64(math.MaxInt64), none)
			} else {
				*place = strconv.FormatInt(number, 10)
			}
			return nil
		},
		get: func() any {
			if number, err := strconv.ParseInt(*place, 10, 64); err == nil {
				return number
			}
			return cmp.Or(*place, none)
		},
	}
}

// textField takes one string. expected describes it, for an error.
func textField(place *string, rule itemRule, expected string) field {
	return field{
		set: func(value any, dir string) error {
			text, ok := value.(string)
			if !ok {
				return errors.New("must be " + expected)
			}
			clean, err := rule(text, dir)
			if err != nil {
				return fmt.Errorf("%s %w", describe(text), err)
			}
			*place = clean
			return nil
		},
		get: func() any { return *place },
	}
}

func listField(place *[]string, rule itemRule) field {
	return field{
		set: func(value any, dir string) error {
			items, ok := stringList(value)
			if !ok {
				return errors.New(`must be a list of strings, such as ["a", "b"]`)
			}
			for _, item := range items {
				clean, err := rule(item, dir)
				if err != nil {
					return fmt.Errorf("%s %w", describe(item), err)
				}
				*place = append(*place, clean)
			}
			return nil
		},
		get:  func() any { return append([]string{}, *place...) },
		adds: true,
	}
}

// commandField takes a program with its arguments, or a line for the shell.
func commandField(place *[]string) field {
	return field{
		set: func(value any, _ string) error {
			args, ok := stringList(value)
			if !ok || len(args) > 0 && strings.TrimSpace(args[0]) == "" || strings.ContainsRune(strings.Join(args, ""), 0) {
				return errors.New(`must be a command, such as ["scanner", "."] or "scanner ."`)
			}
			if line, isLine := value.(string); isLine {
				// A line without shell syntax is split here, so that box can find a relative program in the workspace.
				if args = strings.Fields(line); strings.ContainsAny(line, "!\"#$&'()*;<=>?[\\`{|~\n") {
					args = []string{"/bin/sh", "-c", line}
				}
			}
			*place = args
			return nil
		},
		get: func() any { return append([]string{}, *place...) },
	}
}

// stringList takes a lone string as a list of one.
func stringList(value any) ([]string, bool) {
	switch v := value.(type) {
	case string:
		return []string{v}, true
	case []string:
		return v, true
	case []any:
		items := make([]string, len(v))
		for i, item := range v {
			text, ok := item.(string)
			if !ok {
				return nil, false
			}
			items[i] = text
		}
		return items, true
	}
	return nil, false
}

func variablesField(place *map[string]string) field {
	return field{
		set: func(value any, _ string) error {
			table, err := variableTable(value)
			if err != nil {
				return err
			}
			for name, text := range table {
				if name == "" || strings.ContainsAny(name, "= ") || hasControl(name) {
					return fmt.Errorf("%s is not a variable's name", describe(name))
				}
				if strings.ContainsRune(text, 0) {
					return fmt.Errorf("the value of %s holds a NUL character", name)
				}
			}
			if *place == nil {
				*place = map[string]string{}
			}
			maps.Copy(*place, table)
			return nil
		},
		get: func() any {
			table := map[string]string{}
			maps.Copy(table, *place)
			return table
		},
		adds: true,
	}
}

func variableTable(value any) (map[string]string, error) {
	switch v := value.(type) {
	case map[string]string:
		return v, nil
	case map[string]any:
		table := make(map[string]string, len(v))
		for name, item := range v {
			text, ok := scalarText(item)
			// A float has lost its spelling: 3.10 would become "3.1".
			if _, isFloat := item.(float64); !ok || isFloat {
				return nil, fmt.Errorf("put the value of %s in quotes", describe(name))
			}
			table[name] = text
		}
		return table, nil
	}
	return nil, errors.New(`must be a table, such as { NAME = "value" }`)
}
