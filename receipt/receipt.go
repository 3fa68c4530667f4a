// Package receipt is the record of one run: its fields, its JSON Schema and
// its wording. Fields are only ever added, so readers skip what they do not know.
package receipt

import (
	_ "embed" // for the schema
	"time"
)

// Version is the format of the receipts that this package writes.
const Version = 1

// MaxListed caps each list in a receipt. A field beside the list has the true total.
const MaxListed = 1000

//go:embed receipt.schema.json
var schema string

// Schema returns the JSON Schema that every receipt satisfies.
func Schema() string { return schema }

// Status says how a run ended.
type Status string

// The values of Status.
const (
	Exited        Status = "exited"
	Signaled      Status = "signaled"
	LimitExceeded Status = "limit_exceeded"
	Canceled      Status = "canceled"
	Refused       Status = "refused"
	Error         Status = "error"
)

// The exit codes that box gives in place of the command's own.
const (
	ExitTimeout    = 124
	ExitBoxFailed  = 125
	ExitCannotRun  = 126
	ExitNotFound   = 127
	ExitSignalBase = 128
)

// Receipt says what happened in one run. A nil pointer is a figure that was
// not measured, or a fact that does not apply.
type Receipt struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	// Box is the named box that the command ran in. Job and JobLine identify a job of a batch.
	Box     string `json:"box,omitempty"`
	Job     string `json:"job,omitempty"`
	JobLine int    `json:"line,omitempty"`
	// Session names the group of commands, such as an agent's, with which this one shared /tmp and loopback.
	Session string `json:"session,omitempty"`
	// SessionID is the agent's own id for the conversation that ran the command.
	SessionID string `json:"session_id,omitempty"`
	// Agent is set if the command is a coding agent's client, in its box.
	Agent     *Agent   `json:"agent,omitempty"`
	Command   []string `json:"command"`
	Workdir   string   `json:"workdir"`
	Workspace string   `json:"workspace"`
	// WorkspaceSource is "" for a folder of the host's. Otherwise Workspace is a path in the jail alone.
	WorkspaceSource string `json:"workspace_source,omitempty"`
	// GitCommit is the workspace's HEAD as the run began.
	GitCommit *string   `json:"git_commit"`
	StartedAt time.Time `json:"started_at"`
	Status    Status    `json:"status"`
	// ExitCode is box's own exit code.
	ExitCode int     `json:"exit_code"`
	Signal   *string `json:"signal"`
	// Limit names the limit that was hit, even if the command survived it.
	Limit *string `json:"limit"`
	// Message is for people; its wording may change.
	Message string           `json:"message"`
	Usage   Usage            `json:"usage"`
	Limits  map[string]Limit `json:"limits"`
	Output  Output           `json:"output"`
	// Files has what a job fetched, by name. It is nil unless the job has globs and ran to its end.
	Files map[string][]byte `json:"files,omitzero"`
	// FilesSkipped lists what those globs matched, and Files lacks.
	FilesSkipped      []SkippedFile `json:"files_skipped,omitempty"`
	FilesSkippedTotal int           `json:"files_skipped_total,omitempty"`
	Changes           Changes       `json:"changes"`
	// Dropped lists the files that the command wrote outside the workspace, which were deleted with its jail.
	Dropped      []Dropped `json:"dropped,omitempty"`
	DroppedTotal int       `json:"dropped_total,omitempty"`
	// Stale lists the paths that the host changed while the command still saw the old version.
	Stale []string `json:"stale,omitempty"`
	// UnmatchedRules lists the hide and protect rules that match no file, as lines of a policy.
	UnmatchedRules []string `json:"unmatched_rules,omitempty"`
	// ProcessesEnded counts the processes that outlived the command.
	ProcessesEnded *int         `json:"processes_ended"`
	Network        []Connection `json:"network"`
	NetworkTotal   int          `json:"network_total"`
	Denied         []Denial     `json:"denied"`
	DeniedTotal    int          `json:"denied_total"`
	// Processes lists the programs that were started. It and its total are nil without an audit.
	Processes      []Process `json:"processes,omitzero"`
	ProcessesTotal *int      `json:"processes_total,omitempty"`
	Sandbox        Sandbox   `json:"sandbox"`
	// Inputs is nil unless the run is signed.
	Inputs   *Inputs  `json:"inputs,omitempty"`
	Warnings []string `json:"warnings"`
	// NotUTF8 has the exact bytes of the strings that JSON cannot hold, by JSON Pointer. See WithExactBytes.
	NotUTF8 map[string][]byte `json:"not_utf8,omitempty"`
}

