package changes

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/git"
	"box/sandbox/internal/store"
	"box/sandbox/internal/tree"
)

// ManifestFile is the manifest's name in a run's folder.
const ManifestFile = "manifest"

const manifestVersion = 1

// Manifest is every change of a run. Each changed path has two sides, old and
// new: one is on the host, and the other in the run's folder. Applying and
// undoing only swap them, so neither loses anything.
//
// It is stored as gob, by field name: fields may be added, but never renamed.
type Manifest struct {
	Version int
	Layers  []*Layer
}

// Layer is the changes below one of the host's folders: the workspace, or a git
// folder that lies outside it.
type Layer struct {
	Host string
	// Prefix leads from the workspace to Host.
	Prefix string
	Top    *Node
}

// Node is a changed path, or a folder that leads to one.
type Node struct {
	Name string
	// Old or New is nil where nothing is at the path.
	Old, New *Stamp
	// Listed is true for what the receipt counts as a change.
	Listed, Protected bool
	// Raced is true if the host changed the path while the command ran.
	Raced bool
	// Applied is true while the new side is on the host.
	Applied  bool
	Children []*Node
}

// Stamp tells whether a file is still as it was.
type Stamp struct {
	Mode, UID, GID     uint32
	Size, Mtime, Ctime int64
	// Hash is nil if the content was not read.
	Hash []byte
}

// NewSide and OldSide name the trees, in a run's folder, that hold what is not on the host.
func NewSide(layer int) string { return "new" + strconv.Itoa(layer) }

// OldSide is described at NewSide.
func OldSide(layer int) string { return "old" + strconv.Itoa(layer) }

// StampOf returns nil for a nil entry.
func StampOf(e *tree.Entry) *Stamp {
	if e == nil {
		return nil
	}
	return &Stamp{Mode: e.Mode, UID: e.Uid, GID: e.Gid, Size: e.Size, Mtime: e.Mtim.Nano(), Ctime: e.Ctim.Nano()}
}

// Type returns the S_IF* bits of the mode, or 0 for a nil Stamp.
func (s *Stamp) Type() uint32 {
	if s == nil {
		return 0
	}
	return s.Mode & unix.S_IFMT
}

// IsDir is false for a nil Stamp.
func (s *Stamp) IsDir() bool { return s.Type() == unix.S_IFDIR }

// Matches reports whether e is what was stamped. Moving a file changes its
// ctime, so with moved that alone is no difference.
func (s *Stamp) Matches(e *tree.Entry, moved bool) bool {
	if s == nil || e == nil {
		return s == nil && e == nil
	}
	looksSame := s.Size == e.Size && s.Mtime == e.Mtim.Nano()
	switch {
	case s.Mode != e.Mode:
		return false
	case s.IsDir() || looksSame && s.Ctime == e.Ctim.Nano():
		return true
	case s.Hash == nil:
		return looksSame && moved
	case s.Size != e.Size && e.Name != "index":
		return false
	}
	return bytes.Equal(s.Hash, meaning(e))
}

// meaning hashes a file's content, a link's text, or what a git index stages.
// It returns nil if there is nothing to read.
func meaning(e *tree.Entry) []byte {
	if e.Type() == unix.S_IFLNK || e.Name == "index" {
		if data, err := e.Read(git.MaxIndex); err == nil {
			if index := git.ParseIndex(data); index != nil {
				return index.Digest()
			}
			sum := sha256.Sum256(data)
			return sum[:]
		}
	}
	return digest(e)
}

// digest returns nil for anything but a regular file that can be read.
func digest(e *tree.Entry) []byte {
	file, err := e.Open()
	if err != nil {
		return nil
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.CopyN(hash, file, e.Size); err != nil {
		return nil
	}
	return hash.Sum(nil)
}

// Walk visits the node and all below it, parents first. The top's path is ".".
func (n *Node) Walk(at string, visit func(path string, n *Node) error) error {
	if err := visit(at, n); err != nil {
		return err
	}
	for _, child := range n.Children {
		if err := child.Walk(Join(at, child.Name), visit); err != nil {
			return err
		}
	}
	return nil
}

// Join is path.Join for a clean folder and one name.
func Join(folder, name string) string {
	if folder == "." {
		return name
	}
	return folder + "/" + name
}

// Shown returns a path in the layer as the user knows it: from the workspace.
func (l *Layer) Shown(at string) string {
	if l.Prefix == "." {
		return at
	}
	return path.Join(l.Prefix, at)
}

// Count returns how many listed changes the test accepts.
func (m *Manifest) Count(test func(*Node) bool) int {
	var count func(*Node) int
	count = func(n *Node) (sum int) {
		if n.Listed && test(n) {
			sum++
		}
		for _, child := range n.Children {
			sum += count(child)
		}
		return sum
	}
	sum := 0
	for _, layer := range m.Layers {
		sum += count(layer.Top)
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
func ReadManifest(run string) (*Manifest, error) {
	data, err := os.ReadFile(filepath.Join(run, ManifestFile))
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
	return m, nil
}

// Below reports whether a path is dir or lies below it. Both are clean and relative.
func Below(at, dir string) bool {
	return at == dir || dir == "." && !strings.HasPrefix(at, "../") || strings.HasPrefix(at, dir) && at[len(dir)] == '/'
}
