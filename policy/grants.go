package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// maxMatches bounds the paths of one glob, since each becomes a mount.
const maxMatches = 500

// ExpandGrants returns f with only plain paths in Read and Write: the matches of its globs, and the optional grants that are there.
// The warnings name the matches that it left out.
func (f Filesystem) ExpandGrants() (expanded Filesystem, warnings []string, err error) {
	expanded = f
	expanded.Read, expanded.Write, expanded.OptionalRead, expanded.OptionalWrite = nil, nil, nil, nil
	for _, list := range []struct {
		key      string
		grants   []string
		into     *[]string
		optional bool
	}{
		{"read (--read)", f.Read, &expanded.Read, false}, {"optional_read", f.OptionalRead, &expanded.Read, true},
		{"write (--write)", f.Write, &expanded.Write, false}, {"optional_write", f.OptionalWrite, &expanded.Write, true},
	} {
		for _, grant := range list.grants {
			paths, links, err := expandGrant(grant, list.optional)
			if err != nil {
				return f, nil, fmt.Errorf("filesystem.%s %s: %w", list.key, grant, err)
			}
			*list.into = append(*list.into, paths...)
			for _, link := range links {
				warnings = append(warnings, grant+" does not grant "+link+", a link that leads out of its folder; name that by itself")
			}
		}
	}
	return expanded, warnings, nil
}

// expandGrant takes as much of a grant for a plain path as exists, so a folder named [id] is no pattern.
func expandGrant(grant string, optional bool) (paths, links []string, err error) {
	base := grant
	for !exists(base) && base != filepath.Dir(base) {
		base = filepath.Dir(base)
	}
	pattern, _ := filepath.Rel(base, grant) // it is below that
	if !strings.ContainsAny(pattern, "*?[{") {
		if _, err := os.Stat(grant); err != nil && optional {
			return nil, nil, nil
		}
		return []string{grant}, nil, nil
	}
	if !doublestar.ValidatePattern(pattern) {
		return nil, nil, errors.New("it is neither there nor a valid glob")
	}
	top := resolved(base)
	err = doublestar.GlobWalk(os.DirFS(base), pattern, func(match string, _ fs.DirEntry) error {
		path := filepath.Join(base, match)
		// Whoever can add a file to the folder, such as a later commit, must not choose what the glob grants.
		if at, _ := filepath.Rel(top, resolved(path)); !filepath.IsLocal(at) || at == "." && match != "." { // guard: a glob grants no link's target
			links = append(links, path)
		} else {
			paths = append(paths, path)
		}
		if len(paths)+len(links) > maxMatches {
			return fmt.Errorf("it matches more than %d paths; grant their folder", maxMatches)
		}
		return nil
	}, doublestar.WithNoFollow(), doublestar.WithNoHidden()) // guard: a wildcard matches no dot-entry
	if err == nil && len(paths) == 0 && !optional {
		err = errors.New("it matches nothing; if only some have it, make it an optional grant")
	}
	return paths, links, err
}
