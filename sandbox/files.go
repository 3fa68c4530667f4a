package sandbox

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/receipt"
)

// FileInfo describes a file in a box. A link is not followed.
type FileInfo struct {
	Name string
	// Mode is as in stat(2), with the type.
	Mode     uint32
	Size     int64
	UID, GID int
	Modified time.Time
	// Target is where a link leads. TargetMode is the Mode of what is at the end, or zero if nothing is.
	Target     string
	TargetMode uint32
}

// FileEvent is a change to an entry of a watched folder.
type FileEvent struct {
	Name string
	// Mask is as in inotify(7).
	Mask uint32
}

// onFile runs one of PID 1's file calls as a command of the box. So every wall holds whatever the path,
// an image needs no tools, and a write has its receipt. A relative path starts at the workspace.
func (b *Box) onFile(ctx context.Context, in io.Reader, out io.Writer, call, name string, more ...string) error {
	return b.onFileWith(ctx, b.Policy(), in, out, call, name, more...)
}

func (b *Box) onFileWith(ctx context.Context, p *policy.Policy, in io.Reader, out io.Writer, call, name string, more ...string) error {
	switch call {
	case "watch":
		p.Limits.Timeout = p.Limits.Lifted().Timeout
	case "read", "get":
		p.Limits.Output = p.Limits.Lifted().Output
	}
	p.Sign = "" // the caller gets no receipt, and the box still hides its key
	subject := &boundedBuffer{most: unix.PathMax}
	run := b.newRun(p, Command{Args: append([]string{"box:" + call, name}, more...), Dir: b.stored.Workspace, Cwd: b.stored.Workspace, Stdin: in, Stdout: out, Stderr: subject})
	run.started = make(chan int, 1)
	r, err := run.receipt, run.execute(ctx)
	switch {
	case err == nil && r.Status != receipt.Exited:
		err = cmp.Or(ctx.Err(), errors.New(r.Message))
	case err == nil && r.ExitCode != 0:
		name, err = cmp.Or(string(subject.kept), name), syscall.Errno(r.ExitCode)
	case err == nil && r.Output.Stdout.Truncated:
		err = io.ErrShortWrite
	case err == nil:
		return nil
	}
	return &fs.PathError{Op: call, Path: name, Err: err}
}

// boundedBuffer keeps the first bytes that it is given, and drops the rest.
type boundedBuffer struct {
	most int
	kept []byte
}

func (b *boundedBuffer) Write(data []byte) (int, error) {
	b.kept = append(b.kept, data[:min(len(data), b.most-len(b.kept))]...)
	return len(data), nil
}

// ReadFile copies a regular file of the box from an offset: length bytes at most, or with a negative length all.
func (b *Box) ReadFile(ctx context.Context, name string, offset, length int64, to io.Writer) error {
	return b.onFile(ctx, nil, to, "read", name, fmt.Sprint(offset), fmt.Sprint(length))
}

// WriteFile replaces the content of a file in the box, and makes it and its folders if need be.
func (b *Box) WriteFile(ctx context.Context, name string, from io.Reader) error {
	// The command sees a reader that fails as one that has ended.
	content, copied := io.Pipe()
	failed := make(chan error, 1)
	go func() {
		_, err := io.Copy(copied, from)
		failed <- err
		_ = copied.Close()
	}()
	defer content.Close() //nolint:errcheck // it only ends the copy
	if err := b.onFile(ctx, content, nil, "write", name); err != nil {
		return err
	}
	return <-failed
}

// MakeDir makes a folder in the box, and those above it. One that is there already is an error.
func (b *Box) MakeDir(ctx context.Context, name string) error {
	return b.onFile(ctx, nil, nil, "mkdir", name)
}

// Move renames a file or a folder within one of the box's filesystems, and makes the folders above its new name.
func (b *Box) Move(ctx context.Context, name, to string) error {
	return b.onFile(ctx, nil, nil, "move", name, to)
}

// Remove deletes a file in the box, or a folder with all that is in it.
func (b *Box) Remove(ctx context.Context, name string) error {
	return b.onFile(ctx, nil, nil, "remove", name)
}

// Stat describes a file in the box.
func (b *Box) Stat(ctx context.Context, name string) (FileInfo, error) {
	all, err := b.describe(ctx, "stat", name)
	if len(all) != 1 {
		return FileInfo{}, cmp.Or(err, io.ErrUnexpectedEOF)
	}
	all[0].Name = path.Base(name)
	return all[0], err
}

// List describes the entries of a folder in the box, by name.
func (b *Box) List(ctx context.Context, name string) ([]FileInfo, error) {
	all, err := b.describe(ctx, "list", name)
	slices.SortFunc(all, func(a, b FileInfo) int { return strings.Compare(a.Name, b.Name) })
	return all, err
}

func (b *Box) describe(ctx context.Context, call, name string) (all []FileInfo, err error) {
	var out bytes.Buffer
	err = b.onFile(ctx, nil, &out, call, name)
	for fields := strings.Split(out.String(), "\x00"); len(fields) > 3 && err == nil; fields = fields[3:] {
		info, seconds, nanoseconds := FileInfo{Name: fields[1], Target: fields[2]}, int64(0), int64(0)
		// A box that an earlier release started sends no TargetMode.
		_, err = fmt.Sscan(fields[0]+" 0", &info.Mode, &info.Size, &info.UID, &info.GID, &seconds, &nanoseconds, &info.TargetMode)
		info.Modified = time.Unix(seconds, nanoseconds)
		all = append(all, info)
	}
	return all, err
}

// Watch tells of what the box's processes do to the entries of one folder. The first event has no
// Name or Mask, and says that the watch stands. It returns ctx's error, or nil once the folder is gone.
func (b *Box) Watch(ctx context.Context, name string, changed func(FileEvent)) error {
	return b.watch(ctx, name, changed)
}

// WatchTree is Watch for all the folders below one too. Each Name is then a path from that.
func (b *Box) WatchTree(ctx context.Context, name string, changed func(FileEvent)) error {
	return b.watch(ctx, name, changed, "below")
}

func (b *Box) watch(ctx context.Context, name string, changed func(FileEvent), more ...string) error {
	from, to := io.Pipe()
	go func() { _ = to.CloseWithError(b.onFile(ctx, nil, to, "watch", name, more...)) }()
	defer from.Close() //nolint:errcheck // it only ends the watch
	for records := bufio.NewReaderSize(from, 2*unix.PathMax); ; {
		record, err := records.ReadSlice(0)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var event FileEvent
		_, _ = fmt.Sscan(string(record), &event.Mask) // a name follows the first space
		_, event.Name, _ = strings.Cut(string(record[:len(record)-1]), " ")
		changed(event)
	}
}
