// Package plan plans what the command sees: its mounts and its environment.
// Planning only reads the host, but for making the folder of the user's policy, so it is tested without privileges.
package plan

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"path/filepath"
	"slices"
	"strings"

	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/workspace/git"
)

// Kind says what the jail has at a path.
type Kind int

// The kinds of mount. Each host path appears at the same path inside.
const (
	// ReadOnly, Writable and Device show the host's own file or folder.
	ReadOnly Kind = iota + 1
	Writable
	Device
	// Workspace and Cache are copy-on-write; a cache's changes never reach the host.
	Workspace
	Cache
	// Private is an empty folder on disk, and Memory one in RAM.
	Private
	Memory
	// Link is a symbolic link to Text, and File a file that holds Text.
	Link
	File
	// Hidden covers a host path with an empty one.
	Hidden
	// Image is the whole root, copy-on-write. Its changes are dropped.
	Image
)

// showsHost reports whether the host's own files at a mount's path appear below it.
func (m Mount) showsHost() bool {
	return m.Source == "" && (m.Kind == ReadOnly || m.Kind == Writable || m.Kind == Workspace || m.Kind == Cache)
}

// OnHost returns the path of what the mount shows.
func (m Mount) OnHost() string { return cmp.Or(m.Source, m.Path) }

// Mount is one entry of the jail's file tree.
type Mount struct {
	Kind Kind
	// Path is absolute and has no links above its last part.
	Path string
	// Source is set for a workspace that is not the host's. It is a folder of box's own.
	Source string
	Text   string
	// Files are in a Private folder, by name, below what the command writes there.
	Files map[string]string
	// SlotName takes the place of Path in Slot, unless it is "".
	SlotName string
	// Callers marks the caller's own files, and not the system's. When root runs box,
	// only these are ID-mapped, so that the jail has their owner's rights.
	Callers bool
	// Create is true when the mount point lies in box's own storage, and may be made. Box
	// never makes one elsewhere, so no placeholder can appear in a host folder.
	Create bool
	// Replaces first removes a link or an empty folder that an earlier start of a named box made there.
	Replaces bool
	// Required marks the cover of something that box itself reads, and so that the command must not be able to make.
	Required bool

	rank rank
}

// rank decides which of two mounts on one path is used: the higher.
type rank int

const (
	rankFiller rank = iota
	rankSystem
	rankToolchain
	rankMask
	rankOwn
	rankGrant
	rankProtected
	rankWorkspace
)

// Plan describes the jail's files and environment.
type Plan struct {
	// Mounts is in mounting order, parents first.
	Mounts []Mount
	// Outer is nil unless PID 1 must start in another root than the command's.
	Outer []Mount
	// Programs lists the programs in Outer that start the jail's own kernel, if it has one, such as runsc.
	Programs []string
	// Image is nil if the command has the host's own tools. Cache holds its layers, or a module's native code.
	Image *cache.Image
	Cache cache.Cache
	// UID and GID are the command's own.
	UID, GID int
	// Workspace and Home have no links in them.
	Workspace, Home string
	// Inside is "" if the workspace is the host's. Otherwise it is where the jail has it, and Workspace is
	// box's copy of the image's folder, or with IsEmpty an empty one.
	Inside  string
	IsEmpty bool
	// Homes lists the home folders in the workspace, relative to it. Their
	// dot-entries are private, and no part of the workspace.
	Homes []string
	Rules Rules
	// Unmatched lists the rules that name nothing, as lines of a policy.
	Unmatched []string
	// Hidden lists what filesystem.hide takes away, sorted and relative to the workspace.
	Hidden []string
	// Grants maps each granted path, with and without its links, to the latter.
	Grants map[string]string
	// Secret lists what no grant can show: box's own folders, and the files of sealed secrets.
	Secret []string
	// InnerMounts lists the host's mount points inside the workspace.
	InnerMounts []string
	// Caches lists the places of the tools' caches, whether or not the host has them. See KeptCaches.
	Caches []string
	// Repository is the workspace's, or nil.
	Repository *git.Repository
	Git        git.User
	// Dir is where the command starts.
	Dir string
	// SpelledHome is $HOME as it was set, links included.
	SpelledHome, User string
	// Fallbacks are variables that the caller's and the policy's replace, and Overrides those that nothing does.
	Fallbacks, Overrides map[string]string
	// Warnings says what could not be shown as asked.
	Warnings []string
}

// WorkspaceInside returns the workspace's path as the command sees it.
func (pl *Plan) WorkspaceInside() string { return cmp.Or(pl.Inside, pl.Workspace) }

