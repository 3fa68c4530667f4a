package pack

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"path"
	"strings"
	"time"

	"github.com/moby/patternmatcher"

	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/workspace/layers"
	"box/sandbox/internal/workspace/tree"
)

// racyTime is the coarsest that a filesystem's times are. A file changed twice within it may keep its times.
const racyTime = 2 * time.Second

// Copy is a COPY or an ADD, with its variables replaced.
type Copy struct {
	From Source
	// Sources holds paths and globs.
	Sources []string
	Texts   []Text
	// Dest is absolute, and ends in / if it must be a folder.
	Dest         string
	Chown, Chmod string
	Exclude      []string
	// Unpack puts the files of a tar archive in place of the archive.
	Unpack bool
}

// Text is a file that the Dockerfile itself holds.
type Text struct{ Name, Content string }

type copier struct {
	*Copy
	*writer
	from    *view
	exclude *patternmatcher.PatternMatcher
	// to is nil if only the stamp is wanted.
	to *target
	// sources counts them, with each match of a glob.
	sources int
	stamp   hash.Hash
	newest  int64
}

func (t *Task) copy(w *writer) (stamps []string, err error) {
	to, err := openTarget(w, t.Onto, t.Copy.Dest)
	if err != nil {
		return nil, err
	}
	defer to.top.Close()
	if err := to.override(t.Copy.Chown, t.Copy.Chmod); err != nil {
		return nil, err
	}
	stamp, err := (&copier{Copy: t.Copy, writer: w, to: to}).walk()
	return []string{stamp}, err
}

func stamps(copies []*Copy, pause func() error) (all []string, err error) {
	for _, c := range copies {
		stamp, err := (&copier{Copy: c, writer: &writer{pause: pause}}).walk()
		if err != nil {
			return all, err
		}
		all = append(all, stamp)
	}
	return all, nil
}

func (c *copier) walk() (stamp string, err error) {
	began := time.Now()
	if c.exclude, err = patternmatcher.New(c.Exclude); err != nil {
		return "", fmt.Errorf("--exclude: %w", err)
	}
	if c.from, err = openView(c.From); err != nil {
		return "", err
	}
	defer c.from.top.Close()
	c.stamp = sha256.New()
	if err := c.addAll(); err != nil || c.newest > began.Add(-racyTime).UnixNano() {
		return "", err
	}
	return fmt.Sprintf("%x", c.stamp.Sum(nil)), nil
}

func (c *copier) addAll() error {
	var paths []string
	for _, pattern := range c.Sources {
		matches, err := c.from.glob(path.Clean(pattern))
		if err != nil {
			return err
		}
		paths = append(paths, matches...)
	}
	c.sources = len(paths) + len(c.Texts)
	for _, spelled := range paths {
		if err := c.addSource(spelled); err != nil {
			return fmt.Errorf("%.200s: %w", spelled, err)
		}
	}
	for _, text := range c.Texts {
		if c.to == nil {
			break
		}
		name, err := c.placeFile(text.Name)
		if err == nil {
			header := &tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644, Size: int64(len(text.Content)), ModTime: time.Unix(time.Now().Unix(), 0)}
			err = c.to.put(header, strings.NewReader(text.Content))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addSource follows a link that is itself a source. Links below a source are copied as links.
func (c *copier) addSource(spelled string) error {
	at, err := c.from.resolve(spelled)
	if err != nil {
		return err
	}
	// A later source may replace an earlier one's file, so hard links do not cross from one to the next.
	clear(c.linked)
	_, _ = fmt.Fprintf(c.stamp, "%q\n", spelled)
	return c.from.visit(at, func(found layers.Found) error {
		switch {
		case !c.from.shows(found):
			return c.from.missing(at)
		case found.Top.IsDir():
			if err := c.to.makeFolder(); err != nil {
				return err
			}
			return c.addBelow(found, ".")
		case matches(c.exclude, path.Base(spelled)):
			return nil
		}
		return c.addFile(found.Top, path.Base(spelled))
	})
}

func (c *copier) addBelow(folder layers.Found, below string) error {
	return c.from.each(folder, func(found layers.Found) error {
		name := tree.Join(below, found.Top.Name)
		isExcluded := matches(c.exclude, name)
		if isExcluded && !c.exclude.Exclusions() {
			return nil
		}
		err := c.note(found.Top)
		if err == nil && c.to != nil && !isExcluded {
			err = c.addEntry(found.Top, tree.Join(c.to.dest, name), c.put)
		}
		if err != nil {
			return err
		}
		return c.addBelow(found, name)
	})
}

func (c *copier) addFile(e *tree.Entry, base string) error {
	if err := c.note(e); err != nil || c.to == nil {
		return err
	}
	if c.Unpack && e.IsFile() {
		if err := c.to.unpack(e); !errors.Is(err, errNoArchive) {
			return err
		}
	}
	name, err := c.placeFile(base)
	if err != nil {
		return err
	}
	return c.addEntry(e, name, c.put)
}

// placeFile returns the path that a source which is no folder gets.
func (c *copier) placeFile(base string) (string, error) {
	switch {
	case c.to.isFolder || strings.HasSuffix(c.Dest, "/"):
		return path.Join(c.to.dest, path.Base(base)), c.to.makeFolder()
	case c.sources > 1:
		return "", fmt.Errorf("several files cannot all become %.200s; end it with / to make it a folder", c.Dest)
	}
	return c.to.dest, c.to.makeFolders(path.Dir(c.to.dest))
}

// put gives root the context's files, whoever owns them on the host.
func (c *copier) put(header *tar.Header, content io.Reader) error {
	if c.From.IsContext {
		setOwner(header, idmap.IDs{})
	}
	return c.to.put(header, content)
}

// note adds an entry to the stamp. A folder's times are left out, since ignored files change them too.
func (c *copier) note(e *tree.Entry) error {
	var size int64
	if _, _ = fmt.Fprintf(c.stamp, "%q %o\n", e.Path, e.Mode); !e.IsDir() {
		_, _ = fmt.Fprintln(c.stamp, e.Dev, e.Ino, e.Size, e.Mtim.Nano(), e.Ctim.Nano())
		size, c.newest = e.Size, max(c.newest, e.Ctim.Nano())
	}
	if c.to != nil {
		return nil
	}
	return c.count(size)
}
