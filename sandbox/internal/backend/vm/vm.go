// Package vm boots a virtual machine inside a jail, with box as its init. QEMU and its file server are
// that jail's only processes, so code that breaks out of the guest has gained only the jail.
package vm

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"box/policy"
	"box/sandbox/internal/backend"
	"box/sandbox/internal/backend/guest"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/jail/seccomp"
	"box/sandbox/internal/plan"
	"box/sandbox/internal/wire"
)

// InboundPort is on the jail's loopback, and leads to pid1.InboundPort. It is above the ports that the kernel hands out.
const InboundPort = 65535

// A boot gets as long as the command would, but enough for a short timeout to be of use.
const shortestBoot = 10 * time.Second

// The places in what Programs returns.
const (
	monitorAt = iota
	fileServerAt
	kernelAt
	initramfsAt
)

// Backend is the isolation "vm".
type Backend struct {
	Policy *policy.Policy
	// OpenCache returns box's cache folder.
	OpenCache func() (string, error)
}

// Traits lacks what needs a view of the command's system calls.
func (Backend) Traits() backend.Traits {
	const unseen = "box does not see the system calls in a virtual machine"
	return backend.Traits{
		Guest: true, Machine: true, Features: backend.OfLinux | backend.CPUsByPausing | backend.DirectChanges | backend.NamedBoxes | backend.MultiUser,
		Why: map[backend.Feature]string{
			backend.Audit: unseen, backend.CommandRules: unseen,
			backend.FilteredRoot: "the image's root is the guest's real root, which no filter holds",
			backend.PidsByCgroup: "no cgroup of the host's can count a guest's tasks, so limits.pids has to be none",
		},
	}
}

// Programs returns QEMU, virtiofsd, the kernel and the initramfs, or else names all that is missing.
func (b Backend) Programs() ([]string, error) {
	if len(HostPorts(b.Policy.Network)) > pid1.MostHostPorts {
		return nil, fmt.Errorf("isolation vm cannot enforce more than %d rules for localhost; leave some out", pid1.MostHostPorts)
	}
	found, err := findParts(b.Policy.VM)
	if err != nil {
		return nil, err
	}
	cache, err := b.OpenCache()
	if err != nil {
		return nil, err
	}
	kernel, initramfs, err := found.kernel.bootFiles(cache + "/vm")
	return []string{monitorAt: found.monitor, fileServerAt: found.fileServer, kernelAt: kernel, initramfsAt: initramfs}, err
}

// Release returns that of the kernel among the Programs.
func Release(programs []string) string {
	return strings.TrimPrefix(filepath.Base(programs[kernelAt]), imagePrefix)
}

// Filters returns one that the guest applies, and a plain command's for the monitor and the file server.
func (Backend) Filters(p *policy.Policy, assisted bool) (command, kernel []byte, err error) {
	if !assisted && !p.VM.Emulate {
		return nil, nil, errors.New("isolation vm hands /dev/kvm to QEMU through the one seccomp listener, which a sandbox around box has")
	}
	if command, err = seccomp.CompileForMachine(p); err == nil {
		kernel, err = seccomp.CompileForMonitor(assisted, !p.VM.Emulate)
	}
	return command, kernel, err
}

// HostPorts lists the ports of the host's loopback that the rules allow. A guest learns them when it boots.
func HostPorts(network policy.Network) (ports []uint16) {
	rules, _ := policy.ParseRules(network.Allow...) // the policy is valid
	for _, rule := range rules {
		if rule.Name != "localhost" && !rule.Addresses.Addr().IsLoopback() {
			continue
		}
		if rule.Port == 0 {
			ports = append(ports, 80, 443)
		} else {
			ports = append(ports, rule.Port)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(ports)))
}

// Start runs the file server and the monitor, and greets the guest.
func (b Backend) Start(j backend.Jail) (backend.Kernel, error) {
	machine := pid1.Machine{
		Hostname: plan.Hostname, Memory: j.Limits.Memory, Tasks: min(j.Limits.Pids, backend.MostTasks),
		Whole: j.User != nil, HasNetwork: j.SharesNetwork || j.Named, HostPorts: HostPorts(b.Policy.Network),
	}
	stream, files, err := makeSockets(j.Top + pid1.PrivateDir)
	if err != nil {
		return nil, fmt.Errorf("make the virtual machine's sockets: %w", err)
	}
	boot := guest.Boot{
		Name: "the virtual machine", Warnings: b.warnings(j), Stream: stream, Greet: machine.Greet,
		Args: monitorArgs(j, machine, b.Policy.VM.Emulate), FileServer: fileServerArgs(j), Env: []string{fileServerEnv}, Noise: strings.Fields(fileServerNoise),
		Files: files, Numbers: []int{pid1.FileServerFD, pid1.FileClientFD, pid1.StreamFD},
	}
	if j.Limits.Timeout != policy.None {
		boot.Timeout = max(j.Limits.Timeout, shortestBoot) // guard: a boot has a timeout
	}
	// The guest has ptys and a loopback of its own, so it needs the relay's terminal and resolver.
	j.Console, j.SharesNetwork = nil, false
	return boot.Start(j)
}

func (b Backend) warnings(j backend.Jail) (warnings []string) {
	if b.Policy.VM.Emulate { // guard: an emulator's warning
		warnings = append(warnings, "the virtual machine was emulated, and an emulator is no security boundary: rely only on the jail around it")
	}
	if j.User != nil {
		warnings = append(warnings, "the image's root is the guest's real root: it can lift limits.pids, use all of the machine's memory, and falsify what sandbox.vm.from_guest lists")
	}
	if j.HasPeers {
		warnings = append(warnings, "in a virtual machine, the session's other commands do not share this one's loopback")
	}
	return append(warnings, "in a virtual machine, refused system calls are not listed, and the host's Unix sockets are out of reach")
}

// makeSockets returns the host's end of the stream, and the monitor's descriptors in the order of their numbers.
// The file server's client is connected already, so neither program has to wait for the other.
func makeSockets(private string) (stream net.Conn, files []*os.File, err error) {
	const kind = unix.SOCK_STREAM | unix.SOCK_CLOEXEC
	server, serverErr := unix.Socket(unix.AF_UNIX, kind, 0)
	client, clientErr := unix.Socket(unix.AF_UNIX, kind, 0)
	pair, pairErr := unix.Socketpair(unix.AF_UNIX, kind, 0)
	if pairErr != nil {
		pair = [2]int{-1, -1}
	}
	for _, fd := range []int{server, client, pair[0], pair[1]} {
		files = append(files, os.NewFile(uintptr(fd), "socket"))
	}
	defer files[3].Close()
	// The address is in the jail, where nothing runs yet.
	if err = cmp.Or(serverErr, clientErr, pairErr); err == nil {
		address := &unix.SockaddrUnix{Name: private + "/files"}
		err = errors.Join(unix.Bind(server, address), unix.Listen(server, 1), unix.Connect(client, address), unix.Unlink(address.Name))
	}
	if err == nil {
		stream, err = net.FileConn(files[3])
	}
	if err != nil {
		wire.CloseAll(files)
	}
	return stream, files[:3], err
}
