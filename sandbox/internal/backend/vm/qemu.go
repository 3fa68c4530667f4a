package vm

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/backend"
	"box/sandbox/internal/jail/pid1"
)

// mostCPUs bounds the processors, since each one makes the boot longer.
const mostCPUs = 16

// kernelLine has the kernel print only a panic, and reboot at once after one. The rest saves time at boot.
const kernelLine = "console=ttyS0 loglevel=1 panic=-1 oops=panic reboot=t edd=off pci=off swiotlb=noforce cryptomgr.notests rcupdate.rcu_expedited=1 no_timer_check " +
	"LD_LIBRARY_PATH=" + libraryFolder + " " + pid1.MachineEnv

func monitorArgs(j backend.Jail, machine pid1.Machine, emulate bool) []string {
	line, cpus := kernelLine, min(runtime.NumCPU(), mostCPUs)
	if j.Limits.CPUs != policy.None {
		cpus = int(min(float64(cpus), math.Ceil(j.Limits.CPUs)))
	}
	processor := "-accel kvm -cpu host" // guard: no emulator unless asked
	if emulate {
		// An emulated guest cannot time its own counter, and hangs if it tries.
		line += fmt.Sprintf(" tsc_early_khz=%d tsc=reliable mitigations=off", counterKHz())
		processor, cpus = "-accel tcg,tb-size=128 -cpu max,la57=off", 1
	}
	// The file server maps the guest's memory, so that must be shared. With KVM there is
	// no clock chip unless asked, and the kernel's driver polls for one for over a second.
	options := fmt.Sprintf(`%s -smp %d -machine microvm,rtc=on,memory-backend=ram -m %dM -object memory-backend-memfd,id=ram,size=%[3]dM,share=on
		-nodefaults -no-user-config -display none -no-reboot -serial stdio
		-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny -global virtio-mmio.force-legacy=false
		-chardev socket,id=files,fd=%d -device vhost-user-fs-device,chardev=files,tag=%s
		-chardev socket,id=stream,fd=%d -device virtio-serial-device,max_ports=2 -device virtserialport,chardev=stream,nr=1`,
		processor, cpus, guestMemory(j.Limits.Memory)>>20, pid1.FileClientFD, pid1.FilesTag, pid1.StreamFD)
	if machine.HasNetwork {
		// QEMU makes each of the guest's connections anew in the jail's network namespace, where only the gateway answers.
		options += fmt.Sprintf(" -netdev user,id=net,ipv6=off,net=%s,host=%s,hostfwd=tcp:127.0.0.1:%d-%s:%d -device virtio-net-device,netdev=net",
			pid1.GuestNetwork, pid1.HostAddress, InboundPort, pid1.GuestAddress, pid1.InboundPort)
	}
	return slices.Concat([]string{j.Programs[monitorAt]}, strings.Fields(options),
		[]string{"-kernel", j.Programs[kernelAt], "-initrd", j.Programs[initramfsAt], "-append", line})
}

// guestMemory is at most the host's own, since the kernel spends time and memory on each page that it might use.
func guestMemory(limit int64) int64 {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // it fails only on a bad pointer
	all := int64(host.Totalram) * int64(host.Unit)
	if limit == policy.None || limit > all {
		return all
	}
	return backend.MachineMemory(limit)
}

// QEMU's own virtiofsd and the later one in Rust share no option for being quiet. The later one
// heeds this variable, and the other's lines about its progress begin with these words.
const fileServerEnv, fileServerNoise = "RUST_LOG=error", "virtio_session_mount: virtio_loop: fv_queue_set_started: fv_queue_thread: fv_remove_watch:"

func fileServerArgs(j backend.Jail) []string {
	// It has a descriptor for each file that the guest remembers, and would fail to raise the hard limit.
	var files unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // it fails only on a bad pointer
	dropped := "-mknod"
	if j.User == nil || !slices.Contains(j.User.Capabilities, unix.CAP_SETFCAP) {
		dropped += ":-setfcap"
	}
	return []string{
		j.Programs[fileServerAt], fmt.Sprint("--fd=", pid1.FileServerFD), fmt.Sprint("--rlimit-nofile=", files.Max),
		// Without submounts, files from two of the host's filesystems could have the same device and inode.
		"-o", "source=" + pid1.InnerRoot + ",sandbox=chroot,cache=auto,xattr,announce_submounts,modcaps=" + dropped,
	}
}
