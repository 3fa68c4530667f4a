package changes

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"io"
	"iter"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/contents"
	"box/sandbox/internal/workspace/git"
	"box/sandbox/internal/workspace/stamp"
	"box/sandbox/internal/workspace/tree"
)

// ManifestFile is the manifest's name in a run's folder.
const ManifestFile = "manifest"

// manifestVersion 2 added baselines, repositories and hashes of every file.
const manifestVersion = 2

// Manifest is every change of a run. Each changed path has two sides, old and
// new: one is on the host, and the other in the run's folder. Applying and
// undoing only swap them, so neither loses anything.
//
// It is stored as gob, by field name: fields may be added, but never renamed.
type Manifest struct {
	Version int
	Layers  []*Layer
	// Record is "" unless the changes are a named box's. It is then the path prefix for baseline.WriteApplied.
	Record string
}

// Layer is the changes below one of the host's folders: the workspace, or a git
// folder that lies outside it.
type Layer struct {
	Host string
	// Prefix is the path of Host relative to the workspace.
	Prefix       string
	Top          *Node
	Repositories []*Repository
	// Slot is the overlay's folder in a named box's layers; see plan.Mount.Slot.
	Slot string
}

// Repository is what a run did to one of the host's git repositories. It moves as a whole.
type Repository struct {
	// Dir is the path of its main git folder in the layer.
	Dir   string
	Edits []git.Edit
	// Worktrees lists the HEAD files of the linked worktrees that the run made or removed.
	Worktrees []string
}

// Node is a changed path, or a folder that leads to one.
type Node struct {
	Name string
	// Old or New is nil where nothing is at the path. Old starts as the baseline.
	Old, New *stamp.Stamp
	// Listed is true for what the receipt counts as a change.
	Listed, Protected bool
	// Raced is true if the baseline is unknown, because the host changed the path while the command ran.
	Raced bool
	// Applied is true while the new side is on the host. With Skipped, it counts as applied, though no file had to move.
	Applied, Skipped bool
	// Forced is true once Old is a version of the host's that an apply overrode. Base is then the baseline.
	Forced bool
	Base   *stamp.Stamp
	// Git is true for a ref, a reflog, an index or an object. It reaches the host by its Repository's Edits, never by a rename.
	Git bool
	// State is the sqlite.State of a database's baseline, if that had a write-ahead log.
	State []byte
	// Own stamps the file in a named box's layer, and Take is its baseline.Base.Take. An apply makes Own the new baseline.
	Own      *stamp.Stamp
	Take     int64
	Children []*Node
}

// Baseline returns what the run changed the path from.
func (n *Node) Baseline() *stamp.Stamp {
	if n.Forced {
		return n.Base
	}
	return n.Old
}

// Ends returns what an apply or an undo expects on the host, and what it leaves there.
func (n *Node) Ends(undo bool) (from, to *stamp.Stamp) {
	if undo {
		return n.New, n.Old
	}
	return n.Baseline(), n.New
}

// NewSide names the tree, in a run's folder, that holds a layer's new sides while they are not on the host.
func NewSide(layer int) string { return "new" + strconv.Itoa(layer) }

// OldSide names the tree that holds the old sides while they are not.
func OldSide(layer int) string { return "old" + strconv.Itoa(layer) }

// Contents names the file, in a run's folder, that keeps both sides for a diff or a merge.
func Contents(layer int) string { return NewSide(layer) + contents.Suffix }

// Find returns the node at a path below this one, or nil.
func (n *Node) Find(at string) *Node {
	for name := range strings.SplitSeq(at, "/") {
		if n != nil && name != "." {
			n = n.Child(name)
		}
	}
	return n
}

// Child returns nil if there is none of that name.
func (n *Node) Child(name string) *Node {
	if i, found := slices.BinarySearchFunc(n.Children, name, func(child *Node, name string) int { return strings.Compare(child.Name, name) }); found {
		return n.Children[i]
	}
	return nil
}

// Sort restores the order of the children, after some were added.
func (n *Node) Sort() {
	slices.SortFunc(n.Children, func(a, b *Node) int { return strings.Compare(a.Name, b.Name) })
}

// All yields the node and all below it, parents first, with their paths. at is the node's own, and "." for a layer's top.
func (n *Node) All(at string) iter.Seq2[string, *Node] {
	return func(yield func(string, *Node) bool) { n.walk(at, yield) }
}

func (n *Node) walk(at string, yield func(string, *Node) bool) (more bool) {
	return yield(at, n) && !slices.ContainsFunc(n.Children, func(child *Node) bool { return !child.walk(tree.Join(at, child.Name), yield) })
}

// Shown turns a path in the layer into one from the workspace, which is how it is shown to the user.
func (l *Layer) Shown(at string) string {
	if l.Prefix == "." {
		return at
	}
	return path.Join(l.Prefix, at)
}

// Count returns how many listed changes the test accepts.
func (m *Manifest) Count(test func(*Node) bool) (sum int) {
	for _, layer := range m.Layers {
		for _, n := range layer.Top.All(".") {
			if n.Listed && test(n) {
				sum++
			}
		}
	}
	return sum
}

// Encode writes the manifest, and then its checksum.
func (m *Manifest) Encode(to io.Writer) error {
	m.Version = manifestVersion
	hash := sha256.New()
	buffered := bufio.NewWriter(to)
	if err := gob.NewEncoder(io.MultiWriter(buffered, hash)).Encode(m); err != nil {
		return err
	}
	_, _ = buffered.Write(hash.Sum(nil)) // Flush reports it
	return buffered.Flush()
}

// ReadManifest reads the manifest in a run's folder.
func ReadManifest(run string) (*Manifest, error) { return ReadManifestAs(run, ManifestFile) }

// ReadManifestAs is ReadManifest for a file of another name.
func ReadManifestAs(run, name string) (*Manifest, error) {
	data, err := os.ReadFile(filepath.Join(run, name))
	if err != nil {
		return nil, err
	}
	body := data[:max(0, len(data)-sha256.Size)]
	if sum := sha256.Sum256(body); !bytes.Equal(sum[:], data[len(body):]) {
		return nil, errors.New("its list of changes fails its checksum")
	}
	m := &Manifest{}
	if err := gob.NewDecoder(bytes.NewReader(body)).Decode(m); err != nil {
		return nil, err
	}
	if m.Version > manifestVersion {
		return nil, &store.NewerError{What: "run " + filepath.Base(run), Version: m.Version}
	}
	for _, layer := range m.Layers {
		if m.Version == 1 {
			layer.migrate()
		}
	}
	return m, nil
}

// migrate marks the git objects of a format 1 manifest as Git. Its refs and indexes stay plain files, since it kept no baselines.
func (l *Layer) migrate() {
	for at, n := range l.Top.All(".") {
		if n.Sort(); !strings.HasSuffix(path.Join(l.Host, at), ".git") || !n.Old.IsDir() || !n.New.IsDir() {
			continue
		}
		l.Repositories = append(l.Repositories, &Repository{Dir: at})
		if objects := n.Child("objects"); objects != nil && objects.Old.IsDir() && objects.New.IsDir() && !objects.losesFiles() {
			for _, object := range objects.All(".") {
				object.Git = true
			}
		}
	}
}

// losesFiles reports a deletion at or below the node.
func (n *Node) losesFiles() bool {
	return n.New == nil || slices.ContainsFunc(n.Children, (*Node).losesFiles)
}
