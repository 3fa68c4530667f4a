package netns

import (
	"encoding/binary"
	"net"
	"time"

	"box/sandbox/internal/net/tcp"
)

// dialLoopback connects to the command's server. It must run in the jail's namespace.
// In a virtual machine, it asks the guest's forwarder for that server; see jail/pid1/machine.h.
func (n *Network) dialLoopback(port uint16) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: dialTime}
	if n.GuestPort == 0 {
		return tcp.DialLoopback(n.ctx, dialer, port)
	}
	// QEMU's listener has room for one connection, and the next would wait a second.
	n.dialingGuest.Lock()
	defer n.dialingGuest.Unlock()
	conn, err := tcp.DialLoopback(n.ctx, dialer, n.GuestPort)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(dialTime))
	if err = binary.Write(conn, binary.BigEndian, port); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	if err != nil {
		_ = conn.Close()
	}
	return conn, err
}
