package worker

import (
	"encoding/json"
	"time"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/jail/helper"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/wire"
	"box/sandbox/internal/workspace/baseline"
	"box/sandbox/internal/workspace/git"
)

// A caller starts a worker for one task, which it may cancel.
const (
	// Do comes with the task's input or output, and then any lock that must last as long as it does.
	Do     wire.Method[Task, Result]         = "do"
	Cancel wire.Method[wire.None, wire.None] = "cancel"
	// Progress goes to the caller, as done and total.
	Progress wire.Method[[2]int, wire.None] = "progress"
)

// A supervisor starts one worker for all its jails. A string is a jail's id, or a failure.
const (
	// Open comes with the pinned git index, if there is one.
	Open wire.Method[Jail, Opened] = "open"
	// Begin readies a named box for a command. List ends that command's turn, and lists what it changed.
	Begin wire.Method[string, wire.None]   = "begin"
	List  wire.Method[ListRequest, Listed] = "list"
	// Hurry ends the reading of changed files soon. Relax takes back one that may have come after its List.
	Relax wire.Method[string, wire.None] = "relax"
	Hurry wire.Method[string, wire.None] = "hurry"
	// Hold stores a named box's baselines, and leaves its layer alone until Release. Copy, between the two, copies that layer.
	Hold    wire.Method[string, string]      = "hold"
	Copy    wire.Method[CopyRequest, string] = "copy"
	Release wire.Method[string, wire.None]   = "release"
	// Finish records the last baselines, once nothing can write any more. The overlays must still be mounted.
	Finish wire.Method[string, wire.None] = "finish"
	Close  wire.Method[string, wire.None] = "close"
)

// A worker asks its parent for what it has no right to do.
const (
	// Configure comes before the first jail is opened.
	Configure wire.Method[wire.None, *Setup] = "configure"
	// Triggers reads the user's git settings for a work tree.
	Triggers wire.Method[string, git.Triggers] = "triggers"
	// Refresh is layers.Refresh, for a jail's overlay. Busy reports whether a named box has processes.
	Refresh wire.Method[OverlayID, wire.None] = "refresh"
	Busy    wire.Method[wire.None, bool]      = "busy"
)

// LargestMessage bounds what a worker sends. A command's paths can be very long, and a list has a thousand.
const LargestMessage = 1 << 30

// Setup is what a supervisor's jails have in common.
type Setup struct {
	Plan   *plan.Plan
	Store  store.Store
	Grants helper.Grants
	// Many is true if jails will run side by side.
	Many bool
	// Rank is for watch.Prepare.
	Rank int
}

// Jail describes one to the worker.
type Jail struct {
	ID, Folder string
	Mode       policy.Mode
	Overlays   []Overlay
	// Untracked says that the changes are only listed, against whatever lies below the upper layers.
	Untracked bool
	// StandIn is as in changes.Scan, and Delay and Box as in baseline.Options. With Named, it is the named box itself.
	StandIn uint32
	Delay   time.Duration
	Box     *Box
	Named   bool
	// IndexContext is that of the pinned index.
	IndexContext string
}

// Box is a baseline.Box that can be sent.
type Box struct {
	Began   time.Time
	Applies []baseline.Span
	Applied string
}

// Overlay is one of the workspace's. Its fields are as in rootfs.Layer.
type Overlay struct {
	Host, Upper, Merged, Masks string
	Frozen                     []string
	Copied                     time.Time
	// Start is nil unless the command has started already.
	Start *baseline.Start
	// Inherited has a named box's layers, whose changes a job's include. Target is as in changes.Source.
	Inherited []string
	Target    string
}

// OverlayID is an overlay's place in Jail.Overlays.
type OverlayID struct {
	Jail  string
	Index int
}

// Opened answers Open. In direct mode, it has what changes.Snapshot.Guarded returns.
type Opened struct {
	Failure        string
	Frozen, Pinned []string
}

// ListRequest asks for the changes of a command that began at Since. Files are read until the Deadline, unless that is zero.
type ListRequest struct {
	Jail            string
	Since, Deadline time.Time
}

// Listed answers List. Changes that are held are ready for Keep.
type Listed struct {
	Failure         string
	Changes         Changes
	Stale, Warnings []string
}

// CopyRequest names two layers.
type CopyRequest struct{ Jail, From, To string }

// Changes travel as JSON, which unlike gob keeps a size of zero apart from none.
type Changes receipt.Changes

// GobEncode implements gob.GobEncoder.
func (c Changes) GobEncode() ([]byte, error) { return json.Marshal(receipt.Changes(c)) }

// GobDecode implements gob.GobDecoder.
func (c *Changes) GobDecode(data []byte) error { return json.Unmarshal(data, (*receipt.Changes)(c)) }
