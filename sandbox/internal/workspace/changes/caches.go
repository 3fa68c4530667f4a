package changes

import (
	"path"
	"slices"
	"strings"
)

// cacheNames are the files and folders that tools write beside their work, and write again if they are gone.
var cacheNames = []string{
	"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".coverage",
	".eslintcache", ".stylelintcache", ".parcel-cache", ".sass-cache", ".turbo", ".nyc_output", ".phpunit.cache", ".phpunit.result.cache",
}

// cachesBelow are names that mean a cache only inside the folder that is their key.
var cachesBelow = map[string][]string{"node_modules": {".cache", ".vite", ".vite-temp"}, ".next": {"cache"}, ".angular": {"cache"}, "tmp": {"cache"}}

// gitNotes are files that git writes only as a hint for the user's next command.
var gitNotes = []string{"COMMIT_EDITMSG", "FETCH_HEAD", "ORIG_HEAD", "AUTO_MERGE", "gc.log"}

// IsCache reports whether a path is, or is in, something that a tool can make again. A change there is never a conflict.
func IsCache(at string) bool {
	if strings.HasSuffix(at, ".tsbuildinfo") || slices.Contains(gitNotes, path.Base(at)) && strings.Contains(at, ".git/") {
		return true
	}
	previous := ""
	for name := range strings.SplitSeq(at, "/") {
		if slices.Contains(cacheNames, name) || slices.Contains(cachesBelow[previous], name) {
			return true
		}
		previous = name
	}
	return false
}
