package cache

import (
	"bytes"
	"fmt"
	"path"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/workspace/tree"
)

// User is who an image runs its commands as.
type User struct {
	UID, GID   int
	Name, Home string
}

// ResolveUser looks an image's USER up in the image's own passwd and group files. "" means root.
func (c Cache) ResolveUser(layers []string, spelled string) (User, error) {
	passwd, group := c.readTable(layers, "etc/passwd"), c.readTable(layers, "etc/group")
	found, err := user.GetExecUser(spelled, &user.ExecUser{Home: "/root"}, bytes.NewReader(passwd), bytes.NewReader(group))
	if err != nil {
		return User{}, fmt.Errorf("its user: %w", err)
	}
	u := User{UID: found.Uid, GID: found.Gid, Name: "root", Home: found.Home}
	if u.UID != 0 {
		u.Name = "user"
	}
	if named, _ := user.ParsePasswdFilter(bytes.NewReader(passwd), func(entry user.User) bool { return entry.Uid == u.UID }); len(named) > 0 {
		u.Name = named[0].Name
	}
	return u, nil
}

// readTable returns the newest layer's version of a file, or nil. It follows links, as Nix's images need.
func (c Cache) readTable(layers []string, file string) []byte {
	const largestTable, mostLinks = 1 << 20, 8
	for range mostLinks {
		content, isLink := c.readEntry(layers, file, largestTable)
		if !isLink {
			return content
		}
		if target := string(content); path.IsAbs(target) {
			file = path.Clean(target)[1:]
		} else {
			file = path.Join("/", path.Dir(file), target)[1:]
		}
	}
	return nil
}

func (c Cache) readEntry(layers []string, file string, most int64) (content []byte, isLink bool) {
	for _, folder := range c.Folders(layers) {
		cursor, _ := tree.NewCursor(folder) // a nil Cursor finds nothing
		defer cursor.Close()
		if entry := cursor.Get(file); entry != nil {
			content, _ = entry.Read(most) // a folder or a whiteout reads as an empty table
			return content, entry.Type() == unix.S_IFLNK
		}
	}
	return nil, false
}
