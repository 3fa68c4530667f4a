package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"box/cmd/internal/serve/web"
	"box/policy"
	"box/sandbox"
)

const (
	mostControlMB                  = 1
	defaultTimeout, longestTimeout = 5 * time.Minute, 24 * time.Hour
	// neverIdle leaves a sandbox's processes to its timeout.
	neverIdle = 10 * 365 * 24 * time.Hour
)

// body has the fields of all the control calls.
type body struct {
	TemplateID string            `json:"templateID"`
	Timeout    *int64            `json:"timeout"`
	Metadata   map[string]string `json:"metadata"`
	EnvVars    map[string]string `json:"envVars"`
	Internet   *bool             `json:"allow_internet_access"`
	Network    network           `json:"network"`
	AutoPause  bool              `json:"autoPause"`
	AutoResume struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	Count int    `json:"count"`
	Name  string `json:"name"`
	// Memory is false for a pause or a resume that keeps only the files.
	Memory          *bool `json:"memory"`
	AutoPauseMemory *bool `json:"autoPauseMemory"`
	// These are refused.
	VolumeMounts []json.RawMessage          `json:"volumeMounts"`
	MCP          map[string]json.RawMessage `json:"mcp"`
	IAM          map[string]json.RawMessage `json:"iam"`

	lasts time.Duration
}

func readBody(w http.ResponseWriter, r *http.Request) (*body, error) {
	b := &body{lasts: defaultTimeout}
	if err := web.ReadJSON(w, r, mostControlMB, b); err != nil || b.Timeout == nil {
		return b, err
	}
	if *b.Timeout < 0 || *b.Timeout > int64(longestTimeout.Seconds()) {
		return nil, web.Errorf(http.StatusBadRequest, "a timeout is from 0 to %.0f seconds", longestTimeout.Seconds())
	}
	b.lasts = time.Duration(*b.Timeout) * time.Second
	return b, nil
}

func (b *body) keepsMemory() bool { return b.Memory == nil || *b.Memory }

// controlCall is a call on one sandbox. It returns the status and the answer.
type controlCall func(ctx context.Context, s *instance, box *sandbox.Box, b *body) (int, any, error)

func (a *API) controlCalls() http.Handler {
	mux := http.NewServeMux()
	// Older clients leave /v2 out.
	handle := func(method, path string, h web.Handler) {
		mux.Handle(method+" "+path, h)
		mux.Handle(method+" /v2"+path, h)
	}
	onSandbox := func(method, path string, call controlCall) {
		handle(method, "/sandboxes/{id}"+path, func(w http.ResponseWriter, r *http.Request) error {
			s, box, err := a.find(r.PathValue("id"), http.StatusNotFound)
			if err != nil {
				return err
			}
			b, err := readBody(w, r)
			if err != nil {
				return err
			}
			status, answer, err := call(r.Context(), s, box, b)
			if err != nil {
				return err
			}
			return web.Reply(w, status, answer)
		})
	}
	handle("POST", "/sandboxes", a.create)
	handle("GET", "/sandboxes", a.listSandboxes)
	handle("GET", "/sandboxes/{id}/metrics", a.metrics)
	handle("PUT", "/sandboxes/{id}/network", a.updateNetwork)
	handle("GET", "/snapshots", a.listSnapshots)
	handle("DELETE", "/templates/{id}", a.deleteSnapshot)
	onSandbox("GET", "", func(_ context.Context, s *instance, _ *sandbox.Box, _ *body) (int, any, error) {
		return http.StatusOK, s.describe(true), nil
	})
	onSandbox("DELETE", "", func(_ context.Context, s *instance, _ *sandbox.Box, _ *body) (int, any, error) {
		return http.StatusNoContent, nil, s.kill()
	})
	onSandbox("POST", "/pause", func(_ context.Context, s *instance, _ *sandbox.Box, b *body) (int, any, error) {
		return http.StatusNoContent, nil, s.pause(b.keepsMemory())
	})
	onSandbox("POST", "/connect", connectTo)
	onSandbox("POST", "/resume", connectTo)
	onSandbox("POST", "/timeout", setTimeout)
	onSandbox("POST", "/fork", a.fork)
	onSandbox("POST", "/snapshots", a.snapshot)
	mux.Handle("/", web.Handler(func(_ http.ResponseWriter, r *http.Request) error {
		return web.Errorf(http.StatusNotImplemented, "box does not support %s %.100s; it has no volumes or secrets, and `box build` makes its templates", r.Method, r.URL.Path)
	}))
	return mux
}

func connectTo(_ context.Context, s *instance, _ *sandbox.Box, b *body) (int, any, error) {
	status := http.StatusOK
	if s.record.Load().Paused {
		status = http.StatusCreated
	}
	err := s.resume(b.lasts, b.keepsMemory())
	return status, s.describe(true), err
}

func setTimeout(_ context.Context, s *instance, _ *sandbox.Box, b *body) (int, any, error) {
	return http.StatusNoContent, nil, s.change(func(r *record, _ *sandbox.Box) error {
		r.Ends = time.Now().Add(b.lasts)
		return nil
	})
}

// renewed returns the record of a new sandbox, which is like another but for its times and its tokens.
func (r record) renewed(lasts time.Duration) record {
	r.Started, r.Ends, r.Paused = time.Now(), time.Now().Add(lasts), false
	r.Token, r.TrafficToken = rand.Text(), rand.Text() // guard: each sandbox has its own token
	return r
}

