package supervisor

import (
	"cmp"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/workspace/tree"
)

// rootsCapabilities are those of a container's root that bear on files and users. None bears on mounts, devices or the network.
var rootsCapabilities = []int{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL, unix.CAP_SETGID, unix.CAP_SETUID, unix.CAP_SETPCAP, unix.CAP_SYS_CHROOT,
}

// userOf returns who a command is. command may be nil.
func (j *jail) userOf(command *Command) cache.User {
	if command != nil && command.User != nil {
		return *command.User
	}
	return cmp.Or(j.plan.Image, &cache.Image{User: cache.User{UID: j.plan.UID, GID: j.plan.GID}}).User
}

// identity returns the part of a launch that says who a command is. PID 1 has root's ids, as libcontainer needs.
func (j *jail) identity(user cache.User) (idmap.Map, *pid1.User) {
	owners := j.plan.Owners()
	if !owners.Many() {
		return idmap.Single(idmap.IDs{UID: j.plan.UID, GID: j.plan.GID}, idmap.IDs{}), nil
	}
	capabilities := rootsCapabilities
	// Through root's ID-mapped mount, a file's capabilities would be written as the host's own.
	writesDirectly := slices.ContainsFunc(j.plan.Mounts, func(m plan.Mount) bool { return m.Kind == plan.Writable })
	if !writesDirectly { // guard: no file capabilities on the host
		capabilities = append(slices.Clip(capabilities), unix.CAP_SETFCAP)
	}
	return owners.ForCommand(), &pid1.User{IDs: user.IDs(), Groups: user.Groups, Capabilities: capabilities}
}

// giveStream lets the command open one of box's own pipes, or its pty, again as /dev/stdout.
func (p *process) giveStream(stream *os.File) error {
	owner := p.root.Owner
	if !owner.StandIn && !owner.Image.Many() {
		return nil
	}
	// A server opens its log there after it has become another user. Only a process that has a pipe can reach it.
	if info, err := stream.Stat(); err == nil && owner.Image.Many() && info.Mode()&os.ModeNamedPipe != 0 {
		return stream.Chmod(0o666)
	}
	// A pty's group is not mapped, and until it is, no capability counts.
	user := owner.OnHost(p.userOf(p.Command).IDs())
	return cmp.Or(stream.Chown(-1, owner.GID), stream.Chown(user.UID, user.GID))
}

// directPath is a host path that a multi-user jail writes directly, with its owner before that.
type directPath struct {
	path  string
	owner idmap.IDs
}

// directWrites spans the time in which any of a supervisor's multi-user jails runs, since their files cannot be told apart.
type directWrites struct {
	sync.Mutex
	jails int
	since time.Time
	paths []directPath
}

func (j *jail) noteDirectPaths() {
	if j.hasUsers = j.plan.Owners().Many(); !j.hasUsers {
		return
	}
	j.direct.Lock()
	defer j.direct.Unlock()
	if j.direct.jails++; j.direct.jails > 1 {
		return
	}
	j.direct.since, j.direct.paths = j.began, nil
	for _, m := range j.plan.Mounts {
		var s unix.Stat_t
		if m.Kind == plan.Writable && unix.Lstat(m.Path, &s) == nil {
			owner := j.plan.Owners().Own
			if j.root.Owner.StandIn {
				owner = idmap.IDs{UID: int(s.Uid), GID: int(s.Gid)}
			}
			j.direct.paths = append(j.direct.paths, directPath{m.Path, owner})
		}
	}
}

// restoreOwners gives the caller what the image's other users wrote on the host, which the caller could not even delete.
func (j *jail) restoreOwners() {
	if !j.hasUsers {
		return
	}
	j.hasUsers = false
	j.direct.Lock()
	defer j.direct.Unlock()
	if j.direct.jails--; j.direct.jails > 0 { // guard: a running job keeps its files
		return
	}
	owners, since := j.plan.Owners(), j.direct.since.Add(-2*time.Second).UnixNano() // some filesystems have coarse times
	for _, d := range j.direct.paths {
		restore := func(e *tree.Entry) bool {
			if owners.Inside(idmap.IDs{UID: int(e.Uid), GID: int(e.Gid)}) != owners.Caller && e.Ctim.Nano() >= since {
				e.Chown(uint32(d.owner.UID), uint32(d.owner.GID))
			}
			return true
		}
		if top, err := tree.NewCursor("/"); err == nil {
			if e := top.Get(d.path[1:]); e != nil && restore(e) && e.IsDir() {
				_ = tree.Walk(d.path, restore) // what cannot be read was not written
			}
			top.Close()
		}
	}
}
