package guest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/backend"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/wire"
)

const (
	// bootTimeout is far longer than a kernel takes, even on an emulated CPU.
	bootTimeout = 2 * time.Minute
	// largestLog bounds what a guest can print there, and quotedLog what a message has of that.
	largestLog, quotedLog = 64 << 10, 1000
)

// Boot describes how to start a guest kernel.
type Boot struct {
	// Name is the kernel's, for messages.
	Name string
	// Args run in the jail's outer root. That program must start box on the kernel with
	// pid1.GuestEnv, and connect it to pid1.GuestSocket. It gets the jail's Console, if any, as its streams.
	Args, Env []string
	Warnings  []string
	// Noise lists the first words of lines in the log that explain no failure.
	Noise []string
	// Timeout, unless it is 0, is a shorter time for the boot.
	Timeout time.Duration

	// The rest is for a virtual machine, which has Stream in place of that socket. Greet returns when its relay is up.
	Stream net.Conn
	Greet  func(io.ReadWriter) error
	// FileServer, Files and Numbers are as in pid1.Launch. The kernel takes over Stream and Files.
	FileServer []string
	Files      []*os.File
	Numbers    []int
}

type kernel struct {
	*tunnel
	boot Boot
	jail backend.Jail
	init *pid1.Conn
	// log takes what the kernel's program prints.
	log *os.File
}

// Start has the jail's PID 1 run the kernel, and waits for the relay to connect.
func (b Boot) Start(j backend.Jail) (_ backend.Kernel, err error) {
	defer wire.CloseAll(b.Files)
	init, far, err := pid1.NewConn()
	if err != nil {
		return nil, err
	}
	defer far.Close()
	k, allowed := &kernel{boot: b, jail: j, init: init}, min(cmp.Or(b.Timeout, bootTimeout), bootTimeout)
	defer func() {
		if err != nil {
			k.Close()
		}
	}()
	await, giveUp, err := b.listen(time.Now().Add(allowed), j.Top)
	if err != nil {
		return nil, err
	}
	defer giveUp()
	console, err := k.launch()
	if wire.CloseAll(b.Files); err != nil {
		return nil, err
	}
	go k.followHost(giveUp)
	stream, err := await()
	if os.IsTimeout(err) {
		return nil, k.explain(fmt.Sprint("did not start within ", allowed), err)
	} else if err != nil {
		return nil, k.explain("did not start", err)
	}
	if j.SharesNetwork {
		j.Resolve = nil
	}
	k.tunnel, err = newTunnel(stream, far, console, j.Resolve)
	return k, err
}

// listen returns a function that waits for the relay, and one that ends that wait.
func (b Boot) listen(deadline time.Time, top string) (await func() (net.Conn, error), giveUp func(), err error) {
	if b.Stream != nil {
		greet := func() (net.Conn, error) {
			return b.Stream, cmp.Or(b.Greet(b.Stream), b.Stream.SetDeadline(time.Time{}))
		}
		return greet, func() {}, b.Stream.SetDeadline(deadline) // the stream ends with the monitor
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: top + pid1.GuestSocket})
	if err != nil {
		return nil, nil, err
	}
	return listener.Accept, func() { _ = listener.Close() }, listener.SetDeadline(deadline)
}

func (k *kernel) openLog() error {
	fd, err := unix.MemfdCreate("box-kernel-log", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return err
	}
	k.log = os.NewFile(uintptr(fd), "log")
	if err = k.log.Truncate(largestLog); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_GROW)
	}
	return err
}

func (k *kernel) launch() (console os.FileInfo, err error) {
	if err := k.openLog(); err != nil {
		return nil, err
	}
	noInput, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer noInput.Close()
	_ = writer.Close()
	launch := pid1.Launch{
		Args: k.boot.Args, Dir: "/", Env: append([]string{"HOME=/"}, k.boot.Env...), StartsKernel: true, IDs: idmap.Single(idmap.IDs{}, idmap.IDs{}), Filter: k.jail.Filter,
		Stdio: [3]*os.File{noInput, k.log, k.log}, FileServer: k.boot.FileServer, Descriptors: k.boot.Files, Numbers: k.boot.Numbers,
	}
	if k.jail.User != nil {
		launch.IDs, launch.User = k.jail.IDs, k.jail.User
	}
	if terminal := k.jail.Console; terminal != nil {
		launch.Stdio = [3]*os.File{terminal, terminal, terminal}
		if console, err = terminal.Stat(); err != nil {
			return nil, err
		}
	}
	launch.Cgroups, err = k.jail.Group.JoinFiles()
	defer wire.CloseAll(launch.Cgroups)
	if err != nil {
		return nil, err
	}
	return console, k.jail.Init.Launch(launch)
}

// followHost handles the messages of the jail's own PID 1. If the kernel exits, it ends the wait for the relay.
func (k *kernel) followHost(giveUp func()) {
	defer giveUp()
	for {
		event, err := k.jail.Init.Receive()
		switch e := event.(type) {
		case pid1.Filtered:
			if e.Listener != nil {
				go k.jail.Assist(e.Listener)
			}
		case pid1.TerminalSignal:
			_ = k.init.SignalForeground(e.Signal) // a key may come too early or too late
		case pid1.Failed:
			_, _ = fmt.Fprintln(k.log, e)
		}
		if _, exited := event.(pid1.Exited); exited || err != nil {
			return
		}
	}
}

func (k *kernel) explain(what string, cause error) error {
	if k.jail.Group.MemoryHit() {
		return fmt.Errorf("%s %s: it needs more memory than limits.memory allows; raise it with --memory", k.boot.Name, what)
	}
	if errors.Is(cause, errProtocol) {
		return fmt.Errorf("%s %s: %w", k.boot.Name, what, cause)
	}
	said, _ := io.ReadAll(io.NewSectionReader(k.log, 0, largestLog))
	silence := filepath.Base(k.boot.Args[0]) + " gave no reason"
	if k.jail.Console != nil {
		silence += ", or gave it on the terminal"
	}
	return fmt.Errorf("%s %s: %s", k.boot.Name, what, cmp.Or(quote(said, k.boot.Noise), silence))
}

// quote makes one printable line of a log, which the guest may have written. It leaves out the dump that follows a panic.
func quote(log []byte, noise []string) string {
	var lines []string
	for line := range strings.Lines(string(bytes.Trim(log, "\x00"))) {
		words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) // guard: a guest's log stays text
		if len(words) > 0 && !slices.Contains(noise, words[0]) {
			lines = append(lines, strings.ToValidUTF8(strings.Join(words, " "), "?"))
		}
		if strings.Contains(line, "Kernel panic") {
			break
		}
	}
	return fmt.Sprintf("%.*s", quotedLog, strings.Join(lines, " / "))
}

func (k *kernel) Init() *pid1.Conn   { return k.init }
func (k *kernel) Warnings() []string { return k.boot.Warnings }

func (k *kernel) Failure() error {
	select {
	case <-k.ended:
		return k.explain("ended before the command did", k.err)
	default:
		return k.explain("ended before the command did", nil)
	}
}

// Close returns when the kernel's processes are gone, since until then they can write files for the command.
func (k *kernel) Close() {
	k.jail.Init.Stop()
	_, _ = k.init.Close(), k.log.Close()
	if k.boot.Stream != nil {
		_ = k.boot.Stream.Close()
	}
}
