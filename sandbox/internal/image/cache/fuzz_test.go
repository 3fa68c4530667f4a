package cache

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"box/sandbox/internal/jail/idmap"
)

// A path has at most three parts, and the kernel follows at most 40 links. So
// from this deep in a scratch folder, not even a broken extractor could leave it.
const depth = 130

// layerOf spells each three bytes as an entry, in a few names that meet often.
func layerOf(t *testing.T, recipe []byte, outside string) *bytes.Buffer {
	parts := []string{"a", "b", "..", "canary", WhiteoutPrefix + "canary", OpaqueName, WhiteoutPrefix + "a", WhiteoutPrefix + ".."}
	spell := func(b byte) string {
		return []string{"", "a/", "../", "b/a/", "a/../", "../../", "b/", outside + "/"}[b>>3&7] + parts[b&7]
	}
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for entry := range slices.Chunk(recipe[:len(recipe)/3*3], 3) {
		kind := []byte{tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeLink, tar.TypeFifo, tar.TypeChar}[entry[0]%6]
		if err := archive.WriteHeader(&tar.Header{Typeflag: kind, Name: spell(entry[1]), Linkname: spell(entry[2]), Mode: 0o6777}); err != nil {
			t.Fatal(err)
		}
	}
	if err := archive.Close(); err != nil {
		t.Fatal(err)
	}
	return &layer
}

// surroundings describes the folders above a root, and the canary in each.
func surroundings(outside string) (text string) {
	for _, dir := range []string{outside, outside + "/..", outside + "/../.."} {
		entries, err := os.ReadDir(dir)
		folder, _ := os.Lstat(dir)
		text += fmt.Sprintln(entries, err, folder.Mode())
		if info, err := os.Lstat(dir + "/canary"); err == nil {
			text += fmt.Sprintln(info.Mode(), info.ModTime(), info.Size(), info.Sys().(*syscall.Stat_t).Nlink)
		}
	}
	return text
}

func FuzzLayerStaysInItsRoot(f *testing.F) {
	const file, folder, symlink, link = 0, 1, 2, 3
	f.Add([]byte{symlink, 0o00, 0o02}, []byte{file, 0o13, 0, file, 0o14, 0, file, 0o15, 0})
	f.Add([]byte{symlink, 0o00, 0o73, link, 0o01, 0o00}, []byte{file, 0o00, 0, folder, 0o01, 0})
	f.Add([]byte{symlink, 0o00, 0o72, link, 0o01, 0o13}, []byte{link, 0o01, 0o23})
	f.Add([]byte{folder, 0o30, 0, file, 0o07, 0}, []byte{file, 0o23, 0})
	outside := f.TempDir() + strings.Repeat("/n", depth)
	root, err := outside+"/root", os.MkdirAll(outside, 0o700)
	for _, dir := range []string{outside, outside + "/..", outside + "/../.."} {
		err = errors.Join(err, os.WriteFile(dir+"/canary", []byte("alive"), 0o600))
	}
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, lower, upper []byte) {
		if err := errors.Join(os.RemoveAll(root), os.Mkdir(root, 0o700)); err != nil {
			t.Fatal(err)
		}
		before := surroundings(outside)
		for _, recipe := range [][]byte{lower, upper} {
			folder, _ := os.Open(root)
			_ = extract(folder, idmap.Owners{}, layerOf(t, recipe[:min(len(recipe), 60)], outside)) // a refusal is fine
			_ = folder.Close()
		}
		if after := surroundings(outside); after != before {
			t.Fatalf("outside the root:\n%s\nbecame:\n%s", before, after)
		}
		_ = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
			if err != nil || !info.IsDir() && info.Mode()&(fs.ModeSetuid|fs.ModeSetgid|fs.ModeDevice) != 0 {
				t.Fatalf("%s is setuid or a device, or %v", path[len(root):], err)
			}
			return nil
		})
	})
}
