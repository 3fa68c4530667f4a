// What the first release (b67bce4) exported. This file never changes.
package sandbox

import (
	"box/policy"
	"box/receipt"
	"context"
	"io"
	"os"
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

func AppArmorProfile() (string, error)
func ClosedPaths(ctx context.Context, p *policy.Policy, command Command, paths ...string) ([]receipt.Denial, error)
func CreateBox(ctx context.Context, name string, p *policy.Policy, options BoxOptions) (*Box, error)
func Doctor(ctx context.Context) []Check
func Init() bool
func ListBoxes() ([]BoxInfo, error)
func OpenBox(name string) (*Box, error)
func OpenHistory(workspace string, dir string) (*History, error)
func OpenPool(ctx context.Context, p *policy.Policy, options PoolOptions) (*Pool, error)
func OwnFolders() (state string, cache string, err error)
func Pull(ctx context.Context, p *policy.Policy, progress func(done int64, total int64)) (*receipt.Image, error)
func Recover(ctx context.Context) []string
func Reject(command Command, cause error) *receipt.Receipt
func RemoveBox(ctx context.Context, name string) error
func Run(ctx context.Context, p *policy.Policy, command Command) (*receipt.Receipt, error)
func TrustStore() (policy.TrustStore, error)
func Version() string

type Box struct {
}

func (*Box) Name() string
func (*Box) Policy() *policy.Policy
func (*Box) Run(ctx context.Context, p *policy.Policy, command Command) (*receipt.Receipt, error)
func (*Box) Snapshot(tag string) error
func (*Box) Rollback(ctx context.Context, tag string) (ended int, err error)
func (*Box) Stop() error
func (*Box) Fork(names ...string) error

type BoxInfo struct {
	Name      string
	Workspace string
	CreatedAt time.Time
	Parent    string
	Running   bool
	Processes int
	Snapshots []string
	Problem   string
}

type BoxOptions struct {
	Workspace string
	Idle      time.Duration
	Pulling   func(done int64, total int64)
}

type Check struct {
	Name   string
	Status Health
	Detail string
	Fix    string
}

type Command struct {
	Args      []string
	Dir       string
	Workspace string
	Stdin     io.Reader
	Stdout    io.Writer
	Stderr    io.Writer
	Capture   bool
	Signals   <-chan os.Signal
	Progress  func(done int, total int)
	Pulling   func(done int64, total int64)
	Session   string
	Wrapper   *Wrapper
}

type ConflictError struct {
	ID    string
	Paths []string
}

func (*ConflictError) Error() string

type FileStat struct {
	Path      string
	Kind      receipt.Kind
	Protected bool
	Applied   bool
	Binary    bool
	Added     int
	Removed   int
}

type Health string

type History struct {
	Notify func(note string)
}

func (*History) Apply(ctx context.Context, id string, options MoveOptions) (*Moved, error)
func (*History) Undo(ctx context.Context, id string, options MoveOptions) (*Moved, error)
func (*History) Log(ctx context.Context, all bool) []Logged
func (*History) Show(ctx context.Context, id string) (*receipt.Receipt, error)
func (*History) IsID(word string) bool
func (*History) Discard(ctx context.Context, id string) (string, int, error)
func (*History) Prune(ctx context.Context, maxAge time.Duration) (*Pruned, error)
func (*History) Replay(ctx context.Context, id string, stdin io.Reader, signals <-chan os.Signal) (*Replayed, error)
func (*History) Diff(ctx context.Context, id string, patch io.Writer) error
func (*History) Stat(ctx context.Context, id string) ([]FileStat, error)
func (*History) Export(ctx context.Context, id string, dir string) (int, error)

type Job struct {
	ID     string
	Args   []string
	Files  map[string]string
	Stdin  string
	Policy *policy.Policy
}

type Logged struct {
	*receipt.Receipt
	ExpiresAt time.Time
}

type MoveOptions struct {
	Paths     []string
	Force     bool
	Protected bool
	Progress  func(done int, total int)
}

type Moved struct {
	ID         string
	Count      int
	Overridden []string
	Protected  []string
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
	Pulling   func(done int64, total int64)
}

type Pruned struct {
	Runs   int
	Images int
	Bytes  int64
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

type Wrapper struct {
	Args  []string
	Read  []string
	Write []string
}
