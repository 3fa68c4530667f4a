package helper

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"github.com/landlock-lsm/go-landlock/landlock"
	abi "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"box/sandbox/internal/jail/seccomp"
	"box/sandbox/internal/wire"
)

// Connect returns a helper's own end of the connection to its parent.
func (k Kind) Connect() *wire.Peer {
	const socket = 3
	_ = os.WriteFile("/proc/self/comm", []byte(k), 0) // the name is only for people
	_ = unix.SetNonblock(socket, true)
	return wire.NewPeer(os.NewFile(socket, "parent"))
}

// capabilities lists those that a helper may keep, of the ones that this thread has.
func (k Kind) capabilities() []uintptr {
	if k != Worker {
		return nil
	}
	var have [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &have[0]) // else it keeps none
	// A command can leave files of any mode, and an apply keeps owners, set-id bits and file capabilities.
	wanted := []uintptr{unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_LEASE, unix.CAP_SETFCAP}
	return slices.DeleteFunc(wanted, func(c uintptr) bool { return have[0].Permitted&(1<<c) == 0 })
}

// Confine takes from every thread of this process the capabilities, files and system calls that a helper does not
// need, and sets no-new-privileges. It must come before any of a command's bytes is read. Only the worker has grants.
func (k Kind) Confine(files Grants) error {
	header, data := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &[2]unix.CapUserData{}
	for _, c := range k.capabilities() {
		data[0].Permitted |= 1 << c
	}
	data[0].Effective = data[0].Permitted
	var pinner runtime.Pinner // other threads read them
	defer pinner.Unpin()
	pinner.Pin(header)
	pinner.Pin(data)
	if _, _, errno := psx.Syscall3(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(data)), 0); errno != 0 { // guard: a helper's capabilities
		return fmt.Errorf("drop the capabilities of %s: %w", k, errno)
	}
	profile := map[Kind]seccomp.Allowlist{Gateway: seccomp.ForGateway, Worker: seccomp.ForWorker, Compiler: seccomp.ForCompiler}[k]
	if k == Worker {
		if err := files.enforce(); err != nil {
			return err
		}
	}
	if err := profile.Load(); err != nil { // guard: a helper's filter
		return fmt.Errorf("load the seccomp filter of %s: %w", k, err)
	}
	return nil
}

// Grants are the folders that a worker may open. Those that do not exist are left out.
type Grants struct {
	Read, Write []string
	// Probe may be read, and have empty folders made and removed in it.
	Probe []string
}

// CanLimitFiles reports whether the kernel has a Landlock under which files can be renamed, as Linux does from 5.19.
func CanLimitFiles() bool {
	version, _ := abi.LandlockGetABIVersion()
	return version >= 2
}

func (g Grants) enforce() error {
	if !CanLimitFiles() {
		return nil
	}
	var rules []landlock.Rule
	add := func(paths []string, rule func(...string) landlock.FSRule) {
		for _, path := range paths {
			rules = append(rules, rule(path).IgnoreIfMissing())
			// A rule is for an inode, and 9p makes a new one for each look-up of a folder that nobody holds open.
			var volume unix.Statfs_t
			if unix.Statfs(path, &volume) == nil && volume.Type == unix.V9FS_MAGIC {
				_, _ = unix.Open(path, unix.O_PATH, 0)
			}
		}
	}
	add(g.Read, landlock.RODirs)
	add(g.Write, func(path ...string) landlock.FSRule { return landlock.RWDirs(path...).WithRefer() })
	add(g.Probe, func(path ...string) landlock.FSRule {
		return landlock.PathAccess(abi.AccessFSReadFile|abi.AccessFSReadDir|abi.AccessFSMakeDir|abi.AccessFSRemoveDir, path...)
	})
	if err := landlock.V3.BestEffort().RestrictPaths(rules...); err != nil { // guard: the worker has only its files
		return fmt.Errorf("limit the files of %s: %w", Worker, err)
	}
	return nil
}

// Must ends a helper that cannot go on. Its parent reads the reason from stderr.
func Must(err error) {
	if err != nil {
		_, _ = fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
