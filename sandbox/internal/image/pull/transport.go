package pull

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// silenceTimeout is how long a registry may send nothing. The run's own timeout does not cover a pull.
const silenceTimeout = 30 * time.Second

var errPlainHTTP = errors.New("box uses plain HTTP only on loopback, since it would show your login to the network")

// guardedTransport keeps the library from falling back to HTTP, as it would for any private address.
type guardedTransport struct{ http.RoundTripper }

func newTransport() http.RoundTripper {
	inner := remote.DefaultTransport.(*http.Transport).Clone()
	dial := inner.DialContext
	inner.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return timeoutConn{conn, silenceTimeout}, nil
	}
	return guardedTransport{inner}
}

func (t guardedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if host := request.URL.Hostname(); request.URL.Scheme != "https" && host != "localhost" && !net.ParseIP(host).IsLoopback() { // guard: a registry uses TLS
		return nil, errPlainHTTP
	}
	response, err := t.RoundTripper.RoundTrip(request)
	if err != nil || !leadsToOwnStore(request, response) {
		return response, err
	}
	// The library refuses every redirect to a private address. The registry's login does not go along.
	_ = response.Body.Close()
	next, err := http.NewRequestWithContext(request.Context(), http.MethodGet, response.Header.Get("Location"), nil)
	if err != nil {
		return nil, err
	}
	return t.RoundTripper.RoundTrip(next)
}

// leadsToOwnStore reports a redirect, over TLS, from a registry on a private network to an address on one, as a company's object store has.
func leadsToOwnStore(request *http.Request, response *http.Response) bool {
	location, err := response.Location()
	if err != nil || response.StatusCode/100 != 3 || request.Method != http.MethodGet || location.Scheme != "https" || location.Hostname() == request.URL.Hostname() {
		return false
	}
	if to, _ := netip.ParseAddr(location.Hostname()); !to.IsPrivate() {
		return false
	}
	from, _ := net.DefaultResolver.LookupNetIP(request.Context(), "ip", request.URL.Hostname())
	return len(from) > 0 && !slices.ContainsFunc(from, func(a netip.Addr) bool { return !a.IsPrivate() && !a.IsLoopback() }) // guard: a public registry leads to no private address
}

// timeoutConn fails a read that gets nothing within the timeout.
type timeoutConn struct {
	net.Conn
	timeout time.Duration
}

func (c timeoutConn) Read(into []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(into)
}
