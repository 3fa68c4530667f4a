package resident

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"box/sandbox"
)

const (
	// briefIdle is how long a dispatcher that nobody asked for outlasts its last client.
	briefIdle = 2 * time.Minute
	// stopTimeout is how long a dispatcher has to exit.
	stopTimeout = 2 * time.Second
)

// errConfined is there because two Landlock or seccomp sandboxes cannot be told apart from outside. Both need that flag.
var errConfined = errors.New("box is running with no-new-privileges, as in another sandbox, and cannot tell which callers share that; run it outside")

// openFolder opens the dispatcher's folder. That process holds a lock on it.
func openFolder(create bool) (*os.File, error) {
	state, _, err := sandbox.OwnFolders()
	if err == nil && create {
		// This makes the state folder, and checks that it is the caller's alone.
		if _, err = sandbox.TrustStore(); err == nil {
			err = os.MkdirAll(filepath.Join(state, folderName), 0o700)
		}
	}
	if err != nil {
		return nil, err
	}
	return os.Open(filepath.Join(state, folderName))
}

// Warm starts a dispatcher that keeps templates, in place of any other, and returns their folder.
func Warm(idle time.Duration) (templates string, err error) {
	if _, err := Stop(); err != nil {
		return "", err
	}
	folder, err := openFolder(true)
	if err != nil {
		return "", err
	}
	defer folder.Close()
	// With a new name, a runner that outlasts an earlier dispatcher cannot leave a template of its context here.
	templates = filepath.Join(folder.Name(), strings.ToLower(rand.Text()[:10]))
	return templates, startDispatcher(folder, options{templates, idle})
}

// Linger starts a dispatcher for the next commands of named boxes, unless there is one. They work without it too.
func Linger() {
	if folder, err := openFolder(true); err == nil {
		_ = startDispatcher(folder, options{idle: briefIdle})
		_ = folder.Close()
	}
}

// startDispatcher listens first, so that clients can connect while that process boots.
func startDispatcher(folder *os.File, o options) error {
	if confined, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); confined != 0 { // guard: no dispatcher in another sandbox
		return errConfined
	}
	if personality, _, _ := unix.RawSyscall(unix.SYS_PERSONALITY, readPersonality, 0, 0); personality != 0 {
		return errors.New("box is running under setarch, which every command would inherit; run it without")
	}
	if unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return errors.New("another box has just started a dispatcher; try again")
	}
	empty(folder.Name())
	if o.templates != "" {
		if err := os.Mkdir(o.templates, 0o700); err != nil {
			return err
		}
	}
	listener, err := net.ListenUnix("unixpacket", address(folder))
	if err != nil {
		return fmt.Errorf("listen in %s: %w", folder.Name(), err)
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close() //nolint:errcheck // the dispatcher has its own copy
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	_, err = o.start(dispatcherName, socket, folder)
	return err
}

// empty removes a dispatcher's socket and those of its templates. Each process ends once its socket and its commands have.
func empty(folder string) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		_ = os.RemoveAll(filepath.Join(folder, entry.Name()))
	}
}

// Stop ends the dispatcher and its templates, and reports whether it kept any. Commands that are running go on.
func Stop() (wasWarm bool, err error) {
	folder, err := openFolder(false)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer folder.Close()
	isRunning := func() bool { return unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil }
	wasWarm = isRunning() && hasTemplates(folder)
	empty(folder.Name())
	for deadline := time.Now().Add(stopTimeout); isRunning() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	// The lock of one that is stuck goes with its folder.
	return wasWarm, os.RemoveAll(folder.Name())
}

func hasTemplates(folder *os.File) bool {
	entries, _ := os.ReadDir(folder.Name())
	return len(entries) > 1
}

// StopLingering undoes Linger.
func StopLingering() {
	if folder, err := openFolder(false); err == nil {
		defer folder.Close()
		if !hasTemplates(folder) {
			_, _ = Stop() // else it exits when it is idle
		}
	}
}
