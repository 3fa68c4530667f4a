package vm

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"box/sandbox/internal/jail/host"
)

const imagePrefix = "vmlinuz-"

// kernel is an installed or unpacked kernel package.
type kernel struct {
	release, image, modules string
	written                 time.Time
}

// findKernel prefers the release that the host runs, and then the newest file. A folder of "" is the host's root.
func findKernel(folder string) (kernel, *lack) {
	const fix = "unpack a kernel package with `dpkg -x`, and name that folder with --vm-kernel"
	root, running := cmp.Or(folder, "/"), host.Kernel()
	var usable []kernel
	missing := &lack{"a kernel (" + root + " has no boot/vmlinuz-RELEASE with its lib/modules/RELEASE)", fix}
	for _, k := range listKernels(root) {
		if err := checkImage(k.image); err != nil {
			missing = &lack{"a readable kernel (" + k.image + ": " + err.Error() + ")", fix}
		} else if k.release == running {
			return k, nil
		} else {
			usable = append(usable, k)
		}
	}
	if len(usable) == 0 {
		return kernel{}, missing
	}
	return slices.MaxFunc(usable, func(a, b kernel) int { return a.written.Compare(b.written) }), nil
}

func listKernels(root string) (all []kernel) {
	for _, parent := range []string{"lib/modules", "usr/lib/modules"} {
		releases, _ := os.ReadDir(filepath.Join(root, parent)) // most folders have only one of the two
		for _, release := range releases {
			modules := filepath.Join(root, parent, release.Name())
			for _, image := range []string{filepath.Join(root, "boot", imagePrefix+release.Name()), modules + "/vmlinuz"} {
				if info, err := os.Stat(image); err == nil && info.Mode().IsRegular() {
					all = append(all, kernel{release.Name(), image, modules, info.ModTime()})
				}
			}
		}
	}
	return all
}

func checkImage(path string) error {
	file, err := os.Open(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Err
	}
	defer file.Close()
	const magic, magicAt = "HdrS", 0x202 // of the x86 boot protocol
	found := make([]byte, len(magic))
	if _, err := file.ReadAt(found, magicAt); err != nil || string(found) != magic {
		return errors.New("not an x86 Linux kernel")
	}
	return nil
}
