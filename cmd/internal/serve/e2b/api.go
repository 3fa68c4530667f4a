// Package e2b serves E2B's APIs: the control calls, each sandbox's files and processes, and its code interpreter.
// A sandbox is a named box, whose label has all that the server must remember.
package e2b

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"box/cmd/internal/serve/web"
	"box/policy"
	"box/sandbox"
)

const (
	// envdVersion tells clients which features to use. Later ones add files' metadata, and entries in events.
	envdVersion = "0.5.7"
	label       = "e2b"
	// defaultUser is who programs written for E2B expect to be.
	defaultUser = "user"
)

// Options are the server's.
type Options struct {
	// Address marks the boxes that are this server's. Domain follows PORT-ID in a sandbox's names.
	Address, Domain string
	Ceiling         *policy.Policy
	// Templates maps a name to a box.
	Templates map[string]string
	// Most bounds the sandboxes, and apart from them the snapshots.
	Most int
}

// API answers the control calls as an http.Handler, once the key is checked.
type API struct {
	Options
	http.Handler
	envd, interpreter http.Handler
	layers            layerCollector
	// isSet has the keys that the server's policy or flags name.
	isSet map[string]bool

	mu                   sync.Mutex
	sandboxes, snapshots map[string]*instance
	// reserved counts the sandboxes and the snapshots that are being made.
	reserved map[bool]int
}

// record is stored as JSON in the box's label: fields may be added, but never renamed.
type record struct {
	Server   string    `json:"server"`
	Template string    `json:"template"`
	Started  time.Time `json:"started"`
	// Source is "" unless the box is a snapshot of that sandbox, which has only this and Name.
	Source string `json:"source,omitempty"`
	Name   string `json:"name,omitempty"`

	// Token opens files and processes, and TrafficToken the ports of a sandbox that is not public.
	Token        string            `json:"token,omitempty"`
	TrafficToken string            `json:"traffic_token,omitempty"`
	Ends         time.Time         `json:"ends"`
	Paused       bool              `json:"paused,omitempty"`
	AutoPause    bool              `json:"auto_pause,omitempty"`
	AutoResume   bool              `json:"auto_resume,omitempty"`
	Metadata     map[string]string `json:"metadata,omitempty"`
	Env          map[string]string `json:"env,omitempty"`
	Network      network           `json:"network"`

	// AutoPauseStops has the pause at the timeout keep only the files.
	AutoPauseStops bool `json:"auto_pause_stops,omitempty"`
}

func (r record) labels() map[string]string {
	text, _ := json.Marshal(r) // it has nothing that can fail
	return map[string]string{label: string(text)}
}

// ttl lets the box remove itself on time, even while no server runs.
func (r record) ttl() time.Duration {
	if r.Paused || r.AutoPause || r.Source != "" {
		return 0
	}
	return max(time.Until(r.Ends), time.Millisecond)
}

// Open takes over the boxes that a server at the same address left, and holds them to today's ceiling.
func Open(ctx context.Context, options Options) (*API, error) {
	a := &API{Options: options, sandboxes: map[string]*instance{}, snapshots: map[string]*instance{}, reserved: map[bool]int{}}
	a.Handler, a.envd, a.interpreter = a.controlCalls(), envdCalls(), interpreterCalls()
	a.isSet = map[string]bool{}
	for _, setting := range a.Ceiling.Settings() {
		a.isSet[setting.Key] = setting.Origin != policy.DefaultOrigin
	}
	for name := range a.Templates {
		if _, err := a.templateBox(name); err != nil {
			return nil, fmt.Errorf("--template %s: %w", name, err)
		}
	}
	all, err := sandbox.ListBoxes()
	for _, info := range all {
		var r record
		box, unreadable := sandbox.OpenBox(info.Name)
		if unreadable != nil || json.Unmarshal([]byte(box.Labels()[label]), &r) != nil || r.Server != a.Address {
			continue
		}
		if r.Source == "" {
			err = errors.Join(err, a.confine(ctx, box, r.Network)) // guard: a sandbox is held to a new ceiling
		}
		a.add(info.Name, r)
	}
	return a, err
}

func (a *API) confine(ctx context.Context, box *sandbox.Box, asked network) error {
	p, err := asked.narrow(a.Ceiling)
	if err != nil {
		p, _ = network{Internet: new(false)}.narrow(a.Ceiling) // it asks for nothing
	}
	_, err = box.SetPolicy(ctx, p)
	return err
}

// Close ends the commands that are running, and waits for their receipts.
func (a *API) Close() {
	for _, s := range a.list(a.sandboxes) {
		s.end()
	}
	for _, s := range a.list(a.sandboxes) {
		s.work.Wait()
	}
	a.layers.free()
}

func newID() string { return "i" + strings.ToLower(rand.Text()[:20]) }

func (a *API) table(ofSnapshots bool) map[string]*instance {
	if ofSnapshots {
		return a.snapshots
	}
	return a.sandboxes
}

// reserve makes room for some new boxes, until release is called.
func (a *API) reserve(count int, areSnapshots bool) (release func(), err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.table(areSnapshots))+a.reserved[areSnapshots]+count > a.Most { // guard: sandboxes are bounded
		return nil, web.Errorf(http.StatusTooManyRequests, "this server keeps %d sandboxes at most, and as many snapshots; remove one, or raise its --sandboxes", a.Most)
	}
	a.reserved[areSnapshots] += count
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.reserved[areSnapshots] -= count
	}, nil
}

func (a *API) add(id string, r record) *instance {
	s := newInstance(a, id, r)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.table(r.Source != "")[id] = s
	return s
}

func (a *API) forget(s *instance) {
	s.end()
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.sandboxes, s.id)
	delete(a.snapshots, s.id)
}

// list returns the newest first.
func (a *API) list(table map[string]*instance) []*instance {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.SortedFunc(maps.Values(table), func(x, y *instance) int { return strings.Compare(y.place, x.place) })
}

// Clients tell a sandbox that is gone by these words.
const notFound = "The sandbox was not found"

// find opens the box each time, since `box rm` or its time to live may have removed it.
func (a *API) find(id string, statusIfGone int) (*instance, *sandbox.Box, error) {
	a.mu.Lock()
	s := a.sandboxes[id]
	a.mu.Unlock()
	if s == nil { // guard: no other box is a sandbox
		return nil, nil, web.Errorf(statusIfGone, notFound)
	}
	box, err := sandbox.OpenBox(id)
	if errors.Is(err, sandbox.ErrNoBox) {
		a.forget(s)
		return nil, nil, web.Errorf(statusIfGone, notFound)
	}
	return s, box, err
}
