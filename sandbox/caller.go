package sandbox

import (
	"cmp"
	"os"
	"os/user"
	"strconv"

	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/store"
)

// describeCaller gathers what a plan needs to know of this process.
func describeCaller(command Command, state store.Store) plan.Caller {
	c := plan.Caller{
		UID: os.Geteuid(), GID: os.Getegid(), Env: os.Environ(),
		Dir: command.Dir, Workspace: command.Workspace, Secret: []string{state.Dir},
	}
	c.User = cmp.Or(os.Getenv("USER"), "user")
	if account, err := user.LookupId(strconv.Itoa(c.UID)); err == nil {
		c.User, c.OtherHomes = account.Username, []string{account.HomeDir}
	}
	c.Group = c.User
	if group, err := user.LookupGroupId(strconv.Itoa(c.GID)); err == nil {
		c.Group = group.Name
	}
	// Under sudo, the home at risk is that of the person at the keyboard.
	if name := os.Getenv("SUDO_USER"); name != "" {
		if account, err := user.Lookup(name); err == nil {
			c.OtherHomes = append(c.OtherHomes, account.HomeDir)
		}
	}
	if cache, err := store.Locate("XDG_CACHE_HOME", ".cache"); err == nil {
		c.Secret = append(c.Secret, cache)
	}
	return c
}
