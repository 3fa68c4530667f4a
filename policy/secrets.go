package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Secret is a value that the command can send to some hosts, and never see.
type Secret struct {
	// One of FromEnv and FromFile is set.
	FromEnv  string
	FromFile string
	// Hosts holds network rules. One without a port covers every port.
	Hosts []string
}

func (s *Secret) fields() map[string]field {
	return map[string]field{
		"from_env": textField(&s.FromEnv, variableName, oneString), "from_file": textField(&s.FromFile, hostPath, oneString), "hosts": listField(&s.Hosts, networkRule),
	}
}

func variableName(item, _ string) (string, error) {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
	if item == "" || !strings.Contains(letters, item[:1]) || strings.Trim(item, letters+"0123456789") != "" {
		return "", errors.New(`is not a variable's name, such as "API_TOKEN"`)
	}
	return item, nil
}

func secretsField(place *map[string]Secret) field {
	return field{
		set: func(value any, dir string) error {
			tables, ok := value.(map[string]any)
			if !ok {
				return errors.New("must be tables; start each with [secrets.NAME]")
			}
			for _, name := range slices.Sorted(maps.Keys(tables)) {
				secret, err := readSecret(name, tables[name], dir)
				if err != nil {
					return fmt.Errorf("%s: %w", strconv.Quote(name[:min(len(name), 60)]), err)
				}
				if *place == nil {
					*place = map[string]Secret{}
				}
				(*place)[name] = secret
			}
			return nil
		},
		get: func() any {
			tables := map[string]any{}
			for name, secret := range *place {
				tables[name] = writeTable(secret.fields())
			}
			return tables
		},
		adds: true,
	}
}

func readSecret(name string, table any, dir string) (secret Secret, err error) {
	if _, err := variableName(name, ""); err != nil {
		return secret, fmt.Errorf("it %w", err)
	}
	switch err = readTable(table, dir, secret.fields()); {
	case err != nil:
	case (secret.FromEnv == "") == (secret.FromFile == ""):
		err = errors.New("it needs one of from_env and from_file, and not both")
	case len(secret.Hosts) == 0:
		err = errors.New(`it needs the hosts that may get it, such as hosts = ["api.example.com"]`)
	}
	return secret, err
}
