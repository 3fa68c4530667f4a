package pull

import (
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"box/receipt"
	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/plan"
)

// splitTag takes PATH:TAG apart, and follows the path's links. The longest part that exists is the path.
func splitTag(reference string) (path, tag string, info fs.FileInfo, err error) {
	for path = reference; ; path = path[:strings.LastIndexByte(path, ':')] {
		if info, err = os.Stat(path); err == nil {
			return plan.Destination(path), strings.TrimPrefix(reference[len(path):], ":"), info, nil
		}
		if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(path, ":") {
			return "", "", nil, errors.Unwrap(err)
		}
	}
}

func isLayout(folder string) bool {
	_, err := os.Stat(filepath.Join(folder, "oci-layout"))
	return err == nil
}

// stampOf hashes a local source's inodes, sizes and ctimes, to tell without reading it whether it has changed. A registry's image has no stamp.
func stampOf(reference string, cache cache.Cache) (string, error) {
	if !filepath.IsAbs(reference) {
		return "", nil
	}
	path, _, info, err := splitTag(reference)
	switch {
	case err != nil:
		return "", err
	case info.IsDir() && isLayout(path):
		path = plan.Destination(filepath.Join(path, "index.json"))
	case plan.Within(cache.Dir, path):
		return "", errors.New("that folder holds box's own cache, so it is no root folder")
	}
	stamp := sha256.New()
	err = filepath.Walk(path, func(file string, info fs.FileInfo, _ error) error {
		if info != nil {
			stat := info.Sys().(*syscall.Stat_t)
			_, _ = fmt.Fprintln(stamp, file, stat.Ino, stat.Size, stat.Ctim.Nano())
		}
		return nil
	})
	return fmt.Sprintf("%x", stamp.Sum(nil)), err
}

func openLocal(reference string, owners idmap.Owners) (s *source, err error) {
	path, tag, info, err := splitTag(reference)
	switch {
	case err != nil:
	case info.Mode().IsRegular():
		s, err = openArchive(path, tag)
	case !info.IsDir():
		err = errors.New("it is neither a file nor a folder")
	case isLayout(path):
		s, err = openLayout(path, tag)
	case tag != "":
		err = errors.New("a root folder has no tags")
	default:
		s, err = openFolder(path, owners)
	}
	if err == nil {
		s.exact = reference
	}
	return s, err
}

func pickOne(tags []string) error {
	return fmt.Errorf("name one of its images as PATH:TAG; its tags are %s", cmp.Or(receipt.Some(slices.Compact(tags)), "none"))
}

func openLayout(path, tag string) (*source, error) {
	index, err := layout.ImageIndexFromPath(path)
	if err != nil {
		return nil, err
	}
	listed, err := index.IndexManifest()
	if err != nil {
		return nil, fmt.Errorf("read its index.json: %w", err)
	}
	var tags []string
	var choices []v1.Descriptor
	for _, choice := range listed.Manifests {
		named := choice.Annotations["org.opencontainers.image.ref.name"]
		if named != "" && !slices.Contains(tags, named) {
			tags = append(tags, named)
		}
		if tag == "" || named == tag {
			choices = append(choices, choice)
		}
	}
	if tag == "" && len(tags) > 1 || tag != "" && len(choices) == 0 {
		return nil, pickOne(tags)
	}
	// A tool that writes a tag again may leave the old entry before the new one.
	if len(tags) > 0 {
		slices.Reverse(choices)
	}
	return fromChoices(index, choices, 0)
}

// openArchive reads what `docker save` wrote. That has no manifest with a stable digest, so the image's id serves as one.
func openArchive(path, tag string) (s *source, err error) {
	s = &source{}
	defer func(s *source) {
		if err != nil {
			_ = s.temporary.Close()
		}
	}(s)
	if strings.HasSuffix(path, "gz") {
		plain, err := gunzip(path)
		if err != nil {
			return nil, err
		}
		s.temporary, path = plain, fmt.Sprint("/proc/self/fd/", plain.Fd())
	}
	opener := func() (io.ReadCloser, error) { return os.Open(path) }
	listed, err := tarball.LoadManifest(opener)
	if err != nil {
		return nil, fmt.Errorf("it is cut off, or no archive of `docker save` (%w); unpack any other tar, and name the folder", err)
	}
	var tags []string
	for _, entry := range listed {
		tags = append(tags, entry.RepoTags...)
	}
	var chosen *name.Tag
	if parsed, err := name.NewTag(tag); err == nil {
		chosen = &parsed
	}
	image, err := tarball.Image(opener, chosen)
	if err != nil && (tag != "" || len(listed) > 1) {
		return nil, pickOne(tags)
	} else if err != nil {
		return nil, err
	}
	return s, s.readArchive(image)
}

func (s *source) readArchive(image v1.Image) error {
	id, err := image.ConfigName()
	if err != nil {
		return err
	}
	if s.config, err = image.ConfigFile(); err != nil {
		return err
	}
	stored, err := image.Layers()
	for _, l := range stored {
		// Learning a layer's size would take a pass over it, so each counts the same in the progress.
		s.layers = append(s.layers, layer{1, func(progress func(int64)) (io.ReadCloser, error) {
			progress(0)
			sniffed, err := partial.CompressedToLayer(maybeCompressed{l})
			if err != nil {
				return nil, err
			}
			return sniffed.Uncompressed()
		}})
	}
	s.digest = id.String()
	return err
}

// maybeCompressed has each layer of an archive looked at. The library takes all for plain if the first is.
type maybeCompressed struct{ v1.Layer }

func (m maybeCompressed) Compressed() (io.ReadCloser, error) { return m.Uncompressed() }

// gunzip makes an uncompressed copy, since the archive is searched from its start for each layer.
func gunzip(path string) (*os.File, error) {
	packed, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer packed.Close()
	content, err := gzip.NewReader(packed)
	if err != nil {
		return nil, err
	}
	plain, err := os.CreateTemp("", "box-image-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(plain.Name()) // so that a kill leaves nothing
	if _, err = io.CopyN(plain, content, cache.MaxLayerBytes); errors.Is(err, io.EOF) {
		return plain, nil
	}
	return nil, errors.Join(cmp.Or(err, errors.New("it is larger than 20 GB; gunzip it first")), plain.Close())
}
