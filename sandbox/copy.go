package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"box/sandbox/internal/state/store"
	"box/sandbox/internal/workspace/transfer"
	"box/sandbox/internal/workspace/worker"
)

// Source is what Copy reads: a path in Box, or else a Tar, or else a path on the host.
type Source struct {
	Box  *Box
	Path string
	Tar  io.Reader
}

// Destination is where Copy writes, in the same terms.
type Destination struct {
	Box  *Box
	Path string
	Tar  io.Writer
}

// CopyOptions adjust a Copy.
type CopyOptions struct {
	// FollowLink copies what the source's path leads to, if that is a link. No link below it is ever followed.
	FollowLink bool
	// MaxBytes bounds what comes from a box or a tar, in which each entry counts 4 KB more than its content.
	// If it is zero, the box's disk limit does. policy.None lifts the bound.
	MaxBytes int64
}

// Copied is what Copy did.
type Copied struct {
	// Files counts the files and links.
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
	// LeftOut names the first ten of the devices, sockets, FIFOs and box's own folders, which are not copied.
	LeftOut      []string `json:"left_out"`
	LeftOutTotal int      `json:"left_out_total"`
}

// Copy copies a file, a link or a folder to or from a box, with modes and times but no setuid or setgid bit.
//
// If the destination is a folder, the source goes into it under its own name; if that ends in "/.", its entries do.
// Folders are merged, and files and links replace each other. Nothing is put in place until all has come.
func Copy(ctx context.Context, from Source, to Destination, options CopyOptions) (*Copied, error) {
	box := cmp.Or(from.Box, to.Box)
	if box == nil {
		return nil, errors.New("neither side is in a box; write one as BOX:PATH")
	}
	c := &copying{from: from, to: to, CopyOptions: options, store: box.stored.Store, name: path.Base(from.Path)}
	if c.MaxBytes = cmp.Or(c.MaxBytes, box.stored.Policy.Limits.Disk); c.name == ".." || c.name == "/" {
		c.name = "."
	}
	var err error
	switch {
	case from.Box == nil && from.Tar == nil:
		err = c.fromHost(ctx)
	case to.Box == nil && to.Tar == nil:
		err = c.toHost(ctx)
	default:
		err = c.relay(ctx)
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return &Copied{c.tally.Files, c.tally.Bytes, append([]string{}, c.tally.LeftOut...), c.tally.LeftOutTotal}, nil
}

// copying is the caller's side of one Copy. It passes bytes on, and leaves reading them to workers.
type copying struct {
	from Source
	to   Destination
	CopyOptions
	store store.Store
	// name is the source's in a destination that is a folder.
	name  string
	tally transfer.Tally
}

const (
	// partPrefix starts the name of what is not whole yet, on either side.
	partPrefix = ".box-cp-"
	// mostPartBytes bounds a box's list of them.
	mostPartBytes = 64 << 20
)

// resolve returns a host path as a folder with no links in it, and one name.
func resolve(name string, follow bool) (folder, base string, err error) {
	if !filepath.IsAbs(name) {
		here, err := os.Getwd()
		if name = here + "/" + name; err != nil {
			return "", "", err
		}
	}
	if follow {
		if name, err = filepath.EvalSymlinks(name); err != nil {
			return "", "", err
		}
	}
	if info, err := os.Lstat(name); err == nil && info.IsDir() {
		folder, base = name, "."
	} else {
		folder, base = path.Split(strings.TrimRight(name, "/"))
	}
	folder, err = filepath.EvalSymlinks(folder)
	return folder, base, err
}

func (c *copying) fromHost(ctx context.Context) (err error) {
	step := transfer.Step{Kind: transfer.Send}
	if _, err = os.Lstat(c.from.Path); err == nil {
		step.Folder, step.Name, err = resolve(c.from.Path, c.FollowLink)
	}
	if err != nil {
		return err
	}
	cache, _ := store.Locate("XDG_CACHE_HOME", ".cache") // without a home, there is none
	for _, own := range []string{c.store.Dir, cache} {
		own, _ = filepath.EvalSymlinks(own)
		if at, _ := filepath.Rel(step.Folder, own); filepath.IsLocal(at) && at != "." {
			step.Private = append(step.Private, at)
		}
	}
	c.tally, err = c.send(ctx, step)
	return err
}

func (c *copying) toHost(ctx context.Context) error {
	target := c.to.Path
	if info, err := os.Lstat(target); err == nil && info.IsDir() {
		target += "/" + c.name
	} else if err == nil && info.Mode().Type() == fs.ModeSymlink { // guard: a copy follows no link at its destination
		return fmt.Errorf("%s is a link, which an earlier copy may have brought; name where it leads, or add a slash for a folder", target)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	folder, name, err := resolve(target, false)
	if err != nil {
		return err
	}
	stage := path.Join(folder, partPrefix+store.NewID())
	if err := os.Mkdir(stage, 0o700); err != nil {
		return fmt.Errorf("write in %s: %w", folder, errors.Unwrap(err))
	}
	if err = c.receive(ctx, stage); err == nil && strings.HasSuffix(target, "/") && !isFolder(path.Join(stage, transfer.Staged)) {
		err = fmt.Errorf("there is no folder %s", target)
	} else if err == nil {
		step := transfer.Step{Kind: transfer.Place, Folder: folder, Name: name, Stage: path.Base(stage)}
		// Unless the worker says that all is in its place, the staging folder may have files that were replaced.
		_, err = perform(context.WithoutCancel(ctx), worker.Task{Op: worker.Transfer, Step: step}, nil, nil)
		if errors.Is(err, errNoResult) {
			return fmt.Errorf("%w; any file that it had replaced is in %s", err, stage)
		} else if err != nil && strings.Contains(err.Error(), transfer.ErrNotRestored.Error()) {
			return err
		}
	}
	removeStage(ctx, stage)
	return err
}

func isFolder(name string) bool {
	info, err := os.Lstat(name)
	return err == nil && info.IsDir()
}

func removeStage(ctx context.Context, stage string) {
	if os.Remove(stage) != nil {
		_, _ = perform(context.WithoutCancel(ctx), worker.Task{Op: worker.Transfer, Step: transfer.Step{Kind: transfer.Clear, Folder: stage}}, nil, nil)
		_ = os.Remove(stage)
	}
}

// relay stages the source in the state folder, so that what is passed on is a true tree.
func (c *copying) relay(ctx context.Context) error {
	active, err := c.store.Begin(store.NewID())
	if err != nil {
		return err
	}
	defer active.Remove() //nolint:errcheck // a sweep tries again
	stage := active.Dir + "/stage"
	if err := os.Mkdir(stage, 0o700); err != nil {
		return err
	}
	defer removeStage(ctx, stage)
	if err = c.receive(ctx, stage); err == nil {
		_, err = c.send(ctx, transfer.Step{Kind: transfer.Send, Folder: stage, Name: transfer.Staged})
	}
	return err
}

// receive has a worker unpack the source in a staging folder.
func (c *copying) receive(ctx context.Context, stage string) (err error) {
	step := transfer.Step{Kind: transfer.Receive, Folder: stage, Tar: c.from.Box == nil, Most: c.MaxBytes}
	c.tally, err = withWorker(ctx, step, func(stream *os.File) error {
		if step.Tar {
			return feed(ctx, stream, c.from.Tar)
		}
		name, more := cmp.Or(c.from.Path, "."), []string{}
		if strings.HasSuffix(name, "/") {
			name += "."
		}
		if c.FollowLink {
			more = append(more, "follow")
		}
		return c.from.Box.copyCall(ctx, nil, stream, "get", name, more...)
	})
	return err
}

// feed returns when ctx ends, even if the reader is blocked.
func feed(ctx context.Context, to io.Writer, from io.Reader) error {
	fed := make(chan error, 1)
	go func() {
		_, err := io.Copy(to, from)
		fed <- err
	}()
	select {
	case err := <-fed:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// send has a worker read a tree of the host's, for the destination.
func (c *copying) send(ctx context.Context, step transfer.Step) (transfer.Tally, error) {
	box, name := c.to.Box, cmp.Or(c.to.Path, ".")
	if box == nil {
		step.Tar, step.TarName = true, c.name
		return withWorker(ctx, step, func(stream *os.File) error { return feed(ctx, c.to.Tar, stream) })
	}
	if !path.IsAbs(name) {
		name = "./" + name
	}
	// A slash at the end asks for a folder, which only a folder may make.
	if isFolder(path.Join(step.Folder, step.Name)) {
		name = cmp.Or(strings.TrimRight(name, "/"), "/")
	}
	prefix, parts := partPrefix+store.NewID(), &boundedBuffer{most: mostPartBytes}
	tally, err := withWorker(ctx, step, func(stream *os.File) error {
		return box.copyCall(ctx, stream, parts, "put", name, prefix, c.name, box.otherUser())
	})
	if err == nil && len(parts.kept) == parts.most {
		err = errors.New("it has too many entries for folders that are there already; copy it under a new name")
	}
	// The parts are kept by a call of their own, since only the receipt of the first says that it hit no limit.
	finish := func(call string) error {
		return box.copyCall(context.WithoutCancel(ctx), bytes.NewReader(append(parts.kept, 0)), nil, call, name, prefix)
	}
	if err == nil { // guard: a failed copy leaves the box's files
		err = finish("keep")
	}
	if err != nil && len(parts.kept) > 0 { // guard: a failed copy leaves no part
		_ = finish("drop") // the first error is the one to tell
	}
	return tally, err
}

// withWorker has a worker do a step, while carry works on the other end of its stream. When one of
// them fails, so does the other, for want of a stream. The error is that of the first.
func withWorker(ctx context.Context, step transfer.Step, carry func(stream *os.File) error) (transfer.Tally, error) {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return transfer.Tally{}, err
	}
	if step.Reads() {
		theirs, ours = ours, theirs
	}
	carried := make(chan error, 1)
	result, err := delegate(ctx, worker.Task{Op: worker.Transfer, Step: step}, []*os.File{theirs}, nil, func() error {
		carried <- carry(ours)
		return ours.Close()
	})
	isCutOff := err != nil && (strings.HasSuffix(err.Error(), io.ErrUnexpectedEOF.Error()) || strings.HasSuffix(err.Error(), syscall.EPIPE.Error()))
	if other := <-carried; other != nil && (err == nil || isCutOff) {
		err = other
	}
	return result.Tally, err
}

// otherUser returns the ids of the box's user, if its image has a root beside that, and else "".
func (b *Box) otherUser() string {
	if image := b.stored.Image; image != nil && image.Owners.Many() && image.User.UID != 0 {
		return fmt.Sprintf("%d:%d", image.User.UID, image.User.GID)
	}
	return ""
}

// copyCall does the box's side of a copy. In a multi-user image it is root, so that it reaches all of the image.
func (b *Box) copyCall(ctx context.Context, in io.Reader, out io.Writer, call, name string, more ...string) error {
	p := b.Policy()
	if b.otherUser() != "" {
		p.User = "0:0"
	}
	err := b.onFileWith(ctx, p, in, out, call, name, more...)
	failed, ok := errors.AsType[*fs.PathError](err)
	switch {
	case !ok:
		return err
	case errors.Is(err, syscall.ENOSYS):
		return fmt.Errorf("an earlier release of box is still running box %s, and cannot copy; `box snapshot` stops a box that has no processes", b.Name())
	case errors.Is(err, syscall.ENODATA):
		return fmt.Errorf("%s:%s got shorter while it was read", b.Name(), failed.Path)
	}
	return fmt.Errorf("%s:%s: %w", b.Name(), path.Clean(failed.Path), failed.Err)
}