// Owners is zero unless the jail has a multi-user image.
func (pl *Plan) Owners() idmap.Owners { return cmp.Or(pl.Image, &cache.Image{}).Owners }

// IsHomeDotEntry reports whether a path, relative to the workspace, is or is
// inside a dot-entry of one of homes.
func IsHomeDotEntry(homes []string, path string) bool {
	return slices.ContainsFunc(homes, func(home string) bool {
		if home == "." {
			return path != "." && strings.HasPrefix(path, ".")
		}
		return strings.HasPrefix(path, home+"/.")
	})
}

// Within reports whether path is dir or lies below it. Both must be clean.
func Within(path, dir string) bool {
	return dir == "/" || path == dir || strings.HasPrefix(path, dir) && path[len(dir)] == '/'
}

// Shows reports whether the command sees the host's own file at a path.
func (pl *Plan) Shows(path string) bool {
	return pl.cover(path).showsHost()
}

// Masks reports whether an empty file or folder covers a host path.
func (pl *Plan) Masks(path string) bool { return pl.cover(path).Kind == Hidden }

// ShowsCallersFiles reports whether a path is the caller's own, or box's.
func (pl *Plan) ShowsCallersFiles(path string) bool {
	m := pl.cover(path)
	return m.Callers || !m.showsHost()
}

// LeadsToCallersFiles reports whether a path is, or is above, the caller's own.
func (pl *Plan) LeadsToCallersFiles(path string) bool {
	return pl.ShowsCallersFiles(path) || slices.ContainsFunc(pl.Mounts, func(m Mount) bool { return m.Callers && Within(m.Path, path) })
}

// cover returns the mount that decides what the command sees at path, or the zero Mount
// for box's own storage.
func (pl *Plan) cover(path string) Mount {
	for _, m := range slices.Backward(pl.Mounts) {
		if !Within(path, m.Path) {
			continue
		}
		if m.Kind == Workspace && IsHomeDotEntry(pl.Homes, pl.relative(path)) {
			break
		}
		return m
	}
	return Mount{}
}

func (pl *Plan) relative(path string) string {
	relative, _ := filepath.Rel(pl.Workspace, path) // both are absolute
	return relative
}

// arrange sorts the wanted mounts, parents first, and keeps those that change
// what the command sees.
func (pl *Plan) arrange(wanted []Mount) {
	slices.SortStableFunc(wanted, func(a, b Mount) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(b.rank, a.rank))
	})
	for _, m := range slices.CompactFunc(wanted, func(a, b Mount) bool { return a.Path == b.Path }) {
		above := pl.cover(m.Path)
		if m.neededBelow(above) {
			m.Create = !above.showsHost()
			pl.Mounts = append(pl.Mounts, m)
		}
	}
}

// neededBelow reports whether a mount would change anything, below the nearest mount above it.
func (m Mount) neededBelow(above Mount) bool {
	switch {
	case above.Kind == Link:
		return false
	case !above.showsHost():
		return m.Kind != Hidden && above.Kind != Hidden
	case m.Kind == Link || m.rank == rankFiller:
		return false
	case m.Kind == ReadOnly:
		// A grant below the system's folders is shown already, but still needs the ID mapping when root runs box.
		return m.rank == rankGrant && !above.Callers || m.rank == rankProtected
	case m.Kind == Workspace && m.rank != rankWorkspace:
		return above.Kind != Writable
	case m.Kind == Cache:
		return above.Kind == ReadOnly
	}
	return true
}

// Split divides the mounts into those that jobs can share, the topmost of those
// that each job needs afresh, and the rest, which lie below these.
func (pl *Plan) Split() (shared, tops, below []Mount) {
	for _, m := range pl.Mounts {
		switch {
		case slices.ContainsFunc(tops, func(top Mount) bool { return Within(m.Path, top.Path) }):
			below = append(below, m)
		case m.Kind == Workspace || m.Kind == Cache || m.Kind == Private || m.Kind == Memory || m.Path == pl.Workspace:
			tops = append(tops, m)
		default:
			shared = append(shared, m)
		}
	}
	return shared, tops, below
}

// Slot names the folder, in a layer, that takes the writes to a mount. Named
// boxes store these names.
func (m Mount) Slot() string {
	kind := map[Kind]string{Workspace: "workspace", Cache: "cache", Private: "private", Image: "image"}[m.Kind]
	sum := sha256.Sum256([]byte(cmp.Or(m.SlotName, m.Path)))
	return kind + "-" + hex.EncodeToString(sum[:8])
}
