// Package scope starts and stops the systemd units that give box a cgroup of its own.
package scope

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"strconv"
	"syscall"
	"time"

	systemdbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

const timeout = 10 * time.Second

// A Scope is the path of a bus's socket, a slash, and the unit's name.
type Scope string

// Named returns a scope of the caller's systemd. runtimeDir is their XDG_RUNTIME_DIR.
func Named(name, runtimeDir string) Scope {
	bus := cmp.Or(runtimeDir, "/run/user/"+strconv.Itoa(os.Geteuid())) + "/bus"
	if os.Geteuid() == 0 {
		bus = "/run/dbus/system_bus_socket"
	}
	return Scope(bus + "/" + name + Suffix)
}

// Suffix ends each Scope.
const Suffix = ".scope"

// Enter has systemd move this process into the scope, and delegate it. The scope, and its counters, last as long as the process.
func (s Scope) Enter() error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	manager, err := s.connect(ctx)
	if err != nil {
		return fmt.Errorf("the caller's systemd cannot be reached: %w", err)
	}
	defer manager.Close()
	done := make(chan string, 1)
	_, err = manager.StartTransientUnitContext(ctx, path.Base(string(s)), "fail", []systemdbus.Property{
		systemdbus.PropDescription("box run"),
		systemdbus.PropPids(uint32(os.Getpid())),
		// Delegation also keeps systemd from stopping the scope after one OOM kill.
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}, done)
	if err != nil {
		return fmt.Errorf("systemd refused a scope: %w", err)
	}
	select {
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("systemd could not start a scope: %s", result)
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("systemd did not start a scope within %s", timeout)
	}
}

// Stop is for a scope whose process was killed in Enter. Systemd keeps one that it made for a zombie, since it never sees that become empty.
// It fails if this process may not reach a systemd that is there, as the worker may not.
func (s Scope) Stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	manager, err := s.connect(ctx)
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil
	} else if err != nil {
		return err
	}
	defer manager.Close()
	_, _ = manager.StopUnitContext(ctx, path.Base(string(s)), "replace", nil) // most often there is no such unit
	return nil
}

func (s Scope) connect(ctx context.Context) (*systemdbus.Conn, error) {
	return systemdbus.NewConnection(func() (*dbus.Conn, error) { return dialBus(ctx, path.Dir(string(s))) })
}

// dialBus connects by hand. In a user namespace the cgroups library would run
// busctl to learn the uid, and godbus would start a bus where there is none.
func dialBus(ctx context.Context, address string) (*dbus.Conn, error) {
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: address})
	if err != nil {
		return nil, err
	}
	bus, err := dbus.NewConn(socket, dbus.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	if err := bus.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err != nil {
		return nil, err
	}
	return bus, bus.Hello()
}
