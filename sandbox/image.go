package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/backend"
	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/image/pull"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/state/store"
	"box/sandbox/internal/supervisor"
	"box/sandbox/internal/verdict"
	"box/sandbox/internal/workspace/worker"
)

// Pull fetches a policy's image again, so that the cached tag is the registry's current one.
// progress is called with the bytes received so far, and may be nil.
func Pull(ctx context.Context, p *policy.Policy, progress func(done, total int64)) (*receipt.Image, error) {
	if p.Image == "" {
		return nil, errors.New("the policy names no image")
	}
	puller, err := newPuller(progress)
	if err == nil {
		puller.Owners, err = ownersFor(p)
	}
	if err != nil {
		return nil, err
	}
	held, err := puller.Get(ctx, p.Image, true)
	if err != nil {
		return nil, err
	}
	held.Release()
	return describeImage(held.Image), nil
}

func describeImage(image *cache.Image) *receipt.Image {
	if image == nil {
		return nil
	}
	described := &receipt.Image{Reference: image.Reference, Digest: image.Digest}
	if image.Owners.Many() {
		described.User = fmt.Sprintf("%d:%d", image.User.UID, image.User.GID)
	}
	return described
}

func newPuller(progress func(done, total int64)) (*pull.Puller, error) {
	cache, err := cache.Open()
	return &pull.Puller{Cache: cache, Unpack: unpack, Progress: progress}, err
}

// unpack leaves the tar to a worker, which can mount and can write whatever the modes are.
func unpack(ctx context.Context, u cache.Unpacking, tar io.Reader, claim *os.File) error {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = ours.Close() })()
	_, err = delegate(ctx, worker.Task{Op: worker.Unpack, Unpacking: u}, []*os.File{theirs, claim}, nil, func() error {
		_, err := io.Copy(ours, tar)
		if errors.Is(err, syscall.EPIPE) {
			err = nil // the worker says why it stopped reading
		}
		if err != nil {
			// An error, such as a wrong digest, may come after the last byte. Extra bytes make the layer's own digest fail too.
			_, _ = ours.WriteString("spoilt")
		}
		return errors.Join(err, ours.Close())
	})
	if err != nil {
		return verdict.Diagnose(err)
	}
	return nil
}

// holdImage fetches the policy's image if need be, and keeps it in the cache until r.heldImage is released.
// If r.image is set, it gets exactly that image, whatever the tag means now. A module has none, but needs the cache for its code.
func (r *run) holdImage(ctx context.Context) (err error) {
	if supervisor.Backend(r.policy).Traits().Modules {
		r.cache.Dir, err = store.OpenCache()
		return err
	}
	if r.policy.Image == "" || r.heldImage != nil {
		return nil
	}
	puller, err := newPuller(r.command.Pulling)
	if err != nil {
		return err
	}
	ctx, stopWatching := r.cancelOnSignal(ctx)
	if r.cache = puller.Cache; r.image != nil {
		err = r.holdAgain(ctx, puller)
	} else {
		err = r.holdAnew(ctx, puller)
	}
	if err == nil {
		err = puller.MakeCopy(ctx, r.heldImage.Image)
	}
	if cause := stopWatching(); cause != nil || err != nil {
		return cmp.Or(cause, err)
	}
	r.image, r.receipt.Sandbox.Image = r.heldImage.Image, describeImage(r.heldImage.Image)
	return nil
}

func (r *run) holdAgain(ctx context.Context, puller *pull.Puller) (err error) {
	if err := checkOwners(r.image); err != nil {
		return err
	}
	puller.Owners = r.image.Owners
	puller.Owners.Caller = idmap.IDs{}
	r.heldImage, err = puller.HoldAgain(ctx, r.image)
	return err
}

// holdAnew also fits the image to the policy's user and workspace.
func (r *run) holdAnew(ctx context.Context, puller *pull.Puller) (err error) {
	files := r.policy.Filesystem
	if puller.Owners, err = ownersFor(r.policy); err != nil {
		return err
	}
	puller.NeedsStart = !files.OnHost()
	if r.heldImage, err = puller.Get(ctx, r.policy.Image, false); err != nil {
		return err
	}
	image := r.heldImage.Image
	if image.Copy.Folder = files.ImageWorkspace; files.NoWorkspace && r.cache.Has(image.Layers, emptyWorkspace) {
		image.EmptyAt = otherEmptyWorkspace
	}
	if !image.Owners.Many() {
		return nil
	}
	// A built image is multi-user whatever the policy says.
	if !puller.Owners.Many() {
		if err := checkOwners(image); err != nil {
			return err
		}
	}
	if err := supervisor.Backend(r.policy).Traits().Refuse(withOwners(*r.policy, image.Owners), backend.Use{}); err != nil {
		return verdict.Refuse(err)
	}
	if r.policy.User != "" {
		user, err := resolveUser(r.policy.User, r.cache, image)
		if err != nil {
			return err
		}
		image.User = *user
	}
	if files.OnHost() {
		image.Owners.Caller, image.Copy.Caller = image.User.IDs(), image.User.IDs()
	}
	return checkUser(image.User)
}

// cancelOnSignal returns a context that a signal for the command cancels. stop ends the watch, and returns
// an error if a signal came or the parent ended.
func (r *run) cancelOnSignal(parent context.Context) (ctx context.Context, stop func() error) {
	ctx, cancel := context.WithCancel(parent)
	cause := make(chan error)
	go func() {
		for signals := r.command.Signals; ; {
			select {
			case received, open := <-signals:
				if number, ok := received.(syscall.Signal); ok && cancels(received) {
					cancel()
					cause <- verdict.Interrupted(number)
					return
				} else if !open {
					signals = nil
				}
			case <-ctx.Done():
				if parent.Err() != nil {
					cause <- verdict.Interrupted(syscall.SIGTERM)
				}
				close(cause)
				return
			}
		}
	}()
	return ctx, func() error {
		cancel()
		return <-cause
	}
}
