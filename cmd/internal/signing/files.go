package signing

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"box/receipt"
)

// PathOf returns a listed file's exact path.
func PathOf(f receipt.File) string {
	if f.PathBase64 != nil {
		return string(f.PathBase64)
	}
	return f.Path
}

// CanCheck is false for a file with no hash, and for git's own files, which an apply merges and git goes on to rewrite.
func CanCheck(f receipt.File) bool {
	isGits := !f.Protected && strings.Contains("/"+f.Path, "/.git/")
	return filepath.IsLocal(f.Path) && !isGits && (f.Kind == receipt.Deleted || f.Type != "file" || f.SHA256 != nil)
}

// Compare says how a file in a folder differs from what a receipt lists, or returns "".
// A command may have made the folder's content, so no link leads out of it and no FIFO is read.
func Compare(folder string, f receipt.File) string {
	root, err := os.OpenRoot(folder)
	var info fs.FileInfo
	if err == nil {
		defer root.Close()
		info, err = root.Lstat(PathOf(f))
	}
	switch isGone := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR); {
	case f.Kind == receipt.Deleted && (isGone || root != nil && isBelowLink(root, PathOf(f))):
		return ""
	case isGone:
		return "is missing"
	case err != nil:
		return "cannot be read: " + errors.Unwrap(err).Error()
	case f.Kind == receipt.Deleted:
		return "was deleted, and is there"
	case typeOf(info) != f.Type: // guard: a link in a listed file's place
		return "is no longer a " + f.Type
	case f.SHA256 == nil:
		return ""
	}
	file, err := root.OpenFile(PathOf(f), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "cannot be read: " + errors.Unwrap(err).Error()
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil || hex.EncodeToString(hash.Sum(nil)) != *f.SHA256 { // guard: a listed file's hash
		return "has another hash"
	}
	return ""
}

// isBelowLink reports whether a link has taken the place of one of a path's folders. The link is a change of its own.
func isBelowLink(root *os.Root, path string) bool {
	for dir := filepath.Dir(path); dir != "."; dir = filepath.Dir(dir) {
		if _, err := root.Readlink(dir); err == nil {
			return true
		}
	}
	return false
}

func typeOf(info fs.FileInfo) string {
	switch info.Mode().Type() {
	case 0:
		return "file"
	case fs.ModeSymlink:
		return "symlink"
	case fs.ModeDir:
		return "directory"
	}
	return "other"
}
