// Package dirmove lets a command rename a folder that the host has. An overlay
// that an ordinary user mounted answers that with EXDEV, so box first rebuilds
// the folder in the upper layer, and then lets the call go on.
//
// Isolation does not depend on this, and the command sees the same files before and after.
package dirmove

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/monitor/peek"
	"box/sandbox/internal/workspace/tree"
)

// Mover serves one jail.
type Mover struct {
	// HasFileGrants is true if some writable mount is a single file.
	HasFileGrants bool

	root *os.File
	// overlays holds the mounts in which folders may be rebuilt.
	overlays []tree.Volume
	// frozen maps an overlay's mount point to the layers between its upper one and the host's folder.
	frozen map[string][]string
	// inner is the command's root, as a path in the root of the processes that make the calls.
	inner    string
	stopping atomic.Bool
	busy     sync.Mutex
}

// New serves the jail whose PID 1 has this pid. overlays maps each mount point to its frozen layers.
// inner is "" unless a guest kernel makes the calls, from outside the command's root.
func New(pid1 int, inner string, overlays map[string][]string) (*Mover, error) {
	root, err := os.Open("/proc/" + strconv.Itoa(pid1) + "/root" + inner)
	if err != nil {
		return nil, err
	}
	m := &Mover{root: root, inner: inner, frozen: overlays}
	for path := range overlays {
		if dir := m.openDir(path); dir != nil {
			m.overlays = append(m.overlays, dir.Volume())
			dir.Close()
		}
	}
	return m, nil
}

// Stop waits until no folder is half moved, and closes the jail's root.
func (m *Mover) Stop() {
	m.stopping.Store(true)
	m.busy.Lock()
	defer m.busy.Unlock()
	_ = m.root.Close()
}

// openDir resolves a path as the jail would, and never outside it.
func (m *Mover) openDir(path string) *tree.Dir {
	fd, err := unix.Openat2(int(m.root.Fd()), path, &unix.OpenHow{
		Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	})
	if err != nil {
		return nil
	}
	return tree.Adopt(fd)
}

func (m *Mover) inside(path string) string {
	_, after, _ := strings.Cut(path, m.inner)
	return after
}

// locate returns an operand's folder and name, or nil.
func (m *Mover) locate(pid int, o peek.Operand) (*tree.Dir, string) {
	path := o.Path(pid)
	// A virtual machine's file server names the source of a link by its descriptor.
	var server, fd int32
	if _, err := fmt.Sscanf(path, "/proc/%d/fd/%d", &server, &fd); err == nil && m.inner != "" {
		path = peek.Absolute(pid, fd, "")
	}
	folder, name := filepath.Split(strings.TrimRight(m.inside(path), "/"))
	if name == "" || name == "." || name == ".." {
		return nil, ""
	}
	return m.openDir(folder), name
}

// Prepare makes a rename possible, if it is of a folder within one overlay.
// Whatever goes wrong, the command just gets the kernel's own answer. It reports whether the folder is now another inode.
func (m *Mover) Prepare(pid int, from, to peek.Operand) (replaced bool) {
	m.busy.Lock()
	defer m.busy.Unlock()
	if m.stopping.Load() || len(m.overlays) == 0 {
		return false
	}
	parent, name := m.locate(pid, from)
	defer parent.Close()
	folder, _ := parent.Lookup(name)
	// A folder that the command made needs no rebuilding. Trying would rename it, which other processes could see.
	if !folder.IsDir() || !m.fromHost(folder) {
		return false
	}
	target, _ := m.locate(pid, to)
	defer target.Close()
	for _, overlay := range m.overlays {
		if target != nil && target.Volume() == overlay && folder.Volume() == overlay && parent.Volume() == overlay {
			_ = m.rebuild(folder, overlay)
		}
	}
	now := parent.Get(name)
	return now != nil && (now.Ino != folder.Ino || now.Dev != folder.Dev)
}

// fromHost reports whether the host, or a frozen layer, has such an entry in the same place.
func (m *Mover) fromHost(e *tree.Entry) bool {
	parent, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(e.Parent.Fd()))
	places := []string{filepath.Join("/", m.inside(parent), e.Name)}
	for top, layers := range m.frozen {
		if at, inside := strings.CutPrefix(places[0], strings.TrimSuffix(top, "/")+"/"); inside {
			for _, layer := range layers {
				places = append(places, layer+"/"+at)
			}
		}
	}
	return slices.ContainsFunc(places, func(place string) bool {
		info, err := os.Lstat(place)
		return err == nil && info.IsDir() == e.IsDir()
	})
}

func (m *Mover) rebuild(folder *tree.Entry, overlay tree.Volume) error {
	// All that can fail comes first, while nothing has moved.
	if err := m.copyUp(folder, overlay); err != nil {
		return err
	}
	// The command's rename may still fail, and the parent's time must then be unchanged.
	if parent, _ := folder.Parent.Lookup("."); parent != nil {
		defer parent.SetMtime(parent.Mtim.Nano()) //nolint:errcheck // a wrong time loses no data
	}
	temporary := ".box-" + rand.Text()
	moveErr := move(folder, folder.Parent, temporary)
	rebuilt, err := folder.Parent.Lookup(temporary)
	if rebuilt == nil {
		return errors.Join(moveErr, err)
	}
	if moveErr != nil {
		return errors.Join(moveErr, merge(rebuilt, folder.Parent, folder.Name))
	}
	return rebuilt.Move(folder.Parent, folder.Name)
}

// copyUp has the overlay copy every file, by setting the time that it already has.
func (m *Mover) copyUp(e *tree.Entry, overlay tree.Volume) error {
	if m.stopping.Load() || !e.Volume().SameMount(overlay) {
		return unix.EBUSY
	}
	if err := e.SetMtime(e.Mtim.Nano()); err != nil {
		return err
	}
	return e.Each(func(child *tree.Entry) error { return m.copyUp(child, overlay) })
}

// move is a rename that, for a folder of the host's, moves the entries one by one.
func move(e *tree.Entry, to *tree.Dir, name string) error {
	if err := e.Move(to, name); !errors.Is(err, unix.EXDEV) || !e.IsDir() {
		return err
	}
	if err := unix.Mkdirat(to.Fd(), name, 0o700); err != nil {
		return err
	}
	return fill(e, to, name, move)
}

// merge undoes a move that failed halfway: it moves entries back into what is left of their folder.
func merge(e *tree.Entry, to *tree.Dir, name string) error {
	if err := e.Move(to, name); !errors.Is(err, unix.EEXIST) || !e.IsDir() {
		return err
	}
	return fill(e, to, name, merge)
}

// fill empties a folder into another, which then takes its attributes.
func fill(from *tree.Entry, to *tree.Dir, name string, each func(*tree.Entry, *tree.Dir, string) error) error {
	made, err := to.Lookup(name)
	below, enterErr := made.Enter()
	if below == nil {
		return errors.Join(err, enterErr, unix.ENOTDIR)
	}
	defer below.Close()
	err = from.Each(func(child *tree.Entry) error { return each(child, below, child.Name) })
	if err := errors.Join(err, made.CopyAttributesOf(from)); err != nil {
		return err
	}
	return from.Unlink()
}
