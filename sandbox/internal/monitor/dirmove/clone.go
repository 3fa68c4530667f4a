package dirmove

import (
	"os"
	"strconv"
	"strings"

	"box/sandbox/internal/monitor/peek"
)

// SpoilsClone reports whether a link is one by which `git clone` shares an object
// of the host's. The overlay would copy the file under a new inode number, which
// git takes for an attack. Refused, git makes a copy itself.
func (m *Mover) SpoilsClone(pid int, from, to peek.Operand) bool {
	m.busy.Lock()
	defer m.busy.Unlock()
	program, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/comm")
	// A guest kernel makes every program's calls, so there the place has to tell.
	isGit := string(program) == "git\n" || m.inner != "" && strings.Contains(to.Path(pid), "/objects/")
	if !isGit || m.stopping.Load() {
		return false
	}
	parent, name := m.locate(pid, from)
	defer parent.Close()
	target, targetName := m.locate(pid, to)
	defer target.Close()
	object, _ := parent.Lookup(name)
	return object != nil && name == targetName && m.fromHost(object)
}
