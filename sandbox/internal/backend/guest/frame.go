// Package guest is what all backends with a kernel of their own share: it boots that kernel
// in the jail, and talks to box's relay on it (jail/pid1/relay.c) over one byte stream.
//
// The supervisor sends a PID 1 packets with descriptors attached. A stream carries no descriptors,
// so each becomes a channel: the relay makes a descriptor of the same kind, and frames carry the bytes.
// A channel has at most one unacknowledged data frame each way. So both sides can always
// read the next frame, and a channel whose reader has stalled holds up no other.
//
// The guest is untrusted. It cannot open a channel, and a frame that breaks a rule ends the stream.
package guest

import (
	"encoding/binary"
	"io"

	"box/sandbox/internal/jail/pid1"
)

// The kinds of frame, as in relay.c.
const (
	// frameOpen, from the host, makes a descriptor for the next packet. value: the kind of channel.
	frameOpen = iota + 1
	// frameData carries bytes, or one packet. value: from the host, the kind of channel; from a terminal, its ICANON bit.
	frameData
	// frameAck allows the next frameData. value, from the guest: how many bytes were taken. The host sends the rest again.
	// The host's packets need none: as on the host's kernel, one that finds no room is dropped.
	frameAck
	// frameClose ends a channel. The guest answers the host's with its own.
	frameClose
	// frameFlush asks for what a channel holds, and comes back once that was acknowledged. It closes an input.
	frameFlush
	// frameResize, from the host, carries a terminal's winsize.
	frameResize
	// frameProcesses asks for the list of processes, and carries it back.
	frameProcesses
	// frameDNS carries a query or its reply. value: the client's port. The host's first one starts the resolver.
	frameDNS
)

// The kinds of channel, as in relay.c. Those after terminal are only a descriptor, and carry no frames.
const (
	packets = iota + 1
	input
	output
	// terminal is a new pty. Its frameOpen carries a winsize and a termios.
	terminal
	// console is the terminal that the kernel was booted with.
	console
	nullDevice
	// content is a file with the bytes that its frameOpen carries, and the offset that is given as the channel.
	content
	// duplicate repeats the packet's descriptor whose index is given as the channel.
	duplicate
)

// The largest payloads from a guest.
const maxData, maxProcessList = 64 << 10, 1 << 20

var errProtocol = pid1.ErrProtocol

// On the stream, a frame is its three numbers and its payload's length, as 32 bits each, and then the payload.
type frame struct {
	kind, channel, value uint32
	payload              []byte
}

func (f frame) appendTo(stream []byte) []byte {
	for _, number := range []uint32{f.kind, f.channel, f.value, uint32(len(f.payload))} {
		stream = binary.NativeEndian.AppendUint32(stream, number)
	}
	return append(stream, f.payload...)
}

func readFrame(stream io.Reader) (frame, error) {
	var header [4]uint32
	if err := binary.Read(stream, binary.NativeEndian, header[:]); err != nil {
		return frame{}, err
	}
	f, length := frame{kind: header[0], channel: header[1], value: header[2]}, header[3]
	if length > maxProcessList || length > maxData && f.kind != frameProcesses { // guard: a guest's frames are bounded
		return f, errProtocol
	}
	f.payload = make([]byte, length)
	_, err := io.ReadFull(stream, f.payload)
	return f, err
}
