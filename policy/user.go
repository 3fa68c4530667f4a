package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// UserFile returns the path of the user's own policy, whether or not it exists. It is "" if there is no home.
func UserFile() string {
	if base := os.Getenv("XDG_CONFIG_HOME"); filepath.IsAbs(base) { // guard: a relative XDG_CONFIG_HOME
		return filepath.Join(base, "box", FileName)
	}
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return filepath.Join(home, ".config", "box", FileName)
	}
	return ""
}

// LoadUser reads the user's own policy, which needs no trust. It returns nil if there is none.
// One that cannot be read is an error, since it may hold restrictions.
func LoadUser() (*Policy, error) {
	file := UserFile()
	info, err := os.Stat(file)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return nil, checkNoDanglingLink(file)
	case err != nil: // guard: an unreadable user policy
		return nil, fmt.Errorf("cannot read your own policy: %w; mend that, or point XDG_CONFIG_HOME at a folder of your own", err)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file; remove it or name a policy with --policy", file)
	}
	p, err := Load(file)
	if err != nil {
		return nil, err
	}
	p.usersRules = slices.Concat(p.Filesystem.Hide, p.Filesystem.Protect)
	// A relative checker is otherwise taken from the workspace, so any repository could supply it.
	if check := p.Filesystem.Check; len(check) > 0 && strings.Contains(check[0], "/") { // guard: the user's checker
		program, err := hostPath(check[0], filepath.Dir(file))
		if err != nil {
			return nil, fmt.Errorf("%s: filesystem.check: %s %w", p.origins["filesystem.check"][0], describe(check[0]), err)
		}
		check[0] = program
	}
	return p, nil
}

// checkNoDanglingLink tells a policy that was never written from one whose dotfiles have moved.
func checkNoDanglingLink(file string) error {
	for _, path := range []string{file, filepath.Dir(file)} {
		if _, err := os.Readlink(path); err != nil {
			continue
		}
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("cannot read your own policy: %s is a link to nothing; mend it or remove it", path)
		}
	}
	return nil
}

// IsUsersRule reports whether a rule of filesystem.hide or protect came from LoadUser.
// Such a rule is for every project, so it is no mistake if it matches nothing in this one.
func (p *Policy) IsUsersRule(rule string) bool { return slices.Contains(p.usersRules, rule) }