func (a *API) create(w http.ResponseWriter, r *http.Request) error {
	b, err := readBody(w, r)
	if err != nil {
		return err
	}
	if len(b.VolumeMounts)+len(b.IAM) > 0 || b.MCP != nil {
		return unsupported("volumes, the MCP gateway or workload identities")
	}
	b.Network.Internet = b.Internet
	p, err := b.Network.narrow(a.Ceiling)
	if err != nil {
		return err
	}
	if err := policy.Default().Set("env.set", b.EnvVars, "", ""); err != nil {
		return web.Errorf(http.StatusBadRequest, "envVars: %v", err)
	}
	release, err := a.reserve(1, false)
	if err != nil {
		return err
	}
	defer release()
	id, made := newID(), record{
		Server: a.Address, Template: cmp.Or(b.TemplateID, "base"), AutoPause: b.AutoPause, AutoResume: b.AutoResume.Enabled, Metadata: b.Metadata, Env: b.EnvVars, Network: b.Network,
		AutoPauseStops: b.AutoPauseMemory != nil && !*b.AutoPauseMemory,
	}.renewed(b.lasts)
	if snapshot := a.findSnapshot(made.Template); snapshot != nil {
		made.Env = map[string]string{}
		maps.Copy(made.Env, snapshot.record.Load().Env)
		maps.Copy(made.Env, b.EnvVars)
	}
	if err := a.makeBox(r.Context(), id, made, p); err != nil {
		return err
	}
	return web.Reply(w, http.StatusCreated, a.add(id, made).describe(true))
}

func (a *API) makeBox(ctx context.Context, id string, r record, p *policy.Policy) error {
	parent, err := a.templateBox(r.Template)
	if err != nil {
		return err
	} else if parent != nil {
		return parent.ForkWith(ctx, sandbox.ForkOptions{Policy: p, Labels: r.labels(), TTL: r.ttl(), Idle: neverIdle}, id)
	}
	options := sandbox.BoxOptions{Labels: r.labels(), TTL: r.ttl(), Idle: neverIdle}
	if r.Template != "base" && r.Template != "code-interpreter-v1" {
		// Any other reference would have the server fetch or read what the client names.
		built, err := sandbox.ListImages()
		isNamed := func(i sandbox.BuiltImage) bool {
			return i.Reference == r.Template || i.Reference == r.Template+":latest"
		}
		if !slices.ContainsFunc(built, isNamed) { // guard: a template is never fetched
			return errors.Join(err, web.Errorf(http.StatusNotFound, "there is no template %.80q; make it with `box build -t`, or give the server --template NAME=BOX", r.Template))
		}
		p.Image, p.User, p.Filesystem.NoWorkspace, p.Filesystem.ImageWorkspace = r.Template, "", true, ""
	} else if p.Image == "" {
		options.Account = defaultUser
	}
	_, err = sandbox.CreateBox(ctx, id, p, options)
	return err
}

// templateBox returns nil if a template is neither a snapshot nor one of the server's boxes.
func (a *API) templateBox(template string) (*sandbox.Box, error) {
	name, given := a.Templates[template]
	if snapshot := a.findSnapshot(template); !given && snapshot == nil {
		return nil, nil
	} else if !given {
		name = snapshot.id
	}
	box, err := sandbox.OpenBox(name)
	if err == nil && box.Policy().Filesystem.OnHost() { // guard: a template shows no host folder
		err = errors.New("box " + name + " has a folder of the host's as its workspace; create it with --no-workspace or --image-workspace")
	}
	if err == nil {
		err = a.checkIsolation(box) // guard: a template has the server's isolation
	}
	return box, err
}

// checkIsolation refuses a box that lacks the wall that the server asks for, since a box keeps its own for life.
func (a *API) checkIsolation(box *sandbox.Box) error {
	if has, wanted := box.Policy().Isolation, a.Ceiling.Isolation; has != wanted && wanted != policy.Namespaces {
		return web.Errorf(http.StatusForbidden, "box %s was made with the isolation %s, and the server's is %s; remove it with `box rm`, or serve with its own", box.Name(), has, wanted)
	}
	return nil
}

func (a *API) fork(ctx context.Context, s *instance, box *sandbox.Box, b *body) (int, any, error) {
	count := cmp.Or(b.Count, 1)
	if count < 0 {
		return 0, nil, web.Errorf(http.StatusBadRequest, "the count must be at least 1")
	}
	release, err := a.reserve(min(count, a.Most+1), false)
	if err != nil {
		return 0, nil, err
	}
	defer release()
	results := make([]map[string]any, count)
	for i := range results {
		id, made := newID(), s.record.Load().renewed(b.lasts)
		if err := box.ForkWith(ctx, sandbox.ForkOptions{Labels: made.labels(), TTL: made.ttl()}, id); err != nil {
			results[i] = map[string]any{"error": web.AsError(err)}
		} else {
			results[i] = map[string]any{"sandbox": a.add(id, made).describe(true)}
		}
	}
	return http.StatusCreated, results, nil
}

func (a *API) updateNetwork(w http.ResponseWriter, r *http.Request) error {
	s, _, err := a.find(r.PathValue("id"), http.StatusNotFound)
	var asked network
	if err == nil {
		err = web.ReadJSON(w, r, mostControlMB, &asked)
	}
	if err != nil {
		return err
	}
	p, err := asked.narrow(a.Ceiling)
	if err == nil {
		err = s.change(func(stored *record, box *sandbox.Box) error {
			asked.Public, asked.MaskHost = stored.Network.Public, stored.Network.MaskHost
			stored.Network = asked
			_, err := box.SetPolicy(r.Context(), p)
			return err
		})
	}
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusNoContent, nil)
}
