package e2b

import (
	"bytes"
	"context"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/user"

	"box/cmd/internal/serve/web"
)

// accounts is a sandbox's own tables.
type accounts struct {
	users  []user.User
	groups []user.Group
}

// lookUp returns the tables, and reads them again unless they pass a test.
func (c *call) lookUp(ctx context.Context, suffice func(*accounts) bool) *accounts {
	if known := c.accounts.Load(); known != nil && suffice(known) {
		return known
	}
	const largestTable = 1 << 20
	// What cannot be read leaves an owner a number.
	var passwd, group bytes.Buffer
	_, _ = c.box.ReadFile(ctx, "/etc/passwd", 0, largestTable, &passwd), c.box.ReadFile(ctx, "/etc/group", 0, largestTable, &group)
	read := &accounts{}
	read.users, _ = user.ParsePasswd(&passwd)
	read.groups, _ = user.ParseGroup(&group)
	c.accounts.Store(read)
	return read
}

// become sets who a call acts as. With one user, that stands in for both names that programs written for E2B use.
func (c *call) become(ctx context.Context, name string) error {
	if c.dir = c.box.Workdir(); name == "" || !c.box.HasUsers() && (name == defaultUser || name == "root") {
		return nil
	}
	find := func(a *accounts) int {
		return slices.IndexFunc(a.users, func(u user.User) bool { return u.Name == name })
	}
	known := c.lookUp(ctx, func(a *accounts) bool { return find(a) >= 0 })
	switch at := find(known); {
	case at < 0 && name == defaultUser:
	case at < 0 || !c.box.HasUsers():
		return web.Errorf(http.StatusUnauthorized, "invalid username: '%.80s'", name)
	default:
		c.user, c.dir, c.box = name, known.users[at].Home, c.box.As(name) // guard: a call has its user's rights
	}
	return nil
}

// resolve makes a client's path absolute.
func (c *call) resolve(spelled string) string {
	if spelled == "~" || strings.HasPrefix(spelled, "~/") {
		spelled = "." + spelled[1:]
	}
	if path.IsAbs(spelled) {
		return path.Clean(spelled)
	}
	return path.Join(c.dir, spelled)
}

// ownerNames falls back on numbers.
func (c *call) ownerNames(ctx context.Context, uid, gid int) (owner, group string) {
	owner, group = strconv.Itoa(uid), strconv.Itoa(gid)
	known := c.lookUp(ctx, func(*accounts) bool { return true })
	if at := slices.IndexFunc(known.users, func(u user.User) bool { return u.Uid == uid }); at >= 0 {
		owner = known.users[at].Name
	}
	if at := slices.IndexFunc(known.groups, func(g user.Group) bool { return g.Gid == gid }); at >= 0 {
		group = known.groups[at].Name
	}
	return owner, group
}
