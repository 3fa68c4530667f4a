package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"box/policy"
	"box/sandbox/internal/state/boxes"
)

// ForkOptions say how forks differ from their parent.
type ForkOptions struct {
	// Tag names a snapshot to start from, which each fork then has too. With "", they get the files as they are now.
	Tag string
	// Policy, unless it is nil, is as in SetPolicy. Changes come after it, and are as in Update.
	Policy  *policy.Policy
	Changes []Change
	// Idle is the parent's if it is zero. TTL is as in BoxOptions, and is never inherited.
	Idle, TTL time.Duration
	// Labels are as in BoxOptions, and are not inherited either.
	Labels map[string]string
}

// Fork makes new boxes with this one's policy and its files as they are now. They publish none of its ports.
func (b *Box) Fork(names ...string) error {
	return b.ForkWith(context.Background(), ForkOptions{}, names...)
}

// ForkWith is Fork with options. The new boxes start at their first command.
func (b *Box) ForkWith(ctx context.Context, options ForkOptions, names ...string) error {
	removeExpired(ctx, b.stored.Store)
	for i, name := range names {
		if err := boxes.CheckName("name for a box", name); err != nil {
			return err
		}
		if boxes.Exists(b.stored.Store, name) || slices.Contains(names[:i], name) {
			return &boxes.TakenError{Name: name}
		}
	}
	return b.locked(func(parent *boxes.Box) (err error) {
		model := &boxes.Box{Store: parent.Store, Name: parent.Name, Record: boxes.Record{
			Workspace: parent.Workspace, Policy: *parent.Policy.Clone(), Agent: parent.Agent, Image: parent.Image, Idle: cmp.Or(options.Idle, parent.Idle), Parent: parent.Name,
			Account: parent.Account, Labels: options.Labels,
			Changes: slices.DeleteFunc(slices.Clone(parent.Changes), func(c boxes.Change) bool { return c.Key == "network.publish" }),
		}}
		model.Policy.Filesystem.Changes = policy.Hold // guard: a fork holds its changes
		model.Policy.Network.Publish = nil            // guard: a fork leaves its parent's ports
		if options.Policy != nil {
			wanted, err := withFixedKeys(options.Policy, &model.Policy)
			if err != nil {
				return fmt.Errorf("cannot fork box %s: %w", parent.Name, err)
			}
			model.Policy = *wanted
		}
		if len(options.Changes) > 0 || options.Policy != nil {
			err = change(ctx, model, options.Changes)
		}
		if err = cmp.Or(err, checkPorts(parent, model.Policy.Network.Publish, len(names))); err != nil {
			return fmt.Errorf("cannot fork box %s: %w", parent.Name, err)
		}
		if model.Expires, err = expiryAfter(options.TTL); err != nil {
			return err
		}
		create := func(_ *boxes.Box, state boxes.State) error {
			model.State = state
			return createForks(parent, model.Record, names)
		}
		if options.Tag == "" {
			return withStateOf(parent, create)
		}
		at, err := findSnapshot(parent, options.Tag)
		if err != nil {
			return err
		}
		model.Snapshots = parent.Snapshots[at : at+1]
		return create(parent, parent.Snapshots[at].State)
	})
}

// checkPorts refuses ports of the host's that some forks would fight for.
func checkPorts(parent *boxes.Box, published []string, forks int) error {
	if len(published) > 0 && forks > 1 {
		return errors.New("several boxes cannot publish one port; fork them one at a time, each with its own")
	}
	for _, ports := range published {
		outer, inner, _ := strings.Cut(ports, ":")
		if slices.ContainsFunc(parent.Policy.Network.Publish, func(taken string) bool { return strings.HasPrefix(taken, outer+":") }) {
			return fmt.Errorf("it publishes port %s itself; give the fork another, as in --publish PORT:%s", outer, inner)
		}
	}
	return nil
}

func createForks(parent *boxes.Box, record boxes.Record, names []string) error {
	for _, name := range names {
		fork, err := boxes.Create(parent.Store, name, record)
		if err != nil {
			return err
		}
		err = fork.Inherit(parent)
		if fork.Unlock(); err != nil {
			return err
		}
	}
	return nil
}
