// Package peek reads the arguments of a system call that is waiting for the
// listener. Another thread can still change them, so no wall may rest on them.
package peek

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// longestArgument is the kernel's MAX_ARG_STRLEN. mostBytes is above the kernel's limit for a whole argv.
const longestArgument, mostBytes = 128 << 10, 8 << 20

// Operand is a path argument: a folder's descriptor, and the path's address in the calling process.
type Operand struct {
	Dir     int32
	Address uint64
}

// Read returns up to size bytes of a process's memory.
func Read(pid int, address uint64, size int) []byte {
	data := make([]byte, size)
	n, _ := unix.ProcessVMReadv(pid, []unix.Iovec{{Base: unsafe.SliceData(data), Len: uint64(size)}}, []unix.RemoteIovec{{Base: uintptr(address), Len: size}}, 0)
	return data[:max(n, 0)]
}

// chunk reads a few bytes. It stays within one page, since the next may not be mapped.
func chunk(pid int, address uint64) []byte { return Read(pid, address, int(512-address%512)) }

func text(pid int, address uint64, limit int) (string, bool) {
	for read := []byte(nil); len(read) <= limit; {
		data := chunk(pid, address+uint64(len(read)))
		part, _, ended := bytes.Cut(data, []byte{0})
		if read = append(read, part...); ended || len(data) == 0 {
			return string(read), ended
		}
	}
	return "", false
}

// Path returns the operand as an absolute path in the jail, or "" if it cannot be read.
func (o Operand) Path(pid int) string {
	path, ok := text(pid, o.Address, unix.PathMax)
	if !ok {
		return ""
	}
	return Absolute(pid, o.Dir, path)
}

// Absolute completes a path that starts at one of the process's descriptors, or with AT_FDCWD at its folder.
func Absolute(pid int, dir int32, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	link := "cwd"
	if dir != unix.AT_FDCWD {
		link = "fd/" + strconv.Itoa(int(dir))
	}
	base, err := os.Readlink("/proc/" + strconv.Itoa(pid) + "/" + link)
	if err != nil || path == "" {
		return base
	}
	return base + "/" + path
}

// Open resolves an absolute path as the process would, and returns a descriptor that only locates the file.
func Open(pid int, path string, flags int) (int, error) {
	root, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/root", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, unix.ESRCH
	}
	defer unix.Close(root)
	return unix.Openat2(root, path, &unix.OpenHow{Flags: uint64(unix.O_PATH | unix.O_CLOEXEC | flags), Resolve: unix.RESOLVE_IN_ROOT})
}

// Arguments reads an argv, and reports whether it is whole.
func Arguments(pid int, address uint64) (args []string, whole bool) {
	const pointerBytes = 8
	var pointers []byte
	for size := 0; address != 0 && size < mostBytes; pointers = pointers[pointerBytes:] {
		for len(pointers) < pointerBytes {
			more := chunk(pid, address)
			if len(more) == 0 {
				return args, false
			}
			pointers, address = append(pointers, more...), address+uint64(len(more))
		}
		at := binary.NativeEndian.Uint64(pointers)
		if at == 0 {
			return args, true
		}
		arg, ok := text(pid, at, longestArgument)
		if !ok {
			return args, false
		}
		args, size = append(args, arg), size+len(arg)+pointerBytes
	}
	return args, address == 0
}
