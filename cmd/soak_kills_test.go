package cmd_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func childrenOf(parent int) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", parent))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for word := range strings.FieldsSeq(string(text)) {
			pid, _ := strconv.Atoi(word)
			pids = append(pids, pid)
		}
	}
	return pids
}

func descendantsOf(top int) (pids []int) {
	for _, child := range childrenOf(top) {
		pids = append(append(pids, child), descendantsOf(child)...)
	}
	return pids
}

// ownName returns the name of a live process of box's own, or "". PID 1's children bear its name until they are the command.
func ownName(pid int) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	fields := map[string]string{}
	for line := range strings.Lines(string(status)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":\t")
		fields[name] = value
	}
	name := fields["Name"]
	if !strings.HasPrefix(name, "box") || strings.HasPrefix(fields["State"], "Z") || name == "box-init" && !strings.HasSuffix(fields["NSpid"], "\t1") {
		return ""
	}
	return name
}

// killOne kills one of box's processes, each kind as often as any other, and reports whether it did.
// It looks again once it has a handle, since a bare id may have passed to a stranger.
func (s *soak) killOne(list func() []int, pick uint64) bool {
	byName := map[string][]int{}
	for _, pid := range list() {
		if name := ownName(pid); name != "" {
			byName[name] = append(byName[name], pid)
		}
	}
	if len(byName) == 0 {
		return false
	}
	name := slices.Sorted(maps.Keys(byName))[pick%uint64(len(byName))]
	pid := byName[name][(pick>>32)%uint64(len(byName[name]))]
	victim, _ := os.FindProcess(pid) // it cannot fail on Linux
	defer victim.Release()           //nolint:errcheck // nor can this
	if !slices.Contains(list(), pid) || victim.Kill() != nil {
		return false
	}
	s.count("kills of " + name)
	return true
}

// below lists what a process that the test started has led to.
func below(top *os.Process) func() []int {
	return func() []int {
		if pids := descendantsOf(top.Pid); top.Signal(syscall.Signal(0)) == nil {
			return pids
		}
		return nil
	}
}

// aftermath is how long after a kill a new command may still meet it.
const aftermath = 300 * time.Millisecond

// startSharedKills kills the processes that many stories use at once: those of `box warm` and of `box serve`.
func (s *soak) startSharedKills() (stop func()) {
	return s.between(1, 3, func(random *rand.Rand) {
		switch pick, what := random.Uint64(), random.IntN(8); {
		case what < 5:
			s.warmKills.during(func() { s.killOne(s.warmProcesses, pick); time.Sleep(aftermath) })
			s.keepWarm()
		case what < 7:
			s.server.kills.during(func() { s.killOne(below(s.server.server.Process), pick); time.Sleep(aftermath) })
		default:
			s.server.kills.during(s.server.restart)
		}
	})
}