// The values of Receipt.WorkspaceSource.
const (
	ImageWorkspace = "image"
	EmptyWorkspace = "empty"
)

// Agent names a coding agent, and says what it had of its login.
type Agent struct {
	Name string `json:"name"`
	// Login is Sealed if it had only a placeholder.
	Login string `json:"login"`
}

// The values of Agent.Login.
const (
	Sealed   = "sealed"
	Unsealed = "unsealed"
	NoLogin  = "none"
)

// Usage is what the command and its children used, without box's own share.
type Usage struct {
	WallMS          *int64 `json:"wall_ms"`
	CPUMS           *int64 `json:"cpu_ms"`
	PeakMemoryBytes *int64 `json:"peak_memory_bytes"`
	PeakPids        *int64 `json:"peak_pids"`
	DiskBytes       *int64 `json:"disk_bytes"`
}

// Enforcer says what enforces a limit.
type Enforcer string

// The values of Enforcer.
const (
	ByCgroup     Enforcer = "cgroup"
	ByRlimit     Enforcer = "rlimit"
	BySupervisor Enforcer = "supervisor"
	// ByGuest is a virtual machine's own kernel.
	ByGuest Enforcer = "guest"
)

// Limit is a limit in force, in milliseconds, bytes or a count.
type Limit struct {
	Value      float64  `json:"value"`
	EnforcedBy Enforcer `json:"enforced_by"`
}

// Output describes what the command printed.
type Output struct {
	Stdout Stream `json:"stdout"`
	Stderr Stream `json:"stderr"`
	// Merged is true when both streams led to one terminal, pipe or file. They
	// then share a channel, which keeps their order, and count as Stdout.
	Merged bool `json:"merged"`
}

// Stream describes the bytes of one stream that box passed on.
type Stream struct {
	Bytes     int64  `json:"bytes"`
	SHA256    string `json:"sha256"`
	Truncated bool   `json:"truncated"`
	// Text holds captured output that is UTF-8, and Base64 any other.
	Text   *string `json:"text,omitempty"`
	Base64 []byte  `json:"base64,omitempty"`
	// EndsMidLine tells a caller that prints next to start a new line first.
	EndsMidLine bool `json:"-"`
}

// SkippedFile is a path that a job could not fetch.
type SkippedFile struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// The values of SkippedFile.Reason. OverBound is for box's own bounds, which no flag raises.
const (
	Symlink     = "symlink"
	NotAFile    = "not_a_file"
	NameNotUTF8 = "name"
	Unreadable  = "unreadable"
	OverOutput  = "output"
	OverBound   = "bound"
)

// State says where a run's changes are now.
type State string

// The values of State.
const (
	NoChanges State = "none"
	Held      State = "held"
	Applied   State = "applied"
	Discarded State = "discarded"
	Direct    State = "direct"
)

// Changes lists what the command did to the workspace.
type Changes struct {
	Mode  string `json:"mode"`
	State State  `json:"state"`
	Total int    `json:"total"`
	// Held counts the changes that wait in the store, and Applied those that can be undone.
	Held    int    `json:"held"`
	Applied int    `json:"applied"`
	Files   []File `json:"files"`
	// Open lists the logs that were left out of the run's own apply, because a host program has them open for writing.
	Open []string `json:"open,omitempty"`
}

