// Package secrets lets a command use secrets that it never sees.
package secrets

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"box/policy"
)

// A shorter value would be masked all over ordinary responses.
const shortest, longest = 5, 16 << 10

// Secret is a policy's secret with its value. It must never be stored.
type Secret struct {
	policy.Secret
	Name, Value string
}

// Placeholder is what the command sees. It is the same in every run, so that a
// file that holds it keeps working.
func (s Secret) Placeholder() string { return "box-sealed-" + s.Name + "-placeholder" }

// Secrets is sorted with the longest value first, since one may hold another.
type Secrets []Secret

// Read fetches the values. Beside an error, it returns those that it could read.
func Read(declared map[string]policy.Secret) (Secrets, error) {
	var secrets Secrets
	var first error
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		value, err := read(declared[name])
		if err == nil {
			secrets = append(secrets, Secret{declared[name], name, value})
		} else if first == nil {
			first = fmt.Errorf("secrets.%s: %w", name, err)
		}
	}
	return Secrets{}.With(secrets...), first
}

// With returns these secrets and more.
func (all Secrets) With(more ...Secret) Secrets {
	return slices.SortedStableFunc(slices.Values(slices.Concat(all, more)), func(a, b Secret) int { return len(b.Value) - len(a.Value) })
}

func read(s policy.Secret) (string, error) {
	value, source := os.Getenv(s.FromEnv), "the variable "+s.FromEnv
	if s.FromFile != "" {
		file, err := os.Open(s.FromFile)
		if err != nil {
			return "", fmt.Errorf("%w; from_file names a file that holds only the value", err)
		}
		defer file.Close()
		text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, textunicode.BOMOverride(transform.Nop)), 2*longest))
		if err != nil {
			return "", err
		}
		value, source = string(text), s.FromFile
	}
	return Clean(value, source)
}

// Clean trims a value, and refuses one that cannot be sealed. source names where it came from.
func Clean(value, source string) (string, error) {
	switch value = strings.TrimSpace(value); {
	case value == "":
		return "", errors.New(source + " is empty or not set; give it the secret's value, or remove the secret")
	case strings.ContainsFunc(value, unicode.IsControl):
		return "", errors.New(source + " has several lines or a control character, which a header cannot carry; keep only the value")
	case len(value) < shortest || len(value) > longest:
		return "", fmt.Errorf("%s must hold from %d bytes to %d KB", source, shortest, longest>>10)
	}
	return value, nil
}

// Seal returns the texts with placeholders where they had values.
func (all Secrets) Seal(texts []string) []string {
	if len(all) == 0 {
		return texts
	}
	var pairs []string
	for _, s := range all {
		pairs = append(pairs, s.Placeholder(), s.Placeholder(), s.Value, s.Placeholder())
	}
	replacer, sealed := strings.NewReplacer(pairs...), make([]string, len(texts))
	for i, text := range texts {
		sealed[i] = replacer.Replace(text)
	}
	return sealed
}

// maxUnsealed bounds what a request's headers may grow by.
const maxUnsealed = 64 << 10

// Unseal puts the values in place of their placeholders, inside Basic credentials too.
func (all Secrets) Unseal(header http.Header) error {
	grown := 0
	unseal := func(text string) string {
		for _, s := range all {
			if grown += strings.Count(text, s.Placeholder()) * len(s.Value); grown <= maxUnsealed {
				text = strings.ReplaceAll(text, s.Placeholder(), s.Value)
			}
		}
		return text
	}
	for _, values := range header {
		for i, value := range values {
			scheme, encoded, _ := strings.Cut(value, " ")
			if credentials, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded)); err == nil && strings.EqualFold(scheme, "Basic") {
				values[i] = scheme + " " + base64.StdEncoding.EncodeToString([]byte(unseal(string(credentials))))
			} else {
				values[i] = unseal(value)
			}
		}
	}
	if grown > maxUnsealed {
		return errors.New("the request holds too many placeholders")
	}
	return nil
}
