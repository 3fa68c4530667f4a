package agent

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// host runs the user's own programs outside the box. The agent may have written to some folders, so it takes nothing from those.
type host struct{ writable, path []string }

func hostFor(writable []string) host {
	h := host{writable: writable}
	h.path = slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) || h.isWritable(dir) }) // guard: the host's PATH has nothing of the agent's
	return h
}

func (h host) isWritable(path string) bool {
	return slices.ContainsFunc(h.writable, func(dir string) bool { _, inside := below(destination(dir), destination(path)); return inside })
}

// command starts in the root folder, where no project's settings are found, and in a session of its own, which no Ctrl-C reaches.
func (h host) command(name string, args ...string) *exec.Cmd {
	c := &exec.Cmd{Args: append([]string{name}, args...), Dir: "/", SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	c.Env = append(os.Environ(), "PATH="+strings.Join(h.path, ":"), "PWD=/")
	for _, dir := range h.path {
		if c.Path, c.Err = exec.LookPath(filepath.Join(dir, name)); c.Err == nil && !h.isWritable(c.Path) { // guard: no client that the agent could write
			return c
		}
	}
	c.Err = fmt.Errorf("there is no %s on your PATH that the agent could not have changed", name)
	return c
}
