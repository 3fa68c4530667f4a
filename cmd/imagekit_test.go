package cmd_test

import (
	"archive/tar"
	"bytes"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// The tests build their images from this machine's own files.

// tarOf takes entries of the forms "folder/ MODE", "file MODE TEXT", "link -> target" and "link => hard target".
// MODE@ID gives an entry another owner than 77:0.
func tarOf(t testing.TB, entries ...string) []byte {
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, entry := range entries {
		parts := append(strings.SplitN(entry, " ", 3), "", "")
		spelledMode, owner, hasOwner := strings.Cut(parts[1], "@")
		mode, _ := strconv.ParseInt(spelledMode, 8, 64)
		header := &tar.Header{Name: parts[0], Mode: mode, Uid: 77, ModTime: time.Unix(1e9, 0), Size: int64(len(parts[2]))}
		if hasOwner {
			header.Uid, _ = strconv.Atoi(owner)
			header.Gid = header.Uid
		}
		if kind, isLink := map[string]byte{"->": tar.TypeSymlink, "=>": tar.TypeLink}[parts[1]]; isLink {
			header.Typeflag, header.Linkname, header.Size = kind, parts[2], 0
		}
		must(t, archive.WriteHeader(header))
		_, err := io.WriteString(archive, parts[2][:header.Size])
		must(t, err)
	}
	must(t, archive.Close())
	return data.Bytes()
}

// tarOfHost packs some of the host's paths, and the links on the way to them.
func tarOfHost(t testing.TB, paths []string) []byte {
	var data bytes.Buffer
	archive, packed := tar.NewWriter(&data), map[string]bool{"/": true}
	var add func(path string)
	add = func(path string) {
		folder, err := filepath.EvalSymlinks(filepath.Dir(path))
		if packed[path] || err != nil {
			return
		}
		add(filepath.Dir(path))
		path = filepath.Join(folder, filepath.Base(path))
		info, err := os.Lstat(path)
		if packed[path] || err != nil || info.Mode()&0o004 == 0 {
			return
		}
		packed[path] = true
		target, _ := os.Readlink(path)
		if info.Mode()&fs.ModeSymlink != 0 && !strings.Contains(target, "/proc") {
			add(filepath.Join(map[bool]string{false: folder}[filepath.IsAbs(target)], target))
		}
		header, err := tar.FileInfoHeader(info, target)
		must(t, err)
		header.Name = path[1:]
		must(t, archive.WriteHeader(header))
		if info.Mode().IsRegular() {
			content, err := os.ReadFile(path)
			must(t, err)
			_, err = archive.Write(content)
			must(t, err)
		}
	}
	for _, path := range paths {
		add(path)
	}
	must(t, archive.Close())
	return data.Bytes()
}

func outputOf(t testing.TB, args ...string) string {
	output, err := exec.Command(args[0], args[1:]...).Output()
	must(t, err)
	return string(output)
}

// withLibraries adds what the dynamic loader needs to the system's programs of these names.
func withLibraries(t testing.TB, names ...string) (paths []string) {
	for _, name := range names {
		paths = append(paths, "/bin/"+name)
	}
	return append(paths, regexp.MustCompile(`/[^\s:]+`).FindAllString(outputOf(t, append([]string{"ldd"}, paths...)...), -1)...)
}

func shellTar(t testing.TB) []byte {
	return tarOfHost(t, withLibraries(t, "sh", "cat", "ls", "stat", "chmod", "id", "chown", "rm", "mv", "mkdir", "sleep", "true"))
}

func imageOf(t testing.TB, config v1.Config, tars ...[]byte) v1.Image {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	must(t, err)
	for _, data := range tars {
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }, tarball.WithCompressedCaching)
		must(t, err)
		image, err = mutate.AppendLayers(image, layer)
		must(t, err)
	}
	return image
}

// debianImage has this machine's Debian packages: a base, Python, git, and then some deletions.
func debianImage(t testing.TB) v1.Image {
	var tars [][]byte
	var earlier []string
	for _, layer := range []struct{ packages, programs string }{
		{"base-files base-passwd bash dash coreutils grep libc-bin util-linux dpkg tar diffutils", "bash ls grep setsid dpkg dpkg-deb tar"},
		{"python3-minimal python3.*-minimal libpython3.*-minimal libpython3.*-stdlib libffi8 libssl3*", "python3"},
		{"", "git"},
	} {
		paths := withLibraries(t, strings.Fields(layer.programs)...)
		for name := range strings.FieldsSeq(layer.packages) {
			listed := outputOf(t, "sh", "-c", `dpkg-query -W -f '${db:Status-Status} ${binary:Package}\n' "$0" | sed -n 's/^installed //p' | xargs dpkg -L`, name)
			paths = append(paths, regexp.MustCompile(`(?m)^/(?:usr/)?(?:s?bin|lib|lib64|share/base-files)\b.*`).FindAllString(listed, -1)...)
		}
		paths = slices.DeleteFunc(paths, func(path string) bool { return slices.Contains(earlier, path) })
		earlier, tars = append(earlier, paths...), append(tars, tarOfHost(t, paths))
	}
	tars = append(tars, tarOfHost(t, []string{"/etc/debian_version", "/usr/share/git-core/templates/hooks", "/usr/bin/git-upload-pack"}), tarOf(t,
		"etc/passwd 644 root:x:0:0::/root:/bin/bash\n", "etc/group 644 root:x:0:\n", "var/lib/dpkg/status 644 ", "usr/bin/.wh.factor 0 "))
	return imageOf(t, v1.Config{Env: []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "FROM_IMAGE=yes"}}, tars...)
}

func digestOf(t testing.TB, image interface{ Digest() (v1.Hash, error) }) string {
	digest, err := image.Digest()
	must(t, err)
	return digest.String()
}

func writeLayout(t testing.TB, image v1.Image) string {
	path, err := layout.Write(t.TempDir(), empty.Index)
	must(t, err)
	must(t, path.AppendImage(image))
	return string(path)
}

func debianLayout(t testing.TB) (path, digest string) {
	image := debianImage(t)
	return writeLayout(t, image), digestOf(t, image)
}

// withConfig gives an image a configuration that need not fit its layers.
func withConfig(t testing.TB, image v1.Image, config *v1.ConfigFile) v1.Image {
	edited, err := mutate.ConfigFile(image, config)
	must(t, err)
	return listedAs{edited, image}
}

type listedAs struct {
	v1.Image
	original v1.Image
}

func (l listedAs) Layers() ([]v1.Layer, error) { return l.original.Layers() }
