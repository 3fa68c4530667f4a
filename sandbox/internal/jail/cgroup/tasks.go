package cgroup

import (
	"fmt"
	"math"
	"path/filepath"

	"github.com/opencontainers/cgroups/fscommon"

	"box/policy"
)

// spareTasks is how many of the caller's free tasks box reserves for itself, but at most half of them.
// A Go program aborts if it cannot start a thread.
const spareTasks = 32

// taskRoom returns how many tasks the limits above a cgroup leave for the command, or 0 without any.
func taskRoom(dir string) int64 {
	free := int64(math.MaxInt64)
	for {
		dir = filepath.Dir(dir)
		limit, err := fscommon.GetCgroupParamUint(dir, "pids.max")
		if err != nil {
			break // above the top, which has no limit
		}
		if limit < math.MaxInt64 {
			used, _ := fscommon.GetCgroupParamInt(dir, "pids.current")
			free = min(free, int64(limit)-used)
		}
	}
	if free == math.MaxInt64 {
		return 0
	}
	return max(1, free-min(spareTasks, free/2)) // guard: tasks to spare for box
}

// crowded reports whether the caller's limit leaves less than the policy allows.
func (g *Group) crowded() bool {
	return g.taskRoom > 0 && (g.limits.Pids == policy.None || g.taskRoom < g.limits.Pids)
}

// maxTasks returns the group's limit, or policy.None.
func (g *Group) maxTasks() int64 {
	if g.crowded() {
		return g.taskRoom
	}
	return g.limits.Pids
}

// CrowdingWarning explains refused forks that limits.pids would have allowed, or is "".
func (g *Group) CrowdingWarning() string {
	if !g.crowded() || g.RefusedForks() == 0 {
		return ""
	}
	return fmt.Sprintf("a process or thread was refused, since a limit around box leaves room for only %d; raise the caller's TasksMax or pids.max", g.taskRoom)
}
