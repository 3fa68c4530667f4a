package vm

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"box/sandbox/internal/jail/pid1"
)

const largestModule = 64 << 20

// moduleSets lists what the guest loads for each need. A kernel may lack those of an optional set.
var moduleSets = []struct {
	folder, names string
	optional      bool
}{
	{pid1.BaseModules, "virtio_mmio virtio_console virtiofs", false},
	{pid1.NetworkModules, "virtio_net", false},
	{pid1.WholeModules, "overlay loop tun veth bridge", true},
}

// modules finds a kernel's modules by name. An unpacked package has no modules.dep, so each is asked what it needs.
type modules struct {
	kernel
	paths map[string]string
	// present has those that are built in, or in a set so far.
	present map[string]bool
}

func moduleName(path string) string {
	name, _, _ := strings.Cut(filepath.Base(path), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

func (k kernel) listModules() *modules {
	m := &modules{kernel: k, paths: map[string]string{}, present: map[string]bool{}}
	// What cannot be read is reported as missing, if it is needed.
	_ = filepath.WalkDir(k.modules+"/", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.Contains(entry.Name(), ".ko") {
			m.paths[moduleName(path)] = path
		}
		return nil
	})
	builtIn, _ := os.ReadFile(k.modules + "/modules.builtin")
	for path := range strings.FieldsSeq(string(builtIn)) {
		m.present[moduleName(path)] = true
	}
	return m
}

// collect calls add for a module, after all that it depends on.
func (m *modules) collect(name string, add func(name string, content []byte)) error {
	if m.present[name] {
		return nil
	}
	if m.paths[name] == "" {
		return fmt.Errorf("the kernel %s lacks the module %s; name another with --vm-kernel", m.image, name)
	}
	m.present[name] = true
	content, err := readModule(m.paths[name])
	if err != nil {
		return fmt.Errorf("read %s: %w", m.paths[name], err)
	}
	for _, needed := range dependencies(content) {
		if err := m.collect(moduleName(needed), add); err != nil {
			return err
		}
	}
	add(name, content)
	return nil
}

// dependencies reads the entry in a module's .modinfo section, which is a list of strings.
func dependencies(module []byte) []string {
	_, rest, _ := bytes.Cut(module, []byte("\x00depends="))
	list, _, _ := bytes.Cut(rest, []byte{0})
	return strings.FieldsFunc(string(list), func(r rune) bool { return r == ',' })
}

func readModule(path string) ([]byte, error) {
	stored, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var plain io.Reader = bytes.NewReader(stored)
	switch filepath.Ext(path) {
	case ".gz":
		plain, err = gzip.NewReader(plain)
	case ".xz":
		plain, err = xz.NewReader(plain)
	case ".zst":
		plain, err = zstd.NewReader(plain, zstd.WithDecoderConcurrency(1))
	}
	if err != nil {
		return nil, err
	}
	content, err := io.ReadAll(io.LimitReader(plain, largestModule+1))
	if len(content) > largestModule {
		return nil, fmt.Errorf("it is larger than %d MB", largestModule>>20)
	}
	return content, err
}
