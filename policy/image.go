package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func imageField(place *string) field {
	return field{
		set: func(value any, dir string) error {
			text, ok := value.(string)
			if !ok {
				return errors.New(`must be a reference or a path, such as "debian:12" or "./image.tar"`)
			}
			reference, err := imageReference(strings.TrimSpace(text), dir)
			if err != nil {
				return fmt.Errorf("%s %w", describe(value), err)
			}
			*place = reference
			return nil
		},
		get: func() any { return *place },
	}
}

// imageReference tells a path by its spelling alone, so that no folder in a
// repository can stand in for a registry's image.
func imageReference(text, dir string) (string, error) {
	isArchive := slices.ContainsFunc([]string{".tar", ".tar.gz", ".tgz"}, func(suffix string) bool { return strings.HasSuffix(text, suffix) })
	reference, isRemote := strings.CutPrefix(text, "docker://")
	switch {
	case text == "":
		return "", nil
	case !isRemote && (strings.ContainsAny(text[:1], "/.~") || strings.HasSuffix(text, "/") || isArchive):
		return hostPath(text, dir)
	case reference == "" || reference[0] == '/' || strings.Contains(reference, "://") || strings.Contains(reference, " ") || hasControl(reference):
		return "", errors.New(`is not a reference or a path, such as "debian:12" or "./image.tar"`)
	}
	if _, err := os.Lstat(filepath.Join(dir, text)); err == nil && dir != "" && !strings.ContainsAny(text, ":@") {
		return "", fmt.Errorf("is ambiguous; write ./%s for the one here, or %[1]s:latest for the registry's", text)
	}
	return reference, nil
}
