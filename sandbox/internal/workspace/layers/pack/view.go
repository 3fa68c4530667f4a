package pack

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/tree"
)

// Source is a build's context, or an image.
type Source struct {
	// Folders has the context alone, or an image's layers, the newest first.
	Folders   []string
	IsContext bool
	// Ignore has the patterns of .dockerignore. Hidden lists paths that no pattern can bring back.
	Ignore, Hidden []string
}

// view reads a Source. The kernel follows no link for it, and its paths are relative to the top.
type view struct {
	Source
	top    layers.Stack
	ignore *patternmatcher.PatternMatcher
}

func openView(s Source) (v *view, err error) {
	v = &view{Source: s}
	if v.ignore, err = patternmatcher.New(s.Ignore); err == nil {
		v.top, err = layers.Open(s.Folders...)
	}
	return v, err
}

// visit calls do with what is at a path that has no link above its last part.
func (v *view) visit(at string, do func(layers.Found) error) error {
	folder, _, err := v.top.Descend(path.Dir(at))
	if err != nil {
		return err
	}
	defer folder.Close()
	found, err := folder.Lookup(path.Base(at))
	if err != nil {
		return err
	}
	return do(found)
}

// lstat returns the S_IF* bits of such a path, or 0 if nothing is there, and the text of a link.
func (v *view) lstat(at string) (kind uint32, link string, err error) {
	err = v.visit(at, func(found layers.Found) (err error) {
		if v.shows(found) {
			kind = found.Top.Type()
		}
		if kind == unix.S_IFLNK {
			link, err = found.Top.Readlink()
		}
		return err
	})
	return kind, link, err
}

var errLeavesContext = errors.New("it leads out of the context")

// resolve follows a path's links, as if the top were /. What it returns need not exist.
func (v *view) resolve(untrustedPath string) (string, error) {
	const mostLinks = 40
	at, rest := ".", strings.Split(untrustedPath, "/")
	for links := 0; len(rest) > 0; {
		name := rest[0]
		if rest = rest[1:]; name == ".." && at == "." && v.IsContext { // guard: a source stays in the context
			return "", errLeavesContext
		}
		next := path.Join(".", path.Join("/", at, name))
		kind, link, err := v.lstat(next)
		switch {
		case err != nil:
			return "", err
		case kind != unix.S_IFLNK:
			at = next
			continue
		case path.IsAbs(link) && v.IsContext: // guard: a source's link stays in the context
			return "", errLeavesContext
		case path.IsAbs(link):
			at = "."
		}
		if links++; links > mostLinks {
			return "", unix.ELOOP
		}
		rest = append(strings.Split(link, "/"), rest...)
	}
	return at, nil
}

// shows is false for what is deleted, hidden or ignored. An ignored folder shows if an exception brings back a file in it.
func (v *view) shows(found layers.Found) bool {
	if !found.Exists() || v.hides(found.Top.Path) {
		return false
	}
	at := found.Top.Path
	if !matches(v.ignore, at) { // guard: .dockerignore
		return true
	}
	mayBeBelow := func(p *patternmatcher.Pattern) bool {
		return p.Exclusion() && (isGlob(p.String()) || tree.Below(p.String(), at))
	}
	errSome := errors.New("it has some")
	return slices.ContainsFunc(v.ignore.Patterns(), mayBeBelow) && errors.Is(v.each(found, func(layers.Found) error { return errSome }), errSome)
}

func (v *view) hides(at string) bool {
	return slices.ContainsFunc(v.Hidden, func(hidden string) bool { return tree.Below(at, hidden) }) // guard: a hidden file is not copied
}

func matches(patterns *patternmatcher.PatternMatcher, at string) bool {
	matched, err := patterns.MatchesOrParentMatches(at)
	return at != "." && (matched || err != nil)
}

func isGlob(pattern string) bool { return strings.ContainsAny(pattern, `*?[\`) }

// each calls do for what a folder shows, in order.
func (v *view) each(folder layers.Found, do func(layers.Found) error) error {
	inside, err := folder.Enter()
	if err != nil {
		return err
	}
	defer inside.Close()
	names, err := inside.Names()
	if err != nil {
		return err
	}
	for _, name := range names {
		found, err := inside.Lookup(name)
		if err == nil && v.shows(found) {
			err = do(found)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// glob returns the paths that match a pattern, as spelt. A plain path is returned whether or not it exists.
func (v *view) glob(pattern string) (paths []string, err error) {
	folder, last := path.Dir(pattern), path.Base(pattern)
	if !isGlob(pattern) {
		return []string{pattern}, nil
	}
	folders, err := v.glob(folder)
	if err != nil {
		return nil, err
	}
	for _, folder := range folders {
		at, err := v.resolve(folder)
		if err == nil {
			err = v.visit(at, func(found layers.Found) error {
				return v.each(found, func(child layers.Found) error {
					// A name such as [id].js matches itself.
					if matched, _ := path.Match(last, child.Top.Name); matched || child.Top.Name == last {
						paths = append(paths, path.Join(folder, child.Top.Name))
					}
					return nil
				})
			})
		}
		if err != nil {
			return nil, fmt.Errorf("%.200s: %w", folder, err)
		}
	}
	return paths, nil
}

// missing says why a path does not show.
func (v *view) missing(at string) error {
	switch {
	case !v.IsContext:
		return errors.New("that stage or image has no such file")
	case v.hides(at):
		return errors.New("the policy hides it, or box does")
	case matches(v.ignore, at):
		return errors.New(".dockerignore leaves it out")
	}
	return errors.New("the context has no such file")
}
