// What the release of format 2 exported. This file never changes.
package sandbox

import (
	"box/policy"
	"box/receipt"
	"context"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

const (
	Absent      Health        = "absent"
	DefaultIdle time.Duration = 1800000000000
	Degraded    Health        = "degraded"
	Failed      Health        = "failed"
	Good        Health        = "ok"
	MaxAge      time.Duration = 2592000000000000
)

var ErrNoBox error

func AbandonBox(name string) error
func AppArmorProfile() (string, error)
func Build(ctx context.Context, p *policy.Policy, options BuildOptions) (*BuildResult, error)
func ClosedPaths(ctx context.Context, p *policy.Policy, command Command, paths ...string) ([]receipt.Denial, error)
func Copy(ctx context.Context, from Source, to Destination, options CopyOptions) (*Copied, error)
func CreateBox(ctx context.Context, name string, p *policy.Policy, options BoxOptions) (*Box, error)
func Doctor(ctx context.Context) []Check
func FreeLayers(ctx context.Context) error
func Init() bool
func Inside() bool
func IsProtected(p *policy.Policy, workspace string, path string) bool
func ListBoxes() ([]BoxInfo, error)
func ListImages() ([]BuiltImage, error)
func OpenAgentBox(ctx context.Context, name string, p *policy.Policy, options AgentOptions) (*Box, error)
func OpenBox(name string) (*Box, error)
func OpenHistory(workspace string, dir string) (*History, error)
func OpenPool(ctx context.Context, p *policy.Policy, options PoolOptions) (*Pool, error)
func OpenTemplates(dir string, idle time.Duration) *Templates
func OwnFolders() (state string, cache string, err error)
func Placeholder(name string) string
func ProtectEnvFiles(p *policy.Policy)
func Pull(ctx context.Context, p *policy.Policy, progress func(done int64, total int64)) (*receipt.Image, error)
func Recover(ctx context.Context) []string
func Reject(command Command, cause error) *receipt.Receipt
func RemoveBox(ctx context.Context, name string) error
func RemoveImage(ctx context.Context, name string) (freed int64, err error)
func Run(ctx context.Context, p *policy.Policy, command Command) (*receipt.Receipt, error)
func Start(ctx context.Context, p *policy.Policy, command Command) (*Process, error)
func TrustStore() (policy.TrustStore, error)
func Version() string

type Agent struct {
	Name      string
	Folder    string
	Files     map[string]string
	LoginFile string
	LoginText string
	Shown     []string
	Linked    []string
	Hidden    []string
	Variables []string
}

type AgentOptions struct {
	Workspace string
	Agent     Agent
	Login     Login
	Changes   []Change
}

type Box struct {
}

func (*Box) Agent() string
func (*Box) RunAgent(ctx context.Context, p *policy.Policy, command Command, login Login) (*receipt.Receipt, error)
func (*Box) Name() string
func (*Box) Workspace() string
func (*Box) Policy() *policy.Policy
func (*Box) Workdir() string
func (*Box) HasUsers() bool
func (*Box) As(user string) *Box
func (*Box) Run(ctx context.Context, p *policy.Policy, command Command) (*receipt.Receipt, error)
func (*Box) Labels() map[string]string
func (*Box) Amend(labels map[string]string, ttl time.Duration) error
func (*Box) Freeze() error
func (*Box) Thaw() error
func (*Box) Usage() Usage
func (*Box) Dial(port uint16) (net.Conn, error)
func (*Box) ReadFile(ctx context.Context, name string, offset int64, length int64, to io.Writer) error
func (*Box) WriteFile(ctx context.Context, name string, from io.Reader) error
func (*Box) MakeDir(ctx context.Context, name string) error
func (*Box) Move(ctx context.Context, name string, to string) error
func (*Box) Remove(ctx context.Context, name string) error
func (*Box) Stat(ctx context.Context, name string) (FileInfo, error)
func (*Box) List(ctx context.Context, name string) ([]FileInfo, error)
func (*Box) Watch(ctx context.Context, name string, changed func(FileEvent)) error
func (*Box) WatchTree(ctx context.Context, name string, changed func(FileEvent)) error
func (*Box) Fork(names ...string) error
func (*Box) ForkWith(ctx context.Context, options ForkOptions, names ...string) error
func (*Box) Start(ctx context.Context, p *policy.Policy, command Command) (*Process, error)
func (*Box) Snapshot(tag string) error
func (*Box) Rollback(ctx context.Context, tag string) (ended int, err error)
func (*Box) Stop() error
func (*Box) Update(ctx context.Context, now bool, changes ...Change) (*Updated, error)
func (*Box) SetPolicy(ctx context.Context, p *policy.Policy) (*Updated, error)
func (*Box) Denied() []receipt.Denial

type BoxInfo struct {
	Name            string
	Workspace       string
	WorkspaceSource string
	CreatedAt       time.Time
	ExpiresAt       *time.Time
	Parent          string
	Running         bool
	Processes       int
	Snapshots       []string
	Problem         string
}

type BoxOptions struct {
	Workspace string
	Idle      time.Duration
	TTL       time.Duration
	Account   string
	Labels    map[string]string
	Pulling   func(done int64, total int64)
}

type BuildOptions struct {
	Name       string
	Layout     string
	Context    string
	File       string
	Dockerfile io.Reader
	Args       map[string]string
	Target     string
	NoCache    bool
	Workspace  string
	Output     io.Writer
	Progress   func(step BuildStep, number int, total int)
	Pulling    func(done int64, total int64)
}

type BuildResult struct {
	Reference    string
	Digest       string
	LayoutDigest string
	Steps        []BuildStep
	Warnings     []string
}

type BuildStep struct {
	Line        int
	Instruction string
	Cached      bool
	Receipt     *receipt.Receipt
}

type BuiltImage struct {
	Reference string
	Digest    string
	Layers    int
	BuiltAt   time.Time
}

type Change struct {
	Key    string
	Value  string
	Revoke bool
}

type Check struct {
	Name   string
	Status Health
	Detail string
	Fix    string
}

type Command struct {
	Args        []string
	Dir         string
	Workspace   string
	Cwd         string
	Stdin       io.Reader
	Stdout      io.Writer
	Stderr      io.Writer
	Descriptors map[int]*os.File
	Terminal    *Size
	Capture     bool
	Signed      bool
	Signals     <-chan os.Signal
	Progress    func(done int, total int)
	Pulling     func(done int64, total int64)
	Session     string
	Wrapper     *Wrapper
	SessionID   string
}

type ConflictError struct {
	ID    string
	Paths []string
	Open  []string
	Box   string
	Kept  []string
}

func (*ConflictError) Error() string

type Copied struct {
	Files        int
	Bytes        int64
	LeftOut      []string
	LeftOutTotal int
}

type CopyOptions struct {
	FollowLink bool
	MaxBytes   int64
}

type Destination struct {
	Box  *Box
	Path string
	Tar  io.Writer
}

type FileEvent struct {
	Name string
	Mask uint32
}

type FileInfo struct {
	Name       string
	Mode       uint32
	Size       int64
	UID        int
	GID        int
	Modified   time.Time
	Target     string
	TargetMode uint32
}

type FileStat struct {
	Path      string
	Kind      receipt.Kind
	Protected bool
	Applied   bool
	Binary    bool
	Added     int
	Removed   int
}

type ForkOptions struct {
	Tag     string
	Policy  *policy.Policy
	Changes []Change
	Idle    time.Duration
	TTL     time.Duration
	Labels  map[string]string
}

type Health string

type History struct {
	Notify func(note string)
}

func (*History) LatestAgentsBox() string
func (*History) Apply(ctx context.Context, id string, options MoveOptions) (*Moved, error)
func (*History) Undo(ctx context.Context, id string, options MoveOptions) (*Moved, error)
func (*History) Log(ctx context.Context, all bool) []Logged
func (*History) Show(ctx context.Context, id string) (*receipt.Receipt, error)
func (*History) IsID(word string) bool
func (*History) Discard(ctx context.Context, id string) (string, int, error)
func (*History) Prune(ctx context.Context, maxAge time.Duration) (*Pruned, error)
func (*History) IgnoredTrees(ctx context.Context, id string, options ReviewOptions) ([]IgnoredTree, error)
func (*History) Replay(ctx context.Context, id string, stdin io.Reader, signals <-chan os.Signal) (*Replayed, error)
func (*History) Diff(ctx context.Context, id string, patch io.Writer) error
func (*History) DiffWith(ctx context.Context, id string, patch io.Writer, options ReviewOptions) error
func (*History) Stat(ctx context.Context, id string) ([]FileStat, error)
func (*History) StatWith(ctx context.Context, id string, options ReviewOptions) ([]FileStat, error)
func (*History) Export(ctx context.Context, id string, dir string) (int, error)
func (*History) LogSession(ctx context.Context, id string) ([]Logged, error)
func (*History) IsSessionID(word string) bool
func (*History) UndoSession(ctx context.Context, id string, options MoveOptions) (*Moved, error)

type IgnoredTree struct {
	Path     string
	Added    int
	Modified int
	Deleted  int
}

type Job struct {
	ID     string
	Args   []string
	Cwd    string
	User   string
	Files  map[string]string
	Stdin  string
	Fetch  []string
	Policy *policy.Policy
}

type Logged struct {
	*receipt.Receipt
	ExpiresAt time.Time
}

type Login struct {
	Name     string
	Value    string
	Hosts    []string
	Renewed  <-chan string
	Unsealed string
}

type MoveOptions struct {
	Paths     []string
	Force     bool
	Merge     bool
	Partial   bool
	Branch    string
	Protected bool
	Progress  func(done int, total int)
}

type Moved struct {
	ID         string
	Count      int
	Overridden []string
	Protected  []string
	Merged     []string
	Left       []string
	Branch     string
}

type Pool struct {
	_ func() // not comparable
}

func (*Pool) Run(ctx context.Context, job Job) (*receipt.Receipt, error)
func (*Pool) Close()

type PoolOptions struct {
	Dir       string
	Workspace string
	From      *Box
	Hide      []string
	Signed    bool
	Pulling   func(done int64, total int64)
}

type Process struct {
	Pid    int
	Stdin  io.WriteCloser
	Stdout io.ReadCloser
	Stderr io.ReadCloser
}

func (*Process) Wait() (*receipt.Receipt, error)
func (*Process) Signal(signal syscall.Signal) error
func (*Process) Resize(size Size) error

type Pruned struct {
	Runs   int
	Images int
	Bytes  int64
	Caches int
}

type Replayed struct {
	Match       bool
	ExitCode    bool
	Stdout      bool
	Stderr      bool
	Changes     bool
	Differences []string
	Original    *receipt.Receipt
	Replay      *receipt.Receipt
}

type ReviewOptions struct {
	Paths   []string
	Since   string
	Folded  []IgnoredTree
	Session bool
}

type Size struct {
	Rows uint16
	Cols uint16
}

type Source struct {
	Box  *Box
	Path string
	Tar  io.Reader
}

type StartError struct {
	Receipt *receipt.Receipt
}

func (*StartError) Error() string

type Templates struct {
	_ func() // not comparable
}

func (*Templates) Run(ctx context.Context, p *policy.Policy, command Command) (*receipt.Receipt, error)
func (*Templates) Prepare(ctx context.Context, p *policy.Policy, command Command) error

type Updated struct {
	NeedRestart    []string
	Restarted      bool
	ProcessesEnded int
}

type Usage struct {
	CPU    time.Duration
	Memory int64
	Disk   int64
}

type Wrapper struct {
	Args  []string
	Read  []string
	Write []string
}
