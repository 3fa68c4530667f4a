package tcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"time"

	"box/sandbox/internal/net/rules"
)

const (
	// DialTime bounds the making of a connection.
	DialTime = 30 * time.Second
	// ownAddressesAge is how long a list of this host's addresses is good for.
	ownAddressesAge = time.Second
)

// resolver is Go's own in every build: it finds a name that ends in a dot in
// /etc/hosts, and it ties up no thread.
var resolver = &net.Resolver{PreferGo: true}

// rooted adds a final dot, so that the resolver cannot append a search domain to a name that was checked.
func rooted(name string) string {
	if strings.Contains(name, ".") {
		return name + "."
	}
	return name
}

var own struct {
	sync.Mutex
	addresses []netip.Addr
	read      time.Time
}

func ownAddresses() ([]netip.Addr, error) {
	own.Lock()
	defer own.Unlock()
	if time.Since(own.read) < ownAddressesAge {
		return own.addresses, nil
	}
	list, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("cannot list this host's addresses: %w", err)
	}
	own.addresses, own.read = nil, time.Now()
	for _, entry := range list {
		if prefix, err := netip.ParsePrefix(entry.String()); err == nil {
			own.addresses = append(own.addresses, prefix.Addr())
		}
	}
	return own.addresses, nil
}

func (s *Server) checkAddress(target rules.Target, address netip.Addr) error {
	own, err := ownAddresses()
	if err != nil {
		return err
	}
	if refusal := s.Rules.Load().CheckAddress(target, address, own); refusal != nil {
		return refusal
	}
	return nil
}

// Dial connects to a target that was permitted. Without tunnel, a connection
// through the caller's proxy ends at the proxy, for plain HTTP.
func (s *Server) Dial(ctx context.Context, target rules.Target, tunnel bool) (*Upstream, error) {
	if err := s.HasRoomFor(target); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, DialTime)
	defer cancel()
	var conn net.Conn
	proxy, err := s.Proxies.Serving(target)
	if err == nil && proxy != nil {
		conn, err = s.dialByProxy(ctx, proxy, target, tunnel)
	} else if err == nil {
		conn, err = s.dialDirectly(ctx, target)
	}
	if err != nil {
		return nil, fmt.Errorf("could not reach %s: %w", target.HostPort(), err)
	}
	meter, err := s.Reached(target)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return &Upstream{conn, meter}, nil
}

// dialDirectly checks each address on the socket that is about to connect to
// it, so no second look-up can come between the two.
func (s *Server) dialDirectly(ctx context.Context, target rules.Target) (conn net.Conn, err error) {
	var refused struct {
		sync.Mutex
		first error
	}
	dialer := net.Dialer{Resolver: resolver, Control: func(_, address string, _ syscall.RawConn) error {
		at, err := netip.ParseAddrPort(address)
		if err == nil {
			err = s.checkAddress(target, at.Addr()) // guard: the address that a name leads to
		}
		refused.Lock()
		defer refused.Unlock()
		refused.first = cmp.Or(refused.first, err)
		return err
	}}
	if target.Name == rules.Localhost {
		conn, err = DialLoopback(ctx, &dialer, target.Port)
	} else {
		conn, err = dialer.DialContext(ctx, "tcp", rules.Target{Name: rooted(target.Name), Address: target.Address, Port: target.Port}.HostPort())
	}
	refused.Lock()
	defer refused.Unlock()
	if err != nil && refused.first != nil {
		return nil, refused.first
	}
	return conn, Brief(err)
}

// DialLoopback tries both families.
func DialLoopback(ctx context.Context, dialer *net.Dialer, port uint16) (net.Conn, error) {
	conn, err := dialer.DialContext(ctx, "tcp", fmt.Sprint("127.0.0.1:", port))
	if err == nil {
		return conn, nil
	}
	if conn, secondErr := dialer.DialContext(ctx, "tcp", fmt.Sprint("[::1]:", port)); secondErr == nil {
		return conn, nil
	}
	return nil, err
}

// Brief drops the addresses and ports that would make each warning a new one.
func Brief(err error) error {
	var errno syscall.Errno
	if lookup := (*net.DNSError)(nil); errors.As(err, &lookup) && lookup.IsNotFound {
		return errors.New("no such host")
	} else if lookup != nil {
		return errors.New("the host's resolver gave no answer")
	} else if errors.As(err, &errno) {
		return errno
	}
	return err
}
