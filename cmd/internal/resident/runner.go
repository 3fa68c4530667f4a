package resident

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"box/sandbox"
)

// mostRequests bounds a runner's life, since libc keeps every value that a variable has had.
const mostRequests = 5000

// ErrDeclined is for a Handler that has done nothing yet. The client then goes on as a normal box.
var ErrDeclined = errors.New("the command needs the caller's own process")

// Handler is box's command line.
type Handler interface {
	// IfLost returns the exit code for a client whose runner dies.
	IfLost(args []string) int
	// Run is called with the client's variables, folder and streams as this process's own.
	Run(*Request) (exitCode int, err error)
}

// Request is one client's.
type Request struct {
	Args []string
	// Templates is nil unless `box warm` started the dispatcher.
	Templates *sandbox.Templates

	env       []string
	signals   chan os.Signal
	isCaught  atomic.Bool
	isRunning atomic.Bool
}

// Signals returns those that the client gets. One that comes before this call ends the client, as it would a normal box.
func (q *Request) Signals() <-chan os.Signal {
	q.isCaught.Store(true)
	return q.signals
}

// server is a runner's own state.
type server struct {
	handler   Handler
	templates *sandbox.Templates
	null      *os.File
	buffer    []byte
	// pinned is the first client's readOnce, or nil.
	pinned []string
}

func serveClients(o options, h Handler) {
	dispatcher, err := adopt(socketFD)
	if err != nil {
		return
	}
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	s := &server{handler: h, buffer: make([]byte, longestRequest)}
	if s.null, err = os.Open(os.DevNull); err != nil {
		return
	}
	if o.templates != "" {
		s.templates = sandbox.OpenTemplates(o.templates, o.idle)
	}
	for served := 1; ; served++ {
		_, fds, err := receive(dispatcher, s.buffer, 1)
		if err != nil {
			return
		}
		client, err := adopt(fds[0])
		if err != nil {
			return
		}
		answer, isReusable := s.serve(client)
		// The dispatcher hears first, so that the caller's next command finds this runner idle.
		if isReusable = isReusable && served < mostRequests; isReusable {
			_, _ = dispatcher.Write([]byte{0})
		}
		_, _ = client.Write(answer)
		if _ = client.Close(); !isReusable {
			return
		}
	}
}

func (s *server) serve(client *net.UnixConn) (answer []byte, isReusable bool) {
	decline := []byte{declined, 0}
	_, _ = client.Write([]byte{0}) // a client that has left sends nothing
	packet, fds, err := receive(client, s.buffer, clientFiles)
	if err != nil {
		return decline, true
	}
	defer closeAll(fds)
	q, ok := parse(packet)
	if !ok || isUnusual(q, fds) {
		return decline, true
	}
	if s.pinned == nil {
		s.pinned = readOnce(q.env)
	}
	if !slices.Equal(s.pinned, readOnce(q.env)) { // guard: a runner keeps no earlier client's proxy
		return decline, false
	}
	null := int(s.null.Fd())
	if become(fds[:clientFolder], q.env) != nil || unix.Fchdir(fds[clientFolder]) != nil {
		return decline, false
	}
	if _, err := client.Write([]byte{taken, byte(s.handler.IfLost(q.Args))}); err != nil {
		return decline, false
	}
	q.Templates = s.templates
	q.isRunning.Store(true)
	go q.follow(client)
	code, err := s.handler.Run(q)
	q.isRunning.Store(false)
	isReusable = become([]int{null, null, null}, nil) == nil && os.Chdir("/") == nil // guard: a runner keeps no client's streams
	isReusable = isReusable && !isStillWriting()                                     // guard: a runner with dropped output takes no other client
	if err != nil {
		return decline, isReusable
	}
	return []byte{exit, byte(code)}, isReusable
}

// isStillWriting reports whether a canceled run has left a write blocked on its reader. The rest of that would go to the next client.
func isStillWriting() bool {
	unlocked := make(chan struct{})
	go func() {
		// Each waits for the file's lock.
		_, _ = os.Stdout.Write(nil)
		_, _ = os.Stderr.Write(nil)
		close(unlocked)
	}()
	select {
	case <-unlocked:
		return false
	case <-time.After(100 * time.Millisecond):
		return true
	}
}

func parse(packet []byte) (q *Request, ok bool) {
	const countBytes = 4
	if len(packet) <= countBytes || packet[len(packet)-1] != 0 {
		return nil, false
	}
	count, texts := binary.NativeEndian.Uint32(packet), strings.Split(string(packet[countBytes:len(packet)-1]), "\x00")
	if count == 0 || uint64(count) > uint64(len(texts)) {
		return nil, false
	}
	return &Request{Args: texts[:count:count], env: texts[count:], signals: make(chan os.Signal, 8)}, true
}

// isUnusual reports whether a request needs the client's own process: for job control, or for a path that depends on who opens it.
func isUnusual(q *Request, fds []int) bool {
	// Go notes once, as it starts, whether the standard streams block.
	isOdd := func(fd int) bool {
		flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
		return flags&unix.O_NONBLOCK != 0 || term.IsTerminal(fd)
	}
	return slices.ContainsFunc(fds[:clientFolder], isOdd) || slices.ContainsFunc(q.Args, NamesOwnFile) // guard: what needs the caller's own process goes cold
}

// NamesOwnFile reports whether a text has a path that depends on the process that opens it.
func NamesOwnFile(text string) bool {
	return strings.Contains(text, "/dev/fd") || strings.Contains(text, "/dev/tty") || strings.Contains(text, "/proc/self") || strings.Contains(text, "/proc/thread-self")
}

// readOnce picks the variables that Go's libraries remember for the life of a process.
func readOnce(env []string) []string {
	return slices.DeleteFunc(append([]string{}, env...), func(variable string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		return !strings.HasSuffix(name, "_PROXY") && !slices.Contains([]string{"HOME", "USER", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR", "DOCKER_CONFIG"}, name)
	})
}

// become replaces this process's standard streams and its variables.
func become(streams []int, env []string) (err error) {
	for number, fd := range streams {
		err = errors.Join(err, unix.Dup3(fd, number, 0))
	}
	os.Clearenv() // guard: a runner keeps no client's variables
	for _, variable := range env {
		// As in a new process, the first of two with one name counts.
		name, value, _ := strings.Cut(variable, "=")
		if _, isSet := os.LookupEnv(name); !isSet {
			err = errors.Join(err, os.Setenv(name, value))
		}
	}
	return err
}

// follow passes the client's signals on.
func (q *Request) follow(client *net.UnixConn) {
	for number := []byte{0}; ; {
		n, _ := client.Read(number)
		switch {
		case !q.isRunning.Load():
			return
		case n == 0: // guard: a client's death ends its command
			os.Exit(1)
		case !q.isCaught.Load():
			_, _ = client.Write([]byte{exit, 128 + number[0]})
			os.Exit(1)
		case len(q.signals) < cap(q.signals):
			q.signals <- syscall.Signal(number[0])
		}
	}
}
