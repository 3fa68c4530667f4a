package stdio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

const (
	// foregroundPause is how often box checks whether it has come to the foreground.
	foregroundPause = 100 * time.Millisecond
	// This many presses of Ctrl-C, each within keyMemory of the last, cancel the run.
	pressesToCancel = 3
	keyMemory       = time.Second
)

// Terminal is the command's pty, joined to the caller's terminal.
type Terminal struct {
	// Keyboard is the caller's terminal if it is their stdin, else nil.
	Keyboard *os.File
	// OnRaw is told the keyboard's modes whenever box makes it raw.
	OnRaw func(original, raw unix.Termios)
	// Interrupted delivers when the user keeps pressing Ctrl-C at a command that ignores it.
	Interrupted chan struct{}

	screen, master, slave *os.File
	// typed is the input of a pty that follows no terminal of the caller's. It may be nil.
	typed io.Reader
	// interactive is true when box has both the keyboard and stdout. In a
	// pipeline it stays out of raw mode, since a pager may want the keys.
	interactive bool
	signals     chan os.Signal
	stop        *stopper
	working     sync.WaitGroup
	questions

	mu sync.Mutex
	// original is nil unless the keyboard is raw.
	original                   *unix.Termios
	interrupts                 int
	lastInterrupt, lastSuspend time.Time
}

// Size is in characters.
type Size struct{ Rows, Cols uint16 }

func newTerminal() (t *Terminal, err error) {
	t = &Terminal{Interrupted: make(chan struct{}, 1), signals: make(chan os.Signal, 1)}
	t.ended = make(chan struct{})
	t.end = sync.OnceFunc(func() { close(t.ended) })
	if t.stop, err = newStopper(); err != nil {
		return nil, err
	}
	if t.master, t.slave, err = pty.Open(); err != nil {
		return nil, fmt.Errorf("open a pty: %w", err)
	}
	return t, nil
}

// SetSize is for a pty that follows no terminal of the caller's.
func (t *Terminal) SetSize(size Size) (err error) {
	raw, err := t.master.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) {
		err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	})
	return errors.Join(closed, err)
}

func openTerminal(keyboard, screen *os.File, isStdout bool) (*Terminal, error) {
	modes, err := unix.IoctlGetTermios(int(screen.Fd()), unix.TCGETS)
	if err != nil {
		return nil, fmt.Errorf("read the terminal's modes: %w", err)
	}
	t, err := newTerminal()
	if err != nil {
		return nil, err
	}
	t.Keyboard, t.screen, t.interactive = keyboard, screen, keyboard != nil && isStdout
	if !t.interactive {
		// The caller's terminal does these already.
		modes.Oflag &^= unix.OPOST
		modes.Lflag &^= unix.ECHO
	}
	signal.Notify(t.signals, unix.SIGWINCH)
	t.resize()
	return t, unix.IoctlSetTermios(int(t.slave.Fd()), unix.TCSETS, modes)
}

// Console returns the host path of the pty, or "" for no terminal.
func (t *Terminal) Console() string {
	if t == nil {
		return ""
	}
	return t.slave.Name()
}

func (t *Terminal) resize() { _ = pty.InheritSize(t.screen, t.master) }

func (t *Terminal) start() {
	t.working.Go(func() {
		for range t.signals {
			t.resize()
		}
	})
	if t.typed != nil {
		// A plain reader cannot be interrupted, so close does not wait for it.
		go io.Copy(t.master, t.typed) //nolint:errcheck // the command has ended
	}
	if t.Keyboard != nil {
		t.claim()
		t.working.Go(t.forwardKeys)
	}
}

// inForeground reports whether box may touch the keyboard without being stopped.
func (t *Terminal) inForeground() bool {
	group, err := unix.IoctlGetUint32(int(t.Keyboard.Fd()), unix.TIOCGPGRP)
	return err != nil || int(group) == unix.Getpgrp()
}

// claim reports whether box may read the keyboard now, and makes it raw if box is interactive.
func (t *Terminal) claim() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	fd := int(t.Keyboard.Fd())
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	switch {
	case err != nil || !t.inForeground():
		return false
	case !t.interactive:
		return modes.Lflag&unix.ICANON != 0
	case t.original != nil:
		return true
	}
	if _, err := term.MakeRaw(fd); err != nil {
		return false
	}
	t.original = modes
	if raw, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil {
		t.OnRaw(*modes, *raw)
	}
	t.resize()
	return true
}

