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
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/backend"
	"box/sandbox/internal/jail/idmap"
	"box/sandbox/internal/jail/pid1"
	"box/sandbox/internal/wire"
)

// bootTimeout is far longer than a kernel takes, even on an emulated CPU.
const bootTimeout = 2 * time.Minute

// Boot describes how to start a guest kernel.
type Boot struct {
	// Name is the kernel's, for messages.
	Name string
	// Args run in the jail's outer root. That program must start box on the kernel with
	// pid1.GuestEnv, and connect it to pid1.GuestSocket. It gets the jail's Console, if any, as its streams.
	Args     []string
	Warnings []string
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
func (b Boot) Start(j backend.Jail) (backend.Kernel, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: j.Top + pid1.GuestSocket})
	if err != nil {
		return nil, err
	}
	defer func() { _ = listener.Close() }()
	init, far, err := pid1.NewConn()
	if err != nil {
		return nil, err
	}
	defer far.Close()
	k := &kernel{boot: b, jail: j, init: init}
	console, err := k.launch()
	if err := errors.Join(err, listener.SetDeadline(time.Now().Add(bootTimeout))); err != nil {
		k.Close()
		return nil, err
	}
	go k.followHost(listener)
	stream, err := listener.Accept()
	if err != nil {
		defer k.Close()
		return nil, k.explain("did not start")
	}
	if j.SharesNetwork {
		j.Resolve = nil
	}
	k.tunnel, err = newTunnel(stream, far, console, j.Resolve)
	return k, err
}

func (k *kernel) launch() (console os.FileInfo, err error) {
	fd, err := unix.MemfdCreate("box-kernel-log", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	k.log = os.NewFile(uintptr(fd), "log")
	streams := k.log
	if k.jail.Console != nil {
		streams = k.jail.Console
		console, err = streams.Stat()
	}
	cgroups, joinErr := k.jail.Group.JoinFiles()
	defer wire.CloseAll(cgroups)
	if err = cmp.Or(err, joinErr); err != nil {
		return nil, err
	}
	return console, k.jail.Init.Launch(pid1.Launch{
		Args: k.boot.Args, Dir: "/", Env: []string{"HOME=/"}, StartsKernel: true, IDs: idmap.Single(idmap.IDs{}, idmap.IDs{}),
		Filter: k.jail.Filter, Stdio: [3]*os.File{streams, streams, streams}, Cgroups: cgroups,
	})
}

// followHost handles the messages of the jail's own PID 1. If the kernel exits, it ends the wait for the relay.
func (k *kernel) followHost(listener io.Closer) {
	defer func() { _ = listener.Close() }()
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

func (k *kernel) explain(what string) error {
	if k.jail.Group.MemoryHit() {
		return fmt.Errorf("%s %s: it needs more memory than limits.memory allows; raise it with --memory", k.boot.Name, what)
	}
	said, _ := io.ReadAll(io.NewSectionReader(k.log, 0, 1000))
	return fmt.Errorf("%s %s: %s", k.boot.Name, what,
		cmp.Or(string(bytes.TrimSpace(said)), filepath.Base(k.boot.Args[0])+" gave no reason, or gave it on the terminal"))
}

func (k *kernel) Init() *pid1.Conn   { return k.init }
func (k *kernel) Warnings() []string { return k.boot.Warnings }
func (k *kernel) Failure() error     { return k.explain("ended before the command did") }

// Close returns when the kernel's processes are gone, since until then they can write files for the command.
func (k *kernel) Close() {
	k.jail.Init.Stop()
	_, _ = k.init.Close(), k.log.Close()
}
