// What the release of format 2 exported. This file never changes.
package receipt

import (
	"io"
	"time"
)

const (
	Added          Kind     = "added"
	Applied        State    = "applied"
	ByCgroup       Enforcer = "cgroup"
	ByGuest        Enforcer = "guest"
	ByRlimit       Enforcer = "rlimit"
	BySupervisor   Enforcer = "supervisor"
	Canceled       Status   = "canceled"
	Deleted        Kind     = "deleted"
	Direct         State    = "direct"
	Discarded      State    = "discarded"
	EmptyWorkspace          = "empty"
	Error          Status   = "error"
	ExitBoxFailed           = 125
	ExitCannotRun           = 126
	ExitNotFound            = 127
	ExitSignalBase          = 128
	ExitTimeout             = 124
	Exited         Status   = "exited"
	Held           State    = "held"
	ImageWorkspace          = "image"
	LimitExceeded  Status   = "limit_exceeded"
	MaxListed               = 1000
	Modified       Kind     = "modified"
	NameNotUTF8             = "name"
	NoChanges      State    = "none"
	NoLogin                 = "none"
	NotAFile                = "not_a_file"
	OverBound               = "bound"
	OverOutput              = "output"
	Refused        Status   = "refused"
	Sealed                  = "sealed"
	Signaled       Status   = "signaled"
	Symlink                 = "symlink"
	Unreadable              = "unreadable"
	Unsealed                = "unsealed"
	Version                 = 1
)

func Count(n int, noun string) string
func Schema() string
func Some(items []string) string

type Agent struct {
	Name  string
	Login string
}

type Changes struct {
	Mode    string
	State   State
	Total   int
	Held    int
	Applied int
	Files   []File
	Open    []string
}

type Connection struct {
	Host          string
	Port          int
	Connections   int64
	BytesSent     int64
	BytesReceived int64
}

type Denial struct {
	Kind   string
	Target string
	Count  int64
	Hint   string
}

type Dropped struct {
	Path string
	Hint string
}

type Enforcer string

type File struct {
	Path       string
	PathBase64 []byte
	Kind       Kind
	Type       string
	Bytes      *int64
	SHA256     *string
	Protected  bool
}

type Image struct {
	Reference string
	Digest    string
	User      string
}

type Inputs struct {
	Policy   map[string]any
	GitClean *bool
}

type Kind string

type Limit struct {
	Value      float64
	EnforcedBy Enforcer
}

type Module struct {
	SHA256    string
	Seed      string
	CompileMS *int64
}

type Output struct {
	Stdout Stream
	Stderr Stream
	Merged bool
}

type Process struct {
	Command   []string
	Truncated bool
}

type Receipt struct {
	Version           int
	ID                string
	Box               string
	Job               string
	JobLine           int
	Session           string
	SessionID         string
	Agent             *Agent
	Command           []string
	Workdir           string
	Workspace         string
	WorkspaceSource   string
	GitCommit         *string
	StartedAt         time.Time
	Status            Status
	ExitCode          int
	Signal            *string
	Limit             *string
	Message           string
	Usage             Usage
	Limits            map[string]Limit
	Output            Output
	Files             map[string][]byte
	FilesSkipped      []SkippedFile
	FilesSkippedTotal int
	Changes           Changes
	Dropped           []Dropped
	DroppedTotal      int
	Stale             []string
	UnmatchedRules    []string
	ProcessesEnded    *int
	Network           []Connection
	NetworkTotal      int
	Denied            []Denial
	DeniedTotal       int
	Processes         []Process
	ProcessesTotal    *int
	Sandbox           Sandbox
	Inputs            *Inputs
	Warnings          []string
	NotUTF8           map[string][]byte
}

func (*Receipt) Line() ([]byte, error)
func (*Receipt) Lines() ([]byte, error)
func (*Receipt) WithExactBytes() *Receipt
func (*Receipt) Notice() string
func (*Receipt) Summary() string
func (*Receipt) Cautions() (lines []string)
func (*Receipt) WriteLine(to io.Writer) error
func (*Receipt) WriteLines(to io.Writer) error

type Sandbox struct {
	Isolation    string
	Rootless     bool
	PolicySHA256 *string
	BoxVersion   string
	Kernel       string
	Warm         bool
	Image        *Image
	VM           *VM
	Module       *Module
}

type SkippedFile struct {
	Path   string
	Reason string
}

type State string

type Status string

type Stream struct {
	Bytes       int64
	SHA256      string
	Truncated   bool
	Text        *string
	Base64      []byte
	EndsMidLine bool
}

type Usage struct {
	WallMS          *int64
	CPUMS           *int64
	PeakMemoryBytes *int64
	PeakPids        *int64
	DiskBytes       *int64
}

type VM struct {
	Kernel    string
	Emulated  bool
	FromGuest []string
}