// release restores the keyboard's modes. The caller holds t.mu.
func (t *Terminal) release() {
	if t.original != nil && t.inForeground() {
		_ = unix.IoctlSetTermios(int(t.Keyboard.Fd()), unix.TCSETS, t.original)
	}
	t.original = nil
}

func (t *Terminal) forwardKeys() {
	fd := int(t.Keyboard.Fd())
	keys := make([]byte, 4096)
	for {
		if !t.claim() {
			if !t.stop.sleep(foregroundPause) {
				return
			}
			continue
		}
		if !t.stop.await(fd, unix.POLLIN) {
			return
		}
		if !t.claim() {
			continue
		}
		n, err := unix.Read(fd, keys)
		if errors.Is(err, unix.EAGAIN) {
			continue
		}
		if err != nil || n == 0 && t.interactive || !t.divert(keys[:n]) && !t.send(keys[:n]) {
			return
		}
	}
}

func (t *Terminal) send(keys []byte) bool {
	master := int(t.master.Fd())
	modes, err := unix.IoctlGetTermios(master, unix.TCGETS)
	if err != nil {
		return false
	}
	if len(keys) == 0 {
		keys = []byte{modes.Cc[unix.VEOF]}
	}
	t.noteKeys(keys, modes)
	// In small pieces, so that a command that does not read cannot block a write.
	for len(keys) > 0 && t.stop.await(master, unix.POLLOUT) {
		n, err := unix.Write(master, keys[:min(len(keys), 256)])
		if err != nil && !errors.Is(err, unix.EAGAIN) {
			return false
		}
		keys = keys[max(n, 0):]
	}
	return true
}

func (t *Terminal) noteKeys(keys []byte, modes *unix.Termios) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if bytes.IndexByte(keys, modes.Cc[unix.VSUSP]) >= 0 {
		t.lastSuspend = time.Now()
	}
	// Prompts and editors leave canonical mode, and have their own use for Ctrl-C.
	presses := bytes.Count(keys, []byte{modes.Cc[unix.VINTR]})
	if presses == 0 || modes.Lflag&unix.ICANON == 0 {
		return
	}
	if time.Since(t.lastInterrupt) > keyMemory {
		t.interrupts = 0
	}
	t.interrupts, t.lastInterrupt = t.interrupts+presses, time.Now()
	if t.interrupts >= pressesToCancel {
		select {
		case t.Interrupted <- struct{}{}:
		default:
		}
	}
}

// Suspend stops box's own job until the shell resumes it, and reports whether it
// did. It acts only on the user's Ctrl-Z, so a command cannot stop its caller.
func (t *Terminal) Suspend() bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	if time.Since(t.lastSuspend) > keyMemory {
		t.mu.Unlock()
		return false
	}
	t.release()
	resumed := make(chan os.Signal, 1)
	signal.Notify(resumed, unix.SIGCONT)
	defer signal.Stop(resumed)
	_ = unix.Kill(0, unix.SIGTSTP)
	select {
	case <-resumed:
	case <-time.After(foregroundPause): // with no shell above it, a job does not stop
	}
	t.mu.Unlock()
	t.claim()
	return true
}

// ResetScreen undoes what a full-screen program leaves when it is killed: the
// hidden cursor, colours, mouse reports, bracketed paste and the alternate screen.
func (t *Terminal) ResetScreen() {
	if t == nil || !t.interactive {
		return
	}
	if modes, err := unix.IoctlGetTermios(int(t.master.Fd()), unix.TCGETS); err == nil && modes.Lflag&unix.ICANON == 0 {
		_, _ = t.screen.WriteString("\x1b[?1047l\x1b[?25h\x1b[0m\x1b[?1000;1002;1003;1006;2004l\r\n")
	}
}

func (t *Terminal) close() {
	t.end()
	signal.Stop(t.signals)
	close(t.signals)
	t.stop.signal()
	t.working.Wait()
	t.stop.close()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.release()
}
