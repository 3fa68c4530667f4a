package cgroup

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	systemdbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

const scopeTimeout = 10 * time.Second

// enterScope has systemd move this process into a delegated scope, and returns
// the scope's folder. The scope, and its counters, last as long as the process.
func enterScope(request Request) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), scopeTimeout)
	defer cancel()
	manager, err := systemdbus.NewConnection(func() (*dbus.Conn, error) { return dialBus(ctx, request.RuntimeDir) })
	if err != nil {
		return "", fmt.Errorf("the caller's systemd cannot be reached: %w", err)
	}
	defer manager.Close()
	done := make(chan string, 1)
	_, err = manager.StartTransientUnitContext(ctx, request.Name+".scope", "fail", []systemdbus.Property{
		systemdbus.PropDescription("box run"),
		systemdbus.PropPids(uint32(os.Getpid())),
		// Delegation also keeps systemd from stopping the scope after one OOM kill.
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}, done)
	if err != nil {
		return "", fmt.Errorf("systemd refused a scope: %w", err)
	}
	select {
	case result := <-done:
		if result != "done" {
			return "", fmt.Errorf("systemd could not start a scope: %s", result)
		}
		return ownV2()
	case <-ctx.Done():
		return "", fmt.Errorf("systemd did not start a scope within %s", scopeTimeout)
	}
}

// dialBus connects by hand. In a user namespace the cgroups library would run
// busctl to learn the uid, and godbus would start a bus where there is none.
func dialBus(ctx context.Context, runtimeDir string) (*dbus.Conn, error) {
	uid := strconv.Itoa(os.Geteuid())
	path := cmp.Or(runtimeDir, "/run/user/"+uid) + "/bus"
	if uid == "0" {
		path = "/run/dbus/system_bus_socket"
	}
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		return nil, err
	}
	bus, err := dbus.NewConn(socket, dbus.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	if err := bus.Auth([]dbus.Auth{dbus.AuthExternal(uid)}); err != nil {
		return nil, err
	}
	return bus, bus.Hello()
}
