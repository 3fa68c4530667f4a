package images

import (
	"bytes"
	"fmt"

	"github.com/moby/sys/user"

	"box/sandbox/internal/tree"
)

// User is who an image runs its commands as.
type User struct {
	UID, GID   int
	Name, Home string
}

// ResolveUser looks an image's USER up in its own files. With "", that is root.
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

// readTable returns the newest layer's version of a file, or nil.
func (c Cache) readTable(layers []string, path string) []byte {
	const largestTable = 1 << 20
	for _, folder := range c.Folders(layers) {
		cursor, err := tree.NewCursor(folder)
		if err != nil {
			continue
		}
		defer cursor.Close()
		if entry, _ := cursor.Lookup(path); entry != nil {
			text, _ := entry.Read(largestTable) // what is no plain file names nobody
			return text
		}
	}
	return nil
}
