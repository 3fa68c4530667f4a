package pid1

// #include "pid1.h"
import "C"

import (
	"fmt"
	"net"
	"syscall"
	"unsafe"
)

// Line is the socket in PrivateDir at which a guest's PID 1 calls its supervisor.
const Line = C.BOX_LINE

// Flags adjust a launch. The first three bits tell a guest which of the streams are its own terminal.
type Flags int32

// The other bits of Flags.
const (
	// StartsKernel leaves the program its capabilities, and has PID 1 report Typed.
	StartsKernel Flags = C.BOX_STARTS_KERNEL
	// RelaysDNS has a guest's PID 1 report each Query.
	RelaysDNS Flags = C.BOX_RELAYS_DNS
)

// Accept waits for a guest's PID 1.
func Accept(line *net.UnixListener) (*Conn, error) {
	socket, err := line.AcceptUnix()
	if err != nil {
		return nil, err
	}
	return &Conn{socket}, nil
}

// The events that Receive also returns where there is a guest.
type (
	// Typed is a signal from the terminal, which the guest cannot get by itself.
	Typed struct{ Signal syscall.Signal }
	// Census counts the command's tasks, and its live processes: all, those in its
	// group, and those that PID 1 has not adopted.
	Census struct{ Tasks, Alive, InGroup, WithParent int }
	// Query is a DNS query.
	Query struct {
		Packet []byte
		port   C.uint32_t
	}
)

func textOf(message *C.struct_box_message) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&message.text[0])), len(message.text))
}

func guestEvent(message *C.struct_box_message) (any, error) {
	switch census := message.census; message.kind {
	case C.BOX_TYPED:
		return Typed{syscall.Signal(message.value)}, nil
	case C.BOX_CENSUS:
		return Census{int(census.tasks), int(census.alive), int(census.in_group), int(census.with_parent)}, nil
	case C.BOX_QUERY:
		return Query{textOf(message)[:min(uint(message.value), uint(len(message.text)))], message.port}, nil
	}
	return nil, fmt.Errorf("unknown message %d from the jail's PID 1", message.kind)
}

// SignalFront signals the foreground group of a guest's terminal.
func (c *Conn) SignalFront(signal syscall.Signal) error { return c.order(C.BOX_SIGNAL_FRONT, signal) }

// Answer sends the reply to a query.
func (c *Conn) Answer(query Query, reply []byte) error {
	message := C.struct_box_message{kind: C.BOX_ANSWER, port: query.port}
	message.value = C.int32_t(copy(textOf(&message), reply))
	return c.send(message, nil)
}
