package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"box/sandbox/internal/plan"
	"box/sandbox/internal/verdict"
)

var errUnsigned = errors.New("sign (--sign) names a key, and this receipt would go unsigned; only `box run`, `shell`, `agent` and `batch` sign, so leave the key out")

// checkSigned refuses a run whose policy has a key that its caller would not use. Box's own runs only hide the key.
func (r *run) checkSigned() error {
	if r.policy.Sign != "" && !r.command.Signed && !r.unrecorded && !r.isOwn { // guard: a key is used or refused
		return verdict.Refuse(errUnsigned)
	}
	return nil
}

// signingFiles lists the host's files with which a command could sign as a key does. key may be "".
func signingFiles(key string) []string {
	if key == "" {
		return nil
	}
	files := []string{key}
	// By OpenSSH's names, the private half lies beside a public key or a certificate.
	for _, name := range []string{key, plan.Destination(key)} {
		files = append(files, strings.TrimSuffix(name, ".pub"), strings.TrimSuffix(name, "-cert.pub")) // guard: the private half of a public key
	}
	if socket := os.Getenv("SSH_AUTH_SOCK"); socket != "" { // guard: the agent's socket
		socket, _ = filepath.Abs(socket)
		files = append(files, socket)
	}
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(files))), isHarmless)
}

// isHarmless is true for what is absent, and for a public key, which a repository may well track.
func isHarmless(path string) bool {
	info, err := os.Stat(path)
	if err != nil || info.IsDir() {
		return true
	}
	if !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, 64<<10))
	return bytes.Contains(text, []byte(" AAAA")) && !bytes.Contains(text, []byte("PRIVATE KEY"))
}

// checkKeyHidden refuses to sign for a command that could sign too. A box's mounts are made as it starts, so a command cannot hide more.
func (b *Box) checkKeyHidden(ctx context.Context, key string) error {
	files := signingFiles(key)
	if len(files) == 0 {
		return nil
	}
	model := runFor(b.stored, &b.stored.Policy)
	_ = model.sealSecrets() // the plan needs only the paths of their files
	setup, err := model.rehearse(ctx)
	if err != nil {
		return err
	}
	pl := &setup.Plan
	shown, err := shownNames(pl, files)
	if err != nil {
		return err
	}
	shown = slices.DeleteFunc(shown, func(name string) bool {
		at, inWorkspace := strings.CutPrefix(name, pl.Workspace+"/")
		return inWorkspace && pl.Hides(at)
	})
	if len(shown) > 0 { // guard: a key that a box shows
		return verdict.Refuse(fmt.Errorf("sign (--sign): box %s shows %s, so its commands could sign; keep that elsewhere, or hide it with `box update %[1]s --sign KEY`", b.Name(), shown[0]))
	}
	// The running box may differ from that plan: it had another caller's agent, or the file was replaced, which ends a mount on it.
	for _, file := range files {
		host, err := os.Stat(file)
		if file = plan.Destination(file); err != nil || plan.IsKernelPath(file) {
			continue
		}
		seen, err := b.Stat(ctx, file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return fmt.Errorf("sign (--sign): cannot tell whether box %s shows the key: %w", b.Name(), err)
		}
		if err == nil && seen.Size == host.Size() && seen.Modified.Equal(host.ModTime()) { // guard: a key that came after the box started
			return verdict.Refuse(fmt.Errorf("sign (--sign): box %s shows %s, which it did not know of as it started; keep that outside the workspace and the grants", b.Name(), file))
		}
	}
	return nil
}
