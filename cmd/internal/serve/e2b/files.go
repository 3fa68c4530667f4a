package e2b

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
	"mime"
	"net/http"
	"path"
	"syscall"

	"box/cmd/internal/serve/web"
	"box/sandbox"
)

const (
	fileType, folderType, linkType = 1, 2, 3
	mostEntries                    = 100_000
)

func download(w http.ResponseWriter, r *http.Request) error {
	c := callOf(r.Context())
	name, hasBegun := c.resolve(r.URL.Query().Get("path")), false
	// A signed URL may be opened in a browser, where a page would have the server's own origin.
	w.Header().Set("Content-Type", "application/octet-stream") // guard: a file is never a page
	w.Header().Set("X-Content-Type-Options", "nosniff")
	from, to := io.Pipe()
	go func() { _ = to.CloseWithError(c.box.ReadFile(r.Context(), name, 0, -1, to)) }()
	defer from.Close() //nolint:errcheck // it only ends the read
	_, err := io.Copy(io.MultiWriter(writerFunc(func([]byte) { hasBegun = true }), w), from)
	switch {
	case err != nil && hasBegun:
		panic(http.ErrAbortHandler) // so that no client takes a part for the whole
	case err != nil:
		return c.httpError(err)
	case !hasBegun:
		w.Header().Set("Content-Length", "0")
	}
	return nil
}

func upload(w http.ResponseWriter, r *http.Request) error {
	c, given := callOf(r.Context()), r.URL.Query().Get("path")
	written := []map[string]string{}
	write := func(spelled string, content io.Reader) error {
		if spelled == "" {
			return web.Errorf(http.StatusBadRequest, "the upload names no path")
		}
		name := c.resolve(spelled)
		if err := c.box.WriteFile(r.Context(), name, content); err != nil {
			return c.httpError(err)
		}
		written = append(written, map[string]string{"name": path.Base(name), "path": name, "type": "file"})
		return nil
	}
	if r.Header.Get("Content-Encoding") == "gzip" {
		plain, err := gzip.NewReader(r.Body)
		if err != nil {
			return web.Errorf(http.StatusBadRequest, "the body is not gzip: %v", err)
		}
		r.Body = plain
	}
	parts, err := r.MultipartReader()
	if errors.Is(err, http.ErrNotMultipart) {
		err = write(given, r.Body)
	}
	for parts != nil && err == nil {
		part, end := parts.NextPart()
		if errors.Is(end, io.EOF) {
			break
		} else if end != nil || len(written) == mostEntries {
			return web.Errorf(http.StatusBadRequest, "the form is cut off, or has more than %d files", mostEntries)
		}
		// FileName would drop the folders.
		if _, fields, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")); fields["name"] == "file" {
			err = write(cmp.Or(given, fields["filename"]), part)
		}
	}
	if err != nil {
		return err
	}
	return web.Reply(w, http.StatusOK, written)
}

func (c *call) describeFile(ctx context.Context, name string, info sandbox.FileInfo) *entryInfo {
	permissions := fs.FileMode(info.Mode).Perm()
	entry := &entryInfo{Name: path.Base(name), Type: fileType, Path: name, Size: info.Size, Mode: uint32(permissions), ModifiedTime: timestampOf(info.Modified)}
	switch info.Mode & syscall.S_IFMT {
	case syscall.S_IFDIR:
		entry.Type, permissions = folderType, permissions|fs.ModeDir
	case syscall.S_IFLNK:
		entry.Type, entry.SymlinkTarget, permissions = linkType, info.Target, permissions|fs.ModeSymlink
		// As in E2B, a link has the type of what it leads to.
		if info.TargetMode&syscall.S_IFMT == syscall.S_IFDIR {
			entry.Type = folderType
		} else if info.TargetMode != 0 {
			entry.Type = fileType
		}
		if !path.IsAbs(info.Target) {
			entry.SymlinkTarget = path.Join(path.Dir(name), info.Target)
		}
	}
	entry.Permissions = permissions.String()
	entry.Owner, entry.Group = c.ownerNames(ctx, info.UID, info.GID)
	return entry
}

func (c *call) stat(ctx context.Context, q *pathRequest) (*entryResponse, error) {
	info, err := c.box.Stat(ctx, c.resolve(q.Path))
	if err != nil {
		return nil, err
	}
	return &entryResponse{Entry: c.describeFile(ctx, c.resolve(q.Path), info)}, nil
}

func (c *call) makeDir(ctx context.Context, q *pathRequest) (*entryResponse, error) {
	if err := c.box.MakeDir(ctx, c.resolve(q.Path)); err != nil {
		return nil, err
	}
	return c.stat(ctx, q)
}

func (c *call) move(ctx context.Context, q *moveRequest) (*entryResponse, error) {
	if err := c.box.Move(ctx, c.resolve(q.Source), c.resolve(q.Destination)); err != nil {
		return nil, err
	}
	return c.stat(ctx, &pathRequest{Path: q.Destination})
}

func (c *call) remove(ctx context.Context, q *pathRequest) (*empty, error) {
	if q.Path == "" {
		return nil, web.Errorf(http.StatusBadRequest, "the request names no path")
	}
	if err := c.box.Remove(ctx, c.resolve(q.Path)); !errors.Is(err, fs.ErrNotExist) {
		return &empty{}, err
	}
	return &empty{}, nil
}

func (c *call) listDir(ctx context.Context, q *listRequest) (*entryList, error) {
	list := &entryList{}
	return list, c.addEntries(ctx, list, c.resolve(q.Path), max(q.Depth, 1))
}

func (c *call) addEntries(ctx context.Context, list *entryList, folder string, depth uint32) error {
	all, err := c.box.List(ctx, folder)
	for _, info := range all {
		if len(list.Entries) == mostEntries {
			return web.Errorf(http.StatusBadRequest, "the folder has more than %d entries to that depth", mostEntries)
		}
		entry := c.describeFile(ctx, path.Join(folder, info.Name), info)
		if list.Entries = append(list.Entries, entry); info.Mode&syscall.S_IFMT != syscall.S_IFDIR || depth == 1 {
			continue
		}
		// A folder that is closed, or gone by now, is listed as empty.
		if err := c.addEntries(ctx, list, entry.Path, depth-1); err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return err
}
