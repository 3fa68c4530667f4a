package guest

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"box/sandbox/internal/wire"
)

const patience = 20 * time.Second

// pipePair is a byte stream that can carry no descriptor.
type pipePair struct{ in, out *os.File }

func (p pipePair) Read(b []byte) (int, error)  { return p.in.Read(b) }
func (p pipePair) Write(b []byte) (int, error) { return p.out.Write(b) }
func (p pipePair) Close() error                { return errors.Join(p.in.Close(), p.out.Close()) }

// fakeGuest plays the relay's part, frame by frame.
type fakeGuest struct {
	*testing.T
	host   *tunnel
	stream pipePair
	// control is the supervisor's end of the first channel.
	control *os.File
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pipe(t *testing.T) (r, w *os.File) {
	r, w, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

func socketPair(t *testing.T) (near, far *os.File) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK, 0)
	must(t, err)
	near, far = os.NewFile(uintptr(pair[0]), "near"), os.NewFile(uintptr(pair[1]), "far")
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

func newFakeGuest(t *testing.T) *fakeGuest {
	t.Parallel()
	fromHost, toGuest := pipe(t)
	fromGuest, toHost := pipe(t)
	control, far := socketPair(t)
	defer far.Close()
	host, err := newTunnel(pipePair{fromGuest, toGuest}, far, nil, nil)
	must(t, errors.Join(err, fromHost.SetDeadline(time.Now().Add(patience)), control.SetDeadline(time.Now().Add(patience))))
	return &fakeGuest{T: t, host: host, stream: pipePair{fromHost, toHost}, control: control}
}

func (g *fakeGuest) send(kind, channel, value uint32, payload string) {
	_, _ = g.stream.Write(frame{kind, channel, value, []byte(payload)}.appendTo(nil)) // the host may have hung up
}

func (g *fakeGuest) expect(kind, channel uint32) frame {
	g.Helper()
	f, err := readFrame(g.stream)
	if err != nil || f.kind != kind || f.channel != channel {
		g.Fatalf("got a frame of kind %d for channel %d (%v), want %d for %d", f.kind, f.channel, err, kind, channel)
	}
	return f
}

// attach sends a packet with one file, which becomes channel 2.
func (g *fakeGuest) attach(file *os.File, kind uint32) frame {
	g.Helper()
	must(g.T, wire.Send(g.control, []byte("launch"), file))
	opened := g.expect(frameOpen, 2)
	if packet := g.expect(frameData, 1); opened.value != kind || string(packet.payload) != "launch" {
		g.Fatalf("got a channel of kind %d and the packet %q", opened.value, packet.payload)
	}
	return opened
}

// stall fills an output until the host holds a frame that it cannot acknowledge, and returns the bytes sent.
func (g *fakeGuest) stall() (reader, writer *os.File, sent int) {
	reader, writer = pipe(g.T)
	room, err := unix.FcntlInt(writer.Fd(), unix.F_SETPIPE_SZ, 4096)
	must(g.T, err)
	g.attach(writer, output)
	g.send(frameData, 2, 0, string(make([]byte, room)))
	g.expect(frameAck, 2)
	g.send(frameData, 2, 0, "more")
	return reader, writer, room + len("more")
}

func TestStalledOutputHoldsUpNoPacket(t *testing.T) {
	g := newFakeGuest(t)
	reader, writer, sent := g.stall()
	must(t, wire.Send(g.control, []byte("signal")))
	g.expect(frameData, 1)
	g.send(frameData, 1, 0, "exited")
	g.expect(frameAck, 1)
	packet := make([]byte, 99)
	if n, _ := g.control.Read(packet); string(packet[:n]) != "exited" {
		t.Errorf("the supervisor got %q", packet[:n])
	}

	flushed := g.host.Flush([]*os.File{writer})
	g.expect(frameFlush, 2)
	g.send(frameClose, 2, 0, "")
	select {
	case <-flushed:
		t.Error("the flush ended before the output was written")
	case <-time.After(50 * time.Millisecond):
	}
	must(t, writer.Close())
	if all, _ := io.ReadAll(reader); len(all) != sent || !bytes.HasSuffix(all, []byte("more")) {
		t.Errorf("%d of %d bytes arrived", len(all), sent)
	}
	<-flushed
}

func TestInputStaysUntilItIsRead(t *testing.T) {
	g := newFakeGuest(t)
	reader, writer := pipe(t)
	g.attach(reader, input)
	for _, step := range []struct {
		written, offered string
		taken            uint32
	}{{"one two", "one two", 4}, {"", "two", 1 << 30}, {"three four", "three four", 6}} {
		// It is written once all before it was taken, so that the offer is known.
		for unread := 1; unread > 0 && step.written != ""; time.Sleep(time.Millisecond) {
			unread, _ = unix.IoctlGetInt(int(writer.Fd()), unix.TIOCINQ)
		}
		_, _ = writer.WriteString(step.written)
		if f := g.expect(frameData, 2); string(f.payload) != step.offered {
			t.Fatalf("the guest was offered %q, want %q", f.payload, step.offered)
		}
		g.send(frameAck, 2, step.taken, "")
	}
	g.expect(frameData, 2)
	g.send(frameClose, 2, 0, "")
	g.expect(frameClose, 2)
	left := make([]byte, 99)
	if n, _ := reader.Read(left); string(left[:n]) != "four" {
		t.Errorf("the pipe still has %q", left[:n])
	}
}

func TestTerminalPassesKeysAndSizes(t *testing.T) {
	g := newFakeGuest(t)
	master, slave, err := pty.Open()
	must(t, err)
	defer master.Close()
	defer slave.Close()
	must(t, pty.Setsize(master, &pty.Winsize{Rows: 24, Cols: 80}))
	if settings := g.attach(slave, terminal).payload; settings[0] != 24 || settings[2] != 80 {
		t.Errorf("the pty starts with %v", settings[:4])
	}
	g.expect(frameResize, 2)
	must(t, pty.Setsize(master, &pty.Winsize{Rows: 50, Cols: 132}))
	if size := g.expect(frameResize, 2).payload; size[0] != 50 || size[2] != 132 {
		t.Errorf("the new size is %v", size)
	}
	// The host's pty must act on none of these.
	for _, key := range []string{"\x03", "\x04", "\x7f", "\r"} {
		_, _ = master.WriteString(key)
		if got := g.expect(frameData, 2).payload; string(got) != key {
			t.Errorf("the key %q arrived as %q", key, got)
		}
		g.send(frameAck, 2, 1, "")
	}
}

func TestBreakingARuleEndsTheStream(t *testing.T) {
	for name, misbehave := range map[string]func(*fakeGuest){
		"long data":       func(g *fakeGuest) { g.send(frameDNS, 0, 0, string(make([]byte, maxData+1))) },
		"long list":       func(g *fakeGuest) { g.send(frameProcesses, 0, 0, string(make([]byte, maxProcessList+1))) },
		"unknown kind":    func(g *fakeGuest) { g.send(99, 1, 0, "") },
		"unknown channel": func(g *fakeGuest) { g.send(frameData, 7, 0, "x") },
		"an open":         func(g *fakeGuest) { g.send(frameOpen, 1, output, "") },
		"writing an input": func(g *fakeGuest) {
			reader, _ := pipe(g.T)
			g.attach(reader, input)
			g.send(frameData, 2, 0, "x")
		},
		"unacknowledged data": func(g *fakeGuest) {
			_, writer := pipe(g.T)
			g.attach(writer, output)
			for range 5 {
				g.send(frameData, 2, 0, string(make([]byte, maxData)))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := newFakeGuest(t)
			misbehave(g)
			select {
			case <-g.host.ended:
			case <-time.After(patience):
				t.Fatal("the stream did not end")
			}
			if _, err := g.control.Read(make([]byte, 1)); !errors.Is(g.host.err, errProtocol) || !errors.Is(err, io.EOF) {
				t.Errorf("the stream ended with %v, and the supervisor's socket with %v", g.host.err, err)
			}
		})
	}
}

func TestSilentGuestStallsNoCaller(t *testing.T) {
	g := newFakeGuest(t)
	lists := make(chan string, 2)
	go func() {
		for range 2 {
			lists <- string(g.host.Processes())
		}
	}()
	g.expect(frameProcesses, 0)
	g.send(frameProcesses, 0, 0, "first")
	for range 2 {
		select {
		case list := <-lists:
			if list != "first" {
				t.Errorf("got the list %q", list)
			}
		case <-time.After(patience):
			t.Fatal("the caller is still waiting")
		}
	}
}
