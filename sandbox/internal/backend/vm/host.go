package vm

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/plan"
)

// fileServers lists the places of virtiofsd, which is seldom on PATH.
var fileServers = []string{"virtiofsd", "/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd", "/usr/lib/virtiofsd"}

// parts are what a virtual machine needs of the host.
type parts struct {
	monitor, fileServer string
	kernel              kernel
}

// A lack is something that the host does not have, and how to get it.
type lack struct{ what, fix string }

// findParts names all that is missing in one error, with the fixes after a semicolon.
func findParts(asked policy.Machine) (found parts, err error) {
	if runtime.GOARCH != "amd64" {
		return found, errors.New("isolation vm needs an x86-64 host, since QEMU has no other microvm; use --isolation gvisor")
	}
	var lacks []*lack
	if found.monitor = findProgram("qemu-system-x86_64"); found.monitor == "" { // guard: a missing QEMU is refused
		lacks = append(lacks, &lack{"qemu-system-x86_64 (not on PATH)", "`sudo apt install qemu-system-x86`"})
	}
	if found.fileServer = findProgram(fileServers...); found.fileServer == "" {
		lacks = append(lacks, &lack{"virtiofsd (not found)", "`sudo apt install virtiofsd`, which Debian 12 has in qemu-system-common"})
	}
	var noKernel *lack
	found.kernel, noKernel = findKernel(asked.Kernel)
	if lacks = append(lacks, noKernel); !asked.Emulate { // guard: no KVM, no virtual machine
		lacks = append(lacks, checkKVM())
	}
	var missing, fixes []string
	for _, l := range slices.DeleteFunc(lacks, func(l *lack) bool { return l == nil }) {
		missing, fixes = append(missing, l.what), append(fixes, l.fix)
	}
	if len(missing) > 0 {
		err = fmt.Errorf("isolation vm needs %s; %s", strings.Join(missing, ", and "), strings.Join(fixes, "; "))
	}
	return found, err
}

func findProgram(names ...string) string {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return plan.Destination(path)
		}
	}
	return ""
}

// checkKVM does not open the device. On a virtual machine that has it without the processor's support, that can hang.
func checkKVM() *lack {
	const path, otherwise = "/dev/kvm", " (--vm-emulate goes without KVM, but is no security boundary)"
	info, err := os.Stat(path)
	switch {
	case err != nil || info.Mode()&os.ModeCharDevice == 0:
		return &lack{"KVM (there is no device " + path + ")", "turn on virtualization in the firmware, or nested virtualization for this machine" + otherwise}
	case !hasVirtualization():
		return &lack{"KVM (the processor has neither vmx nor svm)", "turn on nested virtualization for this machine" + otherwise}
	case unix.Access(path, unix.R_OK|unix.W_OK) != nil:
		return &lack{"access to " + path, "`sudo usermod -aG kvm $USER`, and log in again" + otherwise}
	}
	return nil
}

func hasVirtualization() bool {
	file, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return false
	}
	defer file.Close()
	// The first processor's entry is enough, and each further one takes time.
	text := make([]byte, 4096)
	length, _ := file.Read(text)
	words := strings.Fields(string(text[:length]))
	return slices.Contains(words, "vmx") || slices.Contains(words, "svm")
}
