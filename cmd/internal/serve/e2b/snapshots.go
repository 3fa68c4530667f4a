package e2b

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"box/cmd/internal/serve/web"
	"box/sandbox"
)

// A snapshot is a fork that never starts, so that it outlasts its sandbox.
func (a *API) snapshot(ctx context.Context, s *instance, box *sandbox.Box, b *body) (int, any, error) {
	release, err := a.reserve(1, true)
	if err != nil {
		return 0, nil, err
	}
	defer release()
	source := s.record.Load()
	id, made := newID(), record{Server: a.Address, Template: source.Template, Env: source.Env, Started: time.Now(), Source: s.id, Name: withTag(b.Name)}
	if err := box.ForkWith(ctx, sandbox.ForkOptions{Labels: made.labels()}, id); err != nil {
		return 0, nil, err
	}
	return http.StatusCreated, a.add(id, made).describeSnapshot(), nil
}

func withTag(name string) string {
	if name == "" || strings.Contains(name, ":") {
		return name
	}
	return name + ":default"
}

func (s *instance) isCalled(name string) bool {
	return name != "" && (s.id == name || s.record.Load().Name == withTag(name))
}

// findSnapshot returns the newest of that id or name, or nil.
func (a *API) findSnapshot(name string) *instance {
	for _, s := range a.list(a.snapshots) {
		if s.isCalled(name) && !s.wasRemoved() {
			return s
		}
	}
	return nil
}

// wasRemoved forgets a snapshot that `box rm` has removed.
func (s *instance) wasRemoved() bool {
	_, err := sandbox.OpenBox(s.id)
	if !errors.Is(err, sandbox.ErrNoBox) {
		return false
	}
	s.api.forget(s)
	return true
}

func (s *instance) describeSnapshot() any {
	name := s.record.Load().Name
	return map[string]any{"snapshotID": cmp.Or(name, s.id), "names": append([]string{}, strings.Fields(name)...)}
}

func (a *API) listSnapshots(w http.ResponseWriter, r *http.Request) error {
	source, name := r.URL.Query().Get("sandboxID"), r.URL.Query().Get("name")
	return replyWithPage(w, r, (*instance).describeSnapshot, slices.DeleteFunc(a.list(a.snapshots), func(s *instance) bool {
		return source != "" && s.record.Load().Source != source || name != "" && !s.isCalled(name) || s.wasRemoved()
	}))
}

func (a *API) deleteSnapshot(w http.ResponseWriter, r *http.Request) error {
	s := a.findSnapshot(r.PathValue("id"))
	if s == nil {
		return web.Errorf(http.StatusNotFound, "there is no such snapshot")
	}
	for ; s != nil; s = a.findSnapshot(r.PathValue("id")) {
		if err := s.kill(); err != nil {
			return err
		}
	}
	return web.Reply(w, http.StatusNoContent, nil)
}
