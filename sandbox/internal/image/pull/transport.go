package pull

import (
	"context"
	"errors"
	"net"
	"net/http"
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
	return t.RoundTripper.RoundTrip(request)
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
