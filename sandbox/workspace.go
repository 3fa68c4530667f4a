package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"box/policy"
	"box/receipt"
	"box/sandbox/internal/image/cache"
	"box/sandbox/internal/plan"
)

// An empty workspace is at the first, unless an image has something there.
const emptyWorkspace, otherEmptyWorkspace = "/workspace", "/box-workspace"

// ownWorkspace says where a jail has a workspace that is not the host's, and where its command starts. It is nil for the host's.
func ownWorkspace(p *policy.Policy, image *cache.Image, account string) *plan.OwnWorkspace {
	if p.Filesystem.OnHost() {
		return nil
	}
	if account != "" {
		return &plan.OwnWorkspace{Inside: "/home/" + account, Dir: "/home/" + account, Account: account}
	}
	image = cmp.Or(image, &cache.Image{})
	own := &plan.OwnWorkspace{Inside: cmp.Or(p.Filesystem.ImageWorkspace, image.EmptyAt, emptyWorkspace)}
	if own.Dir = own.Inside; image.Start != nil && image.Start.WorkDir != "" {
		own.Dir = filepath.Join("/", image.Start.WorkDir)
	}
	return own
}

// describeWorkspace is ownWorkspace with the folder that has its files.
func (r *run) describeWorkspace() (*plan.OwnWorkspace, error) {
	own := ownWorkspace(r.policy, r.image, r.account)
	switch {
	case own == nil:
		return nil, nil
	case r.policy.Filesystem.NoWorkspace:
		own.Folder, own.Unmounted = filepath.Join(r.store.Dir, "empty"), r.unmounted
		return own, os.MkdirAll(own.Folder, 0o755)
	}
	own.Folder = r.cache.Folders([]string{r.image.CopyName()})[0]
	return own, nil
}

// sourceOf is for the receipt.
func sourceOf(p *policy.Policy) string {
	switch {
	case p.Filesystem.NoWorkspace:
		return receipt.EmptyWorkspace
	case p.Filesystem.ImageWorkspace != "":
		return receipt.ImageWorkspace
	}
	return ""
}

// startIn sets where the command starts, given where it would without a Cwd.
func (r *run) startIn(dir string) {
	if cwd := r.command.Cwd; filepath.IsAbs(cwd) {
		dir = filepath.Clean(cwd)
	} else if cwd != "" {
		dir = filepath.Join(dir, cwd)
	}
	r.workdir, r.receipt.Workdir = dir, dir
}

// takeImagesCommand is for a run that was given none.
func (r *run) takeImagesCommand() error {
	if len(r.command.Args) > 0 {
		return nil
	}
	if r.image != nil && r.image.Start != nil {
		r.command.Args = slices.Concat(r.image.Start.Entrypoint, r.image.Start.Cmd)
	}
	if r.receipt.Command = append([]string{}, r.command.Args...); len(r.command.Args) == 0 {
		return errors.New("there is no command to run, and the image has no ENTRYPOINT or CMD")
	}
	if strings.ContainsRune(strings.Join(r.command.Args, ""), 0) {
		return errors.New("the image's command holds a NUL character")
	}
	return nil
}

func errNoHost(id string) error {
	return fmt.Errorf("the workspace of %s is no folder of the host's, so there is nothing to apply it to; `box diff %[1]s` gives a patch, and `box export %[1]s DIR` the files", id)
}
