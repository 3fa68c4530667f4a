package vm

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"box/policy"
	"box/sandbox/internal/backend"
	"box/sandbox/internal/jail/pid1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string) {
	var stored bytes.Buffer
	var packer io.WriteCloser
	switch filepath.Ext(path) {
	case ".gz":
		packer = gzip.NewWriter(&stored)
	case ".xz":
		packer, _ = xz.NewWriter(&stored)
	case ".zst":
		packer, _ = zstd.NewWriter(&stored)
	}
	if packer == nil {
		stored.WriteString(text)
	} else {
		_, _ = io.WriteString(packer, text)
		must(t, packer.Close())
	}
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, stored.Bytes(), 0o644))
}

// packaged returns a kernel laid out as Arch and Fedora have theirs, with a module in each compression.
func packaged(t *testing.T) kernel {
	root := t.TempDir()
	for name, text := range map[string]string{
		"vmlinuz":                     strings.Repeat("\x00", 0x202) + "HdrS",
		"modules.builtin":             "kernel/drivers/virtio/virtio-mmio.ko\r\nkernel/virtio.ko",
		"kernel/virtio_console.ko.gz": "\x00depends=virtio\x00",
		"kernel/fs/virtiofs.ko.xz":    "\x00depends=virtio,fuse\x00",
		"kernel/fs/fuse.ko.zst":       "\x00depends=virtiofs\x00 unpacked fuse",
		"kernel/virtio_net.ko":        "\x00depends=\x00",
		"kernel/veth.ko":              "",
	} {
		write(t, root+"/usr/lib/modules/7.0/"+name, text)
	}
	k, missing := findKernel(root)
	if missing != nil {
		t.Fatal(missing)
	}
	return k
}

func TestModulesLoadAfterWhatTheyNeed(t *testing.T) {
	archive, err := packaged(t).makeInitramfs()
	must(t, err)
	modules, _, _ := bytes.Cut(archive, []byte("\x7fELF"))
	var names []string
	for _, found := range regexp.MustCompile(`(base|network|whole)/\d{3}-(\w+)`).FindAllSubmatch(modules, -1) {
		names = append(names, string(found[1])+"/"+string(found[2]))
	}
	if want := strings.Fields("base/virtio_console base/fuse base/virtiofs network/virtio_net whole/veth"); !slices.Equal(names, want) {
		t.Errorf("the modules are %q, want %q", names, want)
	}
	if !bytes.Contains(modules, []byte("unpacked fuse")) {
		t.Error("a module is still compressed")
	}
}

func TestBootFilesAreKeptUntilTheKernelChanges(t *testing.T) {
	k, cache := packaged(t), t.TempDir()
	_, first, err := k.bootFiles(cache)
	must(t, err)
	must(t, os.WriteFile(first, []byte("kept"), 0o644))
	_, again, err := k.bootFiles(cache)
	if text, _ := os.ReadFile(again); err != nil || string(text) != "kept" {
		t.Errorf("the initramfs was made again: %v", err)
	}
	must(t, os.Chtimes(filepath.Dir(first), time.Time{}, time.Now().Add(-2*unusedFor)))
	write(t, k.image, "another kernel")
	_, next, err := k.bootFiles(cache)
	if _, gone := os.Stat(first); err != nil || next == first || gone == nil {
		t.Errorf("%s is still there, beside %s: %v", first, next, err)
	}
}

func TestOnlyEmulateGivesAnEmulator(t *testing.T) {
	j := backend.Jail{Programs: make([]string, initramfsAt+1), Limits: policy.Default().Limits}
	for emulate, want := range map[bool]string{false: "kvm", true: "tcg"} {
		line := strings.Join(monitorArgs(j, pid1.Machine{}, emulate), " ")
		if got := regexp.MustCompile(`accel[ =](\w+)`).FindAllStringSubmatch(line, -1); len(got) != 1 || got[0][1] != want {
			t.Errorf("the accelerators are %q, want only %s", got, want)
		}
	}
}

func TestHostPorts(t *testing.T) {
	got := HostPorts(policy.Network{Allow: []string{"localhost:7000", "example.com:22", "127.0.0.1:81", "[::1]:7000", "@pypi"}})
	if want := []uint16{81, 7000}; !slices.Equal(got, want) {
		t.Errorf("the ports are %v, want %v", got, want)
	}
}

func FuzzDependencies(f *testing.F) {
	f.Add([]byte("license=GPL\x00depends=virtio,fuse\x00name=virtiofs"))
	f.Fuzz(func(t *testing.T, module []byte) {
		for _, name := range dependencies(module) {
			if name == "" || strings.ContainsAny(name, ",\x00") {
				t.Errorf("a module needs %q", name)
			}
		}
	})
}
