package pull

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"box/receipt"
)

// The library itself tries a request again after a 429, a 5xx or a reset, but not once the body has begun.
const layerRetries = 3

func openRemote(ctx context.Context, reference string) (*source, error) {
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return nil, errors.New("it is no reference such as debian:12, in lower case; a path starts with ./ or /")
	}
	found, err := remote.Get(parsed, remote.WithContext(ctx), remote.WithTransport(newTransport()), remote.WithAuthFromKeychain(authn.DefaultKeychain))
	if err != nil {
		return nil, explain(err, parsed.Context().RegistryStr())
	}
	var s *source
	if found.MediaType.IsIndex() {
		index, _ := found.ImageIndex() // it fails for other types
		s, err = fromIndex(index, 0)
	} else if image, imageErr := found.Image(); imageErr != nil {
		err = imageErr
	} else {
		s, err = fromManifest(image, found.Digest)
	}
	if err != nil {
		return nil, err
	}
	// An index's digest is the one that Docker shows, and is the same on every machine.
	s.digest, s.retries = found.Digest.String(), layerRetries
	s.exact = parsed.Context().Digest(s.digest).String()
	return s, nil
}

func explain(err error, registry string) error {
	var answer *transport.Error
	switch {
	case !errors.As(err, &answer):
		return fmt.Errorf("the cache lacks it, and fetching it from %s failed: %w", registry, err)
	case answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden:
		return fmt.Errorf("%s refused; check the name, or log in with `docker login %[1]s`", registry)
	case answer.StatusCode == http.StatusNotFound:
		return fmt.Errorf("%s has no such image; check the name and the tag", registry)
	}
	return err
}

// fromIndex picks this machine's image.
func fromIndex(index v1.ImageIndex, depth int) (*source, error) {
	listed, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	return fromChoices(index, listed.Manifests, depth)
}

func fromChoices(index v1.ImageIndex, choices []v1.Descriptor, depth int) (*source, error) {
	const deepest = 4
	var others []string
	// The baseline variants come first: another may need instructions that this CPU lacks.
	isBaseline := func(d v1.Descriptor) bool {
		return d.Platform == nil || slices.Contains([]string{"", "v1", "v8"}, d.Platform.Variant)
	}
	for _, choice := range append(slices.DeleteFunc(slices.Clone(choices), func(d v1.Descriptor) bool { return !isBaseline(d) }), choices...) {
		switch p := choice.Platform; {
		case p != nil && (p.OS != "linux" || p.Architecture != runtime.GOARCH):
			others = append(others, fmt.Sprintf("%.20s/%.20s", p.OS, p.Architecture))
		case choice.MediaType.IsIndex() && depth < deepest:
			inner, err := index.ImageIndex(choice.Digest)
			if err != nil {
				return nil, err
			}
			raw, _ := inner.RawManifest() // what cannot be read has the wrong digest
			if err := verify("its index", raw, choice.Digest); err != nil {
				return nil, err
			}
			s, err := fromIndex(inner, depth+1)
			if err == nil {
				s.digest = choice.Digest.String()
			}
			return s, err
		case choice.MediaType.IsImage():
			image, err := index.Image(choice.Digest)
			if err != nil {
				return nil, err
			}
			return fromManifest(image, choice.Digest)
		}
	}
	if len(others) == 0 {
		return nil, errors.New("it lists no image")
	}
	return nil, fmt.Errorf("wrong architecture: it is for %s, and this machine is linux/%s", receipt.Some(slices.Compact(slices.Sorted(slices.Values(others)))), runtime.GOARCH)
}
