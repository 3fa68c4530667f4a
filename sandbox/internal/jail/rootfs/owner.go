package rootfs

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/jail/host"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/workspace/tree"
)

var standIn = idmap.IDs{UID: idmap.StandInID, GID: idmap.StandInID}

// Owner is who the jail's processes are on the host.
type Owner struct {
	idmap.IDs
	// StandIn is true when root's jail runs as an unprivileged id. Without
	// capabilities, uid 0 would still read every file that root owns.
	StandIn bool
	// Image has the other users of a multi-user image.
	Image idmap.Owners
}

// OnHost returns who one of the jail's users is on the host.
func (o Owner) OnHost(user idmap.IDs) idmap.IDs {
	if !o.Image.Many() {
		return o.IDs
	}
	o.Image.Own = o.IDs
	return o.Image.OnHost(user)
}

// like returns who must own a copy of a file, for the jail to see the same owner.
func (o Owner) like(uid, gid uint32) idmap.IDs {
	return o.OnHost(o.Image.Inside(idmap.IDs{UID: int(uid), GID: int(gid)}))
}

// IsRoot reports whether the jail has to run as root itself.
func (o Owner) IsRoot() bool { return o.UID == 0 }

// chooseOwner takes the stand-in if the workspace can be shown as its own,
// which needs an ID-mapped mount; overlays take those from Linux 5.19.
func (s *Stage) chooseOwner(path string) Owner {
	caller := Owner{IDs: idmap.IDs{UID: os.Geteuid(), GID: os.Getegid()}, Image: s.idmaps.image}
	if !caller.IsRoot() || !host.KernelAtLeast(5, 19) {
		return caller
	}
	workspace, err := clone(path, readOnly)
	if err != nil {
		return caller
	}
	defer unix.Close(workspace)
	if s.idmaps.apply(workspace) != nil {
		return caller
	}
	return Owner{standIn, true, caller.Image} // guard: root's stand-in
}

// hostTree clones a host path. The caller's files become the stand-in's own.
func (r *Root) hostTree(m plan.Mount, attributes uint64) (int, error) {
	fd, err := clone(m.OnHost(), attributes)
	if err != nil || !r.Owner.StandIn || !m.Callers {
		return fd, err
	}
	// If the mapping fails, a read-only tree is still of use: it shows the world-readable files.
	if err := r.idmaps.apply(fd); err != nil && m.Kind == plan.Writable {
		_ = unix.Close(fd)
		return -1, fmt.Errorf("its filesystem has no ID-mapped mounts (%w), which root needs to write there; run box as an ordinary user", err)
	}
	return fd, nil
}

// idmaps holds a user namespace for each owner that is mapped to the stand-in.
type idmaps struct {
	mu         sync.Mutex
	namespaces map[idmap.IDs]int
	// image has the subordinate ids, which stay as they are.
	image idmap.Owners
}

// apply ID-maps a detached mount, so that the files of its top folder's owner appear as the stand-in's.
func (m *idmaps) apply(mount int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	var stat unix.Stat_t
	if err := unix.Fstat(mount, &stat); err != nil {
		return err
	}
	owner := idmap.IDs{UID: int(stat.Uid), GID: int(stat.Gid)}
	// The top of an image's workspace may be any of its users'.
	if inside := m.image.Inside(owner); inside.UID != m.image.Caller.UID || inside.GID != m.image.Caller.GID {
		owner = m.image.Own
	}
	if _, known := m.namespaces[owner]; !known {
		namespace, err := mappingNamespace(m.image.Beside(owner, standIn, m.image.First))
		if err != nil {
			return err
		}
		m.namespaces[owner] = namespace
	}
	return setAttributes(mount, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(m.namespaces[owner])})
}

// mappingNamespace starts a process only for its user namespace, which the
// process keeps until it is reaped.
func mappingNamespace(ids idmap.Map) (int, error) {
	pid, err := syscall.ForkExec("/proc/self/exe", []string{"box"}, &syscall.ProcAttr{
		Env: pid1.ExitEnv,
		Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: ids.UIDs, GidMappings: ids.GIDs},
	})
	if err != nil {
		return -1, err
	}
	namespace, err := unix.Open(fmt.Sprintf("/proc/%d/ns/user", pid), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	_, _ = unix.Wait4(pid, nil, 0, nil)
	return namespace, err
}

// hideRootOnlyFiles is for a jail that runs as uid 0, as root's does in most containers.
// It covers each system file that is not world-readable.
// That is slow, because it has to look at every file of the system.
func (r *Root) hideRootOnlyFiles(mounts []plan.Mount) error {
	if !r.Owner.IsRoot() { // guard: root's stand-in (2); root's files, without a stand-in
		return nil
	}
	var private []string
	for _, m := range mounts {
		var stat unix.Stat_t
		// In a user namespace, root may own none of the system's files.
		if m.Kind != plan.ReadOnly || m.Callers || unix.Stat(m.Path, &stat) != nil || stat.Uid != 0 || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			continue
		}
		err := tree.Walk(r.Path+m.Path, func(e *tree.Entry) bool {
			public := e.Mode&unix.S_IROTH != 0 && (!e.IsDir() || e.Mode&unix.S_IXOTH != 0)
			if public && !e.IsDir() {
				return false
			}
			path := filepath.Join(m.Path, e.Path)
			if r.plan.LeadsToCallersFiles(path) {
				return !r.plan.ShowsCallersFiles(path)
			}
			if !public {
				private = append(private, path)
			}
			return public
		})
		if err != nil {
			return fmt.Errorf("look for files that only root may read: %w", err)
		}
	}
	for _, path := range private {
		mask := plan.Mount{Kind: plan.Hidden, Path: path}
		if err := r.mount(mask); err != nil {
			return fmt.Errorf("hide %s: %w", path, err)
		}
		r.noteCover(mask)
	}
	return nil
}
