package pack

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"time"

	mode "github.com/tonistiigi/dchapes-mode"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/workspace/tree"
)

// Workdir makes a folder for one of the image's users, unless the image has it.
type Workdir struct{ Path, User string }

func (t *Task) makeWorkdir(w *writer) (cache.User, error) {
	user, err := findUser(t.Onto, t.Workdir.User)
	if err != nil {
		return user, err
	}
	to, err := openTarget(w, t.Onto, t.Workdir.Path)
	if err != nil {
		return user, err
	}
	defer to.top.Close()
	to.owner = new(user.IDs())
	return user, to.makeFolder()
}

func findUser(folders []string, spelled string) (cache.User, error) {
	user, err := cache.ResolveUser(folders, spelled)
	if err != nil {
		return user, fmt.Errorf("the image has no user or group %.100q; add it in an earlier RUN, or use numbers", spelled)
	}
	return user, checkOwner(user.IDs())
}

// checkOwner refuses ids that the cache would take for root's.
func checkOwner(owner idmap.IDs) error {
	if min(owner.UID, owner.GID) < 0 || max(owner.UID, owner.GID) >= idmap.Count { // guard: an owner past the image's ids
		return fmt.Errorf("the owner %d:%d is out of range; an image's ids end at %d", owner.UID, owner.GID, idmap.Count-1)
	}
	return nil
}

// target adds files to an image, and keeps them from replacing its folders.
type target struct {
	*view
	*writer
	// dest has no link in it. isFolder is true once it is one.
	dest     string
	isFolder bool
	// owner and mode are nil unless they replace each file's own.
	owner *idmap.IDs
	mode  *mode.Set
	// fresh has the folders that the image lacks, in which nothing can be in the way.
	fresh map[string]bool
}

func openTarget(w *writer, onto []string, dest string) (t *target, err error) {
	t = &target{writer: w, fresh: map[string]bool{}}
	if t.view, err = openView(Source{Folders: onto}); err != nil {
		return nil, err
	}
	if t.dest, err = t.resolve(dest); err != nil {
		t.top.Close()
		return nil, fmt.Errorf("%.200s: %w", dest, err)
	}
	kind, _, _ := t.lstat(t.dest) // resolve has just done it
	t.isFolder = kind == unix.S_IFDIR || t.dest == "."
	return t, nil
}

// override takes --chown and --chmod. As in Docker, a uid with no group is the gid too.
func (t *target) override(chown, chmod string) error {
	if _, err := strconv.Atoi(chown); err == nil {
		chown += ":" + chown
	}
	if chown != "" {
		user, err := findUser(t.Folders, chown)
		if err != nil {
			return fmt.Errorf("--chown: %w", err)
		}
		t.owner = new(user.IDs())
	}
	if chmod == "" {
		return nil
	}
	set, err := ParseMode(chmod)
	t.mode = &set
	return err
}

// ParseMode reads a value of --chmod.
func ParseMode(text string) (mode.Set, error) {
	set, err := mode.ParseWithUmask(text, 0)
	if err != nil {
		return set, fmt.Errorf("--chmod: %.50q is no mode such as 755 or u+x", text)
	}
	return set, nil
}

func setOwner(header *tar.Header, owner idmap.IDs) { header.Uid, header.Gid = owner.UID, owner.GID }

// makeFolder makes dest one. t may be nil.
func (t *target) makeFolder() error {
	if t == nil || t.isFolder {
		return nil
	}
	t.isFolder = true
	return t.makeFolders(t.dest)
}

// makeFolders makes those on the way to a path, and that one, where the image lacks them.
func (t *target) makeFolders(at string) error {
	kind, _, err := t.lstat(at)
	switch {
	case err != nil || at == "." || t.fresh[at] || kind == unix.S_IFDIR:
		return err
	case kind != 0:
		return fmt.Errorf("the image's %.200q is no folder", "/"+at)
	}
	if err := t.makeFolders(path.Dir(at)); err != nil {
		return err
	}
	header := &tar.Header{Name: at, Typeflag: tar.TypeDir, Mode: 0o755, ModTime: time.Unix(time.Now().Unix(), 0)}
	if t.fresh[at] = true; t.owner != nil {
		setOwner(header, *t.owner)
	}
	return t.add(header, nil)
}

func (t *target) put(header *tar.Header, content io.Reader) error {
	isDir := header.Typeflag == tar.TypeDir
	own, behind, err := t.kindsAt(header.Name)
	switch {
	case err != nil:
		return err
	case isDir && own == unix.S_IFLNK && behind == unix.S_IFDIR: // guard: a copied folder goes through the image's link
		return nil
	case isDir && own != 0 && own != unix.S_IFDIR:
		return fmt.Errorf("a folder cannot replace the image's %.200q", "/"+header.Name)
	case !isDir && own == unix.S_IFDIR: // guard: a copied file replaces no folder
		return fmt.Errorf("a file cannot replace the image's folder %.200q", "/"+header.Name)
	case isDir && own == 0:
		t.fresh[header.Name] = true
	}
	if t.owner != nil {
		setOwner(header, *t.owner)
	} else if err := checkOwner(idmap.IDs{UID: header.Uid, GID: header.Gid}); err != nil {
		return fmt.Errorf("%.200q: %w; give another with --chown", header.Name, err)
	}
	if t.mode != nil && header.Typeflag != tar.TypeSymlink {
		header.Mode = permissions(t.mode.Apply(header.FileInfo().Mode()))
	}
	return t.add(header, content)
}

// kindsAt returns the S_IF* bits of what the image has at a path, and of what that leads to.
func (t *target) kindsAt(name string) (own, behind uint32, err error) {
	if t.fresh[path.Dir(name)] {
		return 0, 0, nil
	}
	folder, err := t.resolve(path.Dir(name))
	if err == nil {
		own, _, err = t.lstat(tree.Join(folder, path.Base(name)))
	}
	if own == unix.S_IFLNK {
		if end, loops := t.resolve(name); loops == nil {
			behind, _, err = t.lstat(end)
		}
	}
	return own, behind, err
}

func permissions(m fs.FileMode) int64 {
	bits := int64(m.Perm())
	for flag, bit := range map[fs.FileMode]int64{fs.ModeSetuid: unix.S_ISUID, fs.ModeSetgid: unix.S_ISGID, fs.ModeSticky: unix.S_ISVTX} {
		if m&flag != 0 {
			bits |= bit
		}
	}
	return bits
}
