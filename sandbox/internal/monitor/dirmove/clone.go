package dirmove

import (
	"os"
	"strconv"
	"strings"

	"box/sandbox/internal/monitor/peek"
)

// BreaksClone reports whether a link is one by which `git clone` shares an object of the host's. The overlay would
// copy the file up under a new inode number, and git would abort, suspecting an attack. If the link fails, git copies.
func (m *Mover) BreaksClone(pid int, from, to peek.Operand) bool {
	m.busy.Lock()
	defer m.busy.Unlock()
	program, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/comm")
	// Under a guest kernel the caller's name is always the kernel's, so git is recognised by the target's path.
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
