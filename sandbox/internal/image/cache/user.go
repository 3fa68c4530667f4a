package cache

import (
	"bytes"
	"fmt"
	"path"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/workspace/tree"
)

// User is who an image runs its commands as.
type User struct {
	UID, GID   int
	Name, Home string
	// Groups has the further ones, which count only in a multi-user image.
	Groups []int
}

// IDs returns the user's own and their group's.
func (u User) IDs() idmap.IDs { return idmap.IDs{UID: u.UID, GID: u.GID} }

// ResolveUser looks a user up in the passwd and group files of a root, whose folders are the newest first. "" means root.
func ResolveUser(folders []string, spelled string) (User, error) {
	passwd, group := readTable(folders, "etc/passwd"), readTable(folders, "etc/group")
	found, err := user.GetExecUser(spelled, &user.ExecUser{Home: "/root"}, bytes.NewReader(passwd), bytes.NewReader(group))
	if err != nil {
		return User{}, fmt.Errorf("its user: %w", err)
	}
	u := User{UID: found.Uid, GID: found.Gid, Name: "root", Home: found.Home, Groups: found.Sgids}
	if u.UID != 0 {
		u.Name = "user"
	}
	if named, _ := user.ParsePasswdFilter(bytes.NewReader(passwd), func(entry user.User) bool { return entry.Uid == u.UID }); len(named) > 0 {
		u.Name = named[0].Name
	}
	return u, nil
}

// readTable returns the newest layer's version of a file, or nil. It follows links, as Nix's images need.
func readTable(folders []string, file string) []byte {
	const largestTable, mostLinks = 1 << 20, 8
	for range mostLinks {
		content, isLink := readEntry(folders, file, largestTable)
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

func readEntry(folders []string, file string, most int64) (content []byte, isLink bool) {
	for _, folder := range folders {
		cursor, _ := tree.NewCursor(folder) // a nil Cursor finds nothing
		defer cursor.Close()
		if entry := cursor.Get(file); entry != nil {
			content, _ = entry.Read(most) // a folder or a whiteout reads as an empty table
			return content, entry.Type() == unix.S_IFLNK
		}
	}
	return nil, false
}
