package pid1

// #include "machine.h"
// #include "pid1.h"
import "C"

import (
	"crypto/rand"
	"errors"
	"io"
	"time"
	"unsafe"
)

// As in machine.h.
const (
	BaseModules    = C.BOX_MODULES_BASE
	NetworkModules = C.BOX_MODULES_NETWORK
	WholeModules   = C.BOX_MODULES_WHOLE
	FilesTag       = C.BOX_FILES_TAG
	GuestNetwork   = C.BOX_NETWORK
	HostAddress    = C.BOX_HOST_ADDRESS
	GuestAddress   = C.BOX_GUEST_ADDRESS
	InboundPort    = C.BOX_INBOUND_PORT
	MostHostPorts  = C.BOX_MOST_HOST_PORTS
	FileServerFD   = C.BOX_FD_FILE_SERVER
	FileClientFD   = C.BOX_FD_FILE_CLIENT
	StreamFD       = C.BOX_FD_STREAM
)

// MachineEnv makes box the init of a virtual machine.
const MachineEnv = C.BOX_STAGE_VARIABLE + "=" + C.BOX_STAGE_MACHINE

// ErrProtocol says that a guest sent what it may not.
var ErrProtocol = errors.New("the guest broke the protocol")

// Machine is what a virtual machine's init is told.
type Machine struct {
	Hostname string
	// Memory and Tasks limit the commands, unless they are negative.
	Memory, Tasks int64
	// Whole gives an image's root all the rights of the guest's.
	Whole, HasNetwork bool
	// HostPorts are those that rules allow on the host's loopback.
	HostPorts []uint16
}

// Greet answers the guest's init, and returns when that can take a command.
func (m Machine) Greet(stream io.ReadWriter) error {
	if err := expect(stream, C.BOX_MACHINE_ASKS); err != nil {
		return err
	}
	now, flag := time.Now(), map[bool]C.uint32_t{true: 1}
	told := C.struct_box_machine{
		seconds: C.int64_t(now.Unix()), nanoseconds: C.int64_t(now.Nanosecond()),
		memory: C.int64_t(m.Memory), tasks: C.int64_t(m.Tasks), is_whole: flag[m.Whole], has_network: flag[m.HasNetwork],
	}
	_, _ = rand.Read(asBytes(&told.entropy)) // it never fails
	copy(asBytes(&told.hostname), m.Hostname)
	for i, port := range m.HostPorts {
		told.host_ports[i] = C.uint16_t(port)
	}
	if _, err := stream.Write(asBytes(&told)); err != nil {
		return err
	}
	return expect(stream, C.BOX_MACHINE_READY)
}

func asBytes[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

func expect(stream io.Reader, want byte) error {
	var got [1]byte
	if _, err := io.ReadFull(stream, got[:]); err != nil {
		return err
	}
	if got[0] != want { // guard: a guest's greeting
		return ErrProtocol
	}
	return nil
}
