// What the first release (b67bce4) exported. This file never changes.
package receipt

import (
	"time"
)

const (
	Added          Kind     = "added"
	Applied        State    = "applied"
	ByCgroup       Enforcer = "cgroup"
	ByRlimit       Enforcer = "rlimit"
	BySupervisor   Enforcer = "supervisor"
	Canceled       Status   = "canceled"
	Deleted        Kind     = "deleted"
	Direct         State    = "direct"
	Discarded      State    = "discarded"
	Error          Status   = "error"
	ExitBoxFailed           = 125
	ExitCannotRun           = 126
	ExitNotFound            = 127
	ExitSignalBase          = 128
	ExitTimeout             = 124
	Exited         Status   = "exited"
	Held           State    = "held"
	LimitExceeded  Status   = "limit_exceeded"
	MaxListed               = 1000
	Modified       Kind     = "modified"
	NoChanges      State    = "none"
	Refused        Status   = "refused"
	Signaled       Status   = "signaled"
	Version                 = 1
)

func Count(n int, noun string) string
func Schema() string
func Some(items []string) string

type Changes struct {
	Mode    string
	State   State
	Total   int
	Held    int
	Applied int
	Files   []File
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
}

type Kind string

type Limit struct {
	Value      float64
	EnforcedBy Enforcer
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
	Version        int
	ID             string
	Box            string
	Job            string
	JobLine        int
	Session        string
	Command        []string
	Workdir        string
	Workspace      string
	GitCommit      *string
	StartedAt      time.Time
	Status         Status
	ExitCode       int
	Signal         *string
	Limit          *string
	Message        string
	Usage          Usage
	Limits         map[string]Limit
	Output         Output
	Changes        Changes
	ProcessesEnded *int
	Network        []Connection
	NetworkTotal   int
	Denied         []Denial
	DeniedTotal    int
	Processes      []Process
	ProcessesTotal *int
	Sandbox        Sandbox
	Warnings       []string
}

func (*Receipt) Line() ([]byte, error)
func (*Receipt) Lines() ([]byte, error)
func (*Receipt) Notice() string

type Sandbox struct {
	Isolation    string
	Rootless     bool
	PolicySHA256 *string
	BoxVersion   string
	Kernel       string
	Image        *Image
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