// Kind says what happened to a file.
type Kind string

// The values of Kind.
const (
	Added    Kind = "added"
	Modified Kind = "modified"
	Deleted  Kind = "deleted"
)

// File is one changed path, relative to the workspace.
type File struct {
	Path string `json:"path"`
	// PathBase64 holds the exact bytes of a path that is not UTF-8.
	PathBase64 []byte `json:"path_base64,omitempty"`
	Kind       Kind   `json:"kind"`
	// Type is "file", "symlink", "directory" or "other".
	Type      string  `json:"type"`
	Bytes     *int64  `json:"bytes"`
	SHA256    *string `json:"sha256"`
	Protected bool    `json:"protected"`
}

// Dropped is a file that was written and not kept.
type Dropped struct {
	Path string `json:"path"`
	// Hint is the flag that would keep it, if there is one.
	Hint string `json:"hint"`
}

// Connection sums up the traffic to one destination.
type Connection struct {
	Host          string `json:"host"`
	Port          int    `json:"port"`
	Connections   int64  `json:"connections"`
	BytesSent     int64  `json:"bytes_sent"`
	BytesReceived int64  `json:"bytes_received"`
}

// Denial is something that the command tried and box refused.
type Denial struct {
	// Kind is "network", "syscall", "path" or "command".
	Kind   string `json:"kind"`
	Target string `json:"target"`
	Count  int64  `json:"count"`
	// Hint is the flag or policy line that would allow it, if there is one.
	Hint string `json:"hint"`
}

// Process is one program that was started.
type Process struct {
	Command []string `json:"command"`
	// Truncated is true if its arguments were too long to keep whole.
	Truncated bool `json:"truncated,omitempty"`
}

// Sandbox describes the jail and its host.
type Sandbox struct {
	Isolation    string  `json:"isolation"`
	Rootless     bool    `json:"rootless"`
	PolicySHA256 *string `json:"policy_sha256"`
	BoxVersion   string  `json:"box_version"`
	Kernel       string  `json:"kernel"`
	// Warm is true if the jail was cloned from a template that an earlier run, or `box warm`, had left ready.
	Warm bool `json:"warm,omitempty"`
	// Image is nil if the command had the host's own tools.
	Image *Image `json:"image,omitempty"`
	// VM is nil unless box started a virtual machine.
	VM *VM `json:"vm,omitempty"`
	// Module is nil unless the command was a WebAssembly module that box has read.
	Module *Module `json:"module,omitempty"`
}

// Module says which WebAssembly module the command was.
type Module struct {
	SHA256 string `json:"sha256"`
	// Seed is in decimal, since JSON's readers round large numbers. It is "" if there was none.
	Seed string `json:"seed,omitempty"`
	// CompileMS is nil if its code came from the cache. It is no part of Usage.
	CompileMS *int64 `json:"compile_ms"`
}

// Inputs records what went into a run, beside Receipt.GitCommit and Sandbox.Image.
type Inputs struct {
	// Policy has every key's value, but only the names in env.set. It is nil if a named box was under another policy than its record's.
	Policy map[string]any `json:"policy"`
	// GitClean is true if the workspace had the commit's files as the run began, and no others but those that git ignores.
	GitClean *bool `json:"git_clean"`
}

// VM describes a virtual machine.
type VM struct {
	// Kernel is the guest's release.
	Kernel   string `json:"kernel"`
	Emulated bool   `json:"emulated"`
	// FromGuest names the receipt's fields that rest on what the guest reported.
	FromGuest []string `json:"from_guest"`
}

// Image says which system the command had.
type Image struct {
	// Reference is as the policy has it.
	Reference string `json:"reference"`
	Digest    string `json:"digest"`
	// User is UID:GID of the command in a multi-user image, and else "".
	User string `json:"user,omitempty"`
}
