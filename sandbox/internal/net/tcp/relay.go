package tcp

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	relayBuffer = 8 << 10
	burstTime   = 100 * time.Millisecond
)

// splicing bounds the transfers that go through a pipe, with no copy. The pipes
// count towards a quota of the user's, past which all their new pipes are tiny.
var splicing = make(chan struct{}, 8)

// Meter counts the bytes of one connection.
type Meter func(sent, received int64)

// Upstream is a connection to a server, which counts what passes.
type Upstream struct {
	net.Conn
	Count Meter
}

func (u *Upstream) addSent(n int64)     { u.Count(n, 0) }
func (u *Upstream) addReceived(n int64) { u.Count(0, n) }

func (u *Upstream) Read(into []byte) (int, error) {
	n, err := u.Conn.Read(into)
	u.addReceived(int64(n))
	return n, err
}

func (u *Upstream) Write(data []byte) (int, error) {
	n, err := u.Conn.Write(data)
	u.addSent(int64(n))
	return n, err
}

// relay carries both directions until each has ended. One that fails resets
// both ends, so that a stream that was cut never looks whole.
func (s *Server) relay(c *Conn, command *net.TCPConn, server *Upstream) {
	reset := func() {
		for _, end := range []net.Conn{command, server.Conn} {
			lingerIfTCP(end, 0)
			_ = end.Close()
		}
	}
	defer context.AfterFunc(c.Context, func() { _, _ = command.Close(), server.Close() })()
	var both sync.WaitGroup
	s.relaying.Add(1)
	both.Go(func() {
		defer c.sent()
		defer s.relaying.Add(-1)
		// Until all is sent, a close must reset the connection, or the server would take a cut upload for a whole one.
		lingerIfTCP(server.Conn, 0)
		switch err := pump(server.Conn, command, server.addSent); {
		case err == nil:
			lingerIfTCP(server.Conn, -1)
			_ = CloseWrite(server.Conn)
			s.halfClosed.add(c)
		// What a server said before it hung up is still on its way to the command.
		case !errors.Is(err, errUnwritable):
			reset()
		}
	})
	if pump(command, server.Conn, server.addReceived) == nil {
		_ = command.CloseWrite()
	} else {
		reset()
	}
	both.Wait()
}

func lingerIfTCP(conn net.Conn, seconds int) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(seconds)
	}
}

// CloseWrite ends one direction of a stream, if that can be done.
func CloseWrite(stream any) error {
	if half, ok := stream.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

var errUnwritable = errors.New("the other end takes no more")

func pump(to, from net.Conn, count func(int64)) error {
	_, toTCP := to.(*net.TCPConn)
	_, fromTCP := from.(*net.TCPConn)
	for buffer := make([]byte, relayBuffer); ; {
		n, err := from.Read(buffer)
		written, writeErr := to.Write(buffer[:n])
		count(int64(written))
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
func burst(to, from net.Conn, count func(int64)) (err error) {
	Splice(func() {
		_ = from.SetReadDeadline(time.Now().Add(burstTime))
		var n int64
		n, err = io.Copy(to, from)
		if count(n); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			err = from.SetReadDeadline(time.Time{})
		}
	})
	return err
}

// Splice runs a transfer that takes a pipe, unless none is free.
func Splice(transfer func()) (ran bool) {
	select {
	case splicing <- struct{}{}:
		defer func() { <-splicing }()
		transfer()
		return true
	default:
		return false
	}
}

// AwaitSplices waits a moment for those that are under way, since their bytes are counted at their end.
func AwaitSplices() { Await(2*burstTime, func() bool { return len(splicing) == 0 }) }
