package changes

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/plan"
	"box/sandbox/internal/workspace/baseline"
	"box/sandbox/internal/workspace/git"
)

// PinnedIndex holds the workspace's git index open, so that box can read that version after git has replaced the file.
type PinnedIndex struct {
	Path string
	// Context is as in baseline.Index. File is nil if there is no index yet.
	Context string
	File    *os.File

	plan *plan.Plan
}

// PinIndex opens the index, and returns nil if the plan has no repository.
func PinIndex(pl *plan.Plan) *PinnedIndex {
	x := AdoptIndex(pl, "", nil)
	if x != nil {
		x.Context = pl.Repository.Context()
		x.File, _ = os.OpenFile(x.Path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	}
	return x
}

// AdoptIndex is PinIndex for an index that another process has pinned.
func AdoptIndex(pl *plan.Plan, context string, file *os.File) *PinnedIndex {
	if pl.Repository == nil {
		return nil
	}
	return &PinnedIndex{Path: pl.Repository.Dir + "/index", Context: context, File: file, plan: pl}
}

// Close closes the index, unless For has given it to a Recorder.
func (x *PinnedIndex) Close() {
	if x != nil {
		_ = x.File.Close()
	}
}

// masks reports whether the jail cannot see a file of the repository. name is from the repository's top.
func masks(pl *plan.Plan, name string) bool {
	inside, ok := strings.CutPrefix(filepath.Join(pl.Repository.Top, name), pl.Workspace+"/")
	return !ok || pl.Hides(inside)
}

// Mask returns an index for the jail in which the tracked files that it cannot
// see are assumed unchanged, or nil if there are none. Git would otherwise take
// them for deleted, and `git add -A` would make that true.
func (x *PinnedIndex) Mask(last *LastMask) []byte {
	if x == nil || x.File == nil || len(x.plan.Hidden) == 0 && x.plan.Repository.Top == x.plan.Workspace {
		return nil
	}
	last.mu.Lock()
	defer last.mu.Unlock()
	var now unix.Stat_t
	if unix.Fstat(int(x.File.Fd()), &now) != nil || now.Ino != last.of.Ino || now.Size != last.of.Size || now.Ctim != last.of.Ctim {
		last.of, last.masked = now, x.mask()
	}
	return last.masked
}

// LastMask spares the jobs of a batch from each parsing the same index. It is for one plan.
type LastMask struct {
	mu     sync.Mutex
	of     unix.Stat_t
	masked []byte
}

func (x *PinnedIndex) mask() []byte {
	data, _ := io.ReadAll(io.NewSectionReader(x.File, 0, git.MaxIndex)) // what is cut short does not parse
	index := git.ReadIndex(data, func(name string) []byte { return git.ReadFile(x.plan.Repository.Dir + "/" + name) })
	if index == nil || !index.AssumeUnchanged(func(name string) bool { return masks(x.plan, name) }) {
		return nil
	}
	return index.Bytes()
}

// For gives the index to the Recorder of the overlay on the folder host. It returns nil if the index is not below host.
func (x *PinnedIndex) For(host, maskLayer string) *baseline.Index {
	if x == nil || !plan.Within(x.Path, host) {
		return nil
	}
	index := &baseline.Index{Path: x.Path[len(host)+1:], File: x.File, Context: x.Context, Mask: maskLayer, Masks: func(name string) bool { return masks(x.plan, name) }}
	x.File = nil
	return index
}

// Conceals returns baseline.Options.Conceals for the overlay on the folder host.
func Conceals(pl *plan.Plan, host string) func(at string) (private, hidden bool) {
	layer := newLayer(pl, host)
	return func(at string) (private, hidden bool) {
		shown := layer.Shown(at)
		private, hidden = plan.IsHomeDotEntry(pl.Homes, shown), pl.Hides(shown)
		for _, secret := range pl.Secret {
			private = private || !hidden && plan.Within(secret, host) && plan.Within(host+"/"+at, secret)
		}
		return private, hidden
	}
}

func newLayer(pl *plan.Plan, host string) *Layer {
	prefix, _ := filepath.Rel(pl.Workspace, host) // both are absolute
	return &Layer{Host: host, Prefix: prefix}
}
