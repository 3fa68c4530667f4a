package vm

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

const (
	self          = "/proc/self/exe"
	libraryFolder = "/lib"
	// unusedFor is how long boot files stay after their last use. Each build of box has its own.
	unusedFor = 24 * time.Hour
)

// bootFiles returns a copy of the kernel, which the jail's user may read whoever that is, and an initramfs for it.
func (k kernel) bootFiles(cache string) (image, initramfs string, err error) {
	folder := filepath.Join(cache, identify(append(libraries(), self, k.image, k.modules, k.modules+"/modules.builtin")))
	image, initramfs = folder+"/"+imagePrefix+k.release, folder+"/initramfs"
	// The initramfs is written last.
	if os.Chtimes(folder, time.Time{}, time.Now()) == nil && unix.Access(image, unix.R_OK) == nil && unix.Access(initramfs, unix.R_OK) == nil {
		return image, initramfs, nil
	}
	archive, err := k.makeInitramfs()
	if err != nil {
		return "", "", fmt.Errorf("isolation vm cannot make its initramfs: %w", err)
	}
	removeUnused(cache)
	content, err := os.ReadFile(k.image)
	if err = errors.Join(err, os.MkdirAll(folder, 0o700)); err == nil {
		err = errors.Join(writePublic(image, content), writePublic(initramfs, archive))
	}
	if err != nil {
		return "", "", fmt.Errorf("isolation vm cannot store its boot files: %w", err)
	}
	return image, initramfs, nil
}

func writePublic(path string, content []byte) error {
	return renameio.WriteFile(path, content, 0o644, renameio.WithStaticPermissions(0o644), renameio.WithTempDir(filepath.Dir(path)))
}

// identify names a set of files as they are now. The guest's PID 1 must be of the same build as its supervisor.
func identify(paths []string) string {
	hash := sha256.New()
	for _, path := range paths {
		var s unix.Stat_t
		_ = unix.Stat(path, &s) // an absent file counts as that
		_, _ = fmt.Fprintln(hash, s.Dev, s.Ino, s.Size, s.Mtim, s.Ctim)
	}
	return fmt.Sprintf("%.12x", hash.Sum(nil))
}

func removeUnused(cache string) {
	entries, _ := os.ReadDir(cache) // what stays is removed the next time
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > unusedFor {
			_ = os.RemoveAll(filepath.Join(cache, entry.Name()))
		}
	}
}

func (k kernel) makeInitramfs() ([]byte, error) {
	archive, available := &cpio{folders: map[string]bool{"/": true}}, k.listModules()
	for _, set := range moduleSets {
		for name := range strings.FieldsSeq(set.names) {
			if set.optional && available.paths[name] == "" {
				continue
			}
			if err := available.collect(name, func(name string, content []byte) {
				archive.add(fmt.Sprintf("%s/%03d-%s", set.folder, archive.count, name), content)
			}); err != nil {
				return nil, err
			}
		}
	}
	for _, path := range append(libraries(), self) {
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		// A program names its loader by path, and its libraries by name.
		if name := filepath.Base(path); path == self {
			path = "/init"
		} else if !strings.HasPrefix(name, "ld-") {
			path = libraryFolder + "/" + name
		}
		archive.add(path, content)
	}
	archive.entry("TRAILER!!!", 0, nil)
	return archive.Bytes(), nil
}

// cpio is an archive in the kernel's "newc" format. It is not compressed, since copying it is faster than unpacking it.
type cpio struct {
	bytes.Buffer
	count   int
	folders map[string]bool
}

func (c *cpio) add(path string, content []byte) {
	c.addFolder(filepath.Dir(path))
	c.entry(path[1:], unix.S_IFREG|0o755, content)
}

func (c *cpio) addFolder(path string) {
	if !c.folders[path] {
		c.addFolder(filepath.Dir(path))
		c.entry(path[1:], unix.S_IFDIR|0o755, nil)
		c.folders[path] = true
	}
}

func (c *cpio) entry(name string, mode int, content []byte) {
	c.count++
	c.WriteString("070701")
	// The fields are inode, mode, uid, gid, links, time, size, four device numbers, the name's size and a checksum.
	for _, field := range []int{c.count, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(&c.Buffer, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), content} {
		c.Write(part)
		c.Write(make([]byte, -c.Len()&3))
	}
}
