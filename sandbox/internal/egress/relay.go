package egress

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	relayBuffer = 8 << 10
	burstTime   = 100 * time.Millisecond
)

// splicing bounds the transfers that go through a pipe, with no copy. The pipes
// count towards a quota of the user's, past which all their new pipes are tiny.
var splicing = make(chan struct{}, 8)

// tally counts the traffic to one destination.
type tally struct{ connections, sent, received atomic.Int64 }

// upstream is a connection to a server, which counts what passes.
type upstream struct {
	net.Conn
	*tally
}

func (u *upstream) Read(into []byte) (int, error) {
	n, err := u.Conn.Read(into)
	u.received.Add(int64(n))
	return n, err
}

func (u *upstream) Write(data []byte) (int, error) {
	n, err := u.Conn.Write(data)
	u.sent.Add(int64(n))
	return n, err
}

// relay carries both directions until each has ended. One that fails resets
// both ends, so that a stream that was cut never looks whole.
func relay(v *visit, server *upstream) {
	var both sync.WaitGroup
	carry := func(to, from net.Conn, count *atomic.Int64) {
		err := pump(to, from, count)
		if half, ok := to.(interface{ CloseWrite() error }); ok && err == nil {
			_ = half.CloseWrite()
			return
		}
		// What a server said before it hung up is still on its way to the client.
		if errors.Is(err, errUnwritable) && to == server.Conn {
			return
		}
		for _, end := range []net.Conn{from, to} {
			if tcp, ok := end.(*net.TCPConn); ok {
				_ = tcp.SetLinger(0)
			}
			_ = end.Close()
		}
	}
	both.Go(func() {
		defer v.sent()
		carry(server.Conn, v.TCPConn, &server.sent)
	})
	carry(v.TCPConn, server.Conn, &server.received)
	both.Wait()
}

var errUnwritable = errors.New("the other end takes no more")

func pump(to, from net.Conn, count *atomic.Int64) error {
	_, toTCP := to.(*net.TCPConn)
	_, fromTCP := from.(*net.TCPConn)
	for buffer := make([]byte, relayBuffer); ; {
		n, err := from.Read(buffer)
		written, writeErr := to.Write(buffer[:n])
		count.Add(int64(written))
		switch {
		case n > 0 && writeErr != nil:
			return errUnwritable
		case errors.Is(err, io.EOF):
			return nil
		case err == nil && n == len(buffer) && toTCP && fromTCP:
			err = burst(to, from, count)
		}
		if err != nil {
			return err
		}
	}
}

// burst lets the net package splice for a while, if a pipe is free.
func burst(to, from net.Conn, count *atomic.Int64) error {
	select {
	case splicing <- struct{}{}:
		defer func() { <-splicing }()
	default:
		return nil
	}
	_ = from.SetReadDeadline(time.Now().Add(burstTime))
	n, err := io.Copy(to, from)
	count.Add(n)
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		return from.SetReadDeadline(time.Time{})
	}
	return err
}
