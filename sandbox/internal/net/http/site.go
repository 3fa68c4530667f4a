package http

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	"box/sandbox/internal/net/rules"
	"box/sandbox/internal/net/secrets"
	"box/sandbox/internal/net/tcp"
	"box/sandbox/internal/wire"
)

const (
	idleTime        = 90 * time.Second
	transportBuffer = 2 << 10
)

// site forwards one connection's requests to one server.
type site struct {
	*session
	target, named rules.Target
	transport     *http.Transport
	// secrets is empty unless the transport verifies that the server is named.
	secrets secrets.Secrets
	mask    secrets.Mask
	madeFor *sealed
}

func (t *session) newSite(target, named rules.Target, isHTTP2 bool) *site {
	s := &site{session: t, target: target, named: named, madeFor: t.sealed.Load()}
	s.transport = &http.Transport{
		DialContext: s.dialServer, Protocols: new(http.Protocols), DisableCompression: true, MaxResponseHeaderBytes: 4 * tcp.MaxGreeting,
		TLSHandshakeTimeout: tcp.DialTime, ExpectContinueTimeout: time.Second, IdleConnTimeout: idleTime, MaxIdleConnsPerHost: maxStreams,
		ReadBufferSize: transportBuffer, WriteBufferSize: transportBuffer,
	}
	s.transport.Protocols.SetHTTP1(true)
	if t.client.IsTLS {
		s.transport.Protocols.SetHTTP2(true)
		s.transport.TLSClientConfig = &tls.Config{ServerName: named.Host(), RootCAs: t.Roots()} // guard: verified TLS
		s.secrets = s.madeFor.secretsFor(named)
		s.mask = s.secrets.Mask()
		// The transport then unpacks what it gets, so that it can be masked.
		s.transport.DisableCompression = len(s.secrets) == 0
	} else if via, _ := t.Proxies.Serving(target); via != nil && target.Port == 80 && !tcp.IsSOCKS(via) {
		s.transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: via.Host, User: via.User})
	} else if isHTTP2 {
		s.transport.Protocols.SetHTTP1(false)
		s.transport.Protocols.SetUnencryptedHTTP2(true)
	}
	return s
}

// dialServer dials the target that was judged, whatever address the request names.
func (s *site) dialServer(ctx context.Context, _, _ string) (net.Conn, error) {
	server, err := s.Dial(ctx, s.target, s.transport.Proxy == nil)
	if err != nil {
		return nil, err
	}
	return &serverConn{server, wire.CloseWith(s.Context, server)}, nil
}

type serverConn struct {
	*tcp.Upstream
	closeNow func()
}

func (c *serverConn) Close() error {
	c.closeNow()
	return nil
}

func (c *serverConn) CloseWrite() error { return tcp.CloseWrite(c.Conn) }

type buffers struct{ sync.Pool }

var copyBuffers = &buffers{sync.Pool{New: func() any { return new([32 << 10]byte) }}}

func (b *buffers) Get() []byte     { return b.Pool.Get().(*[32 << 10]byte)[:] }
func (b *buffers) Put(used []byte) { b.Pool.Put((*[32 << 10]byte)(used)) }

func (s *site) forward(reply http.ResponseWriter, request *http.Request) {
	if request.ProtoMajor == 1 {
		// A client that has closed its sending half still wants the answer.
		request = request.WithContext(s.client.Context)
		_ = http.NewResponseController(reply).EnableFullDuplex()
	}
	send := func(out *http.Request) (*http.Response, error) {
		switch {
		case !s.client.IsTLS:
			return s.fetchPlain(reply, out)
		case len(s.secrets) > 0:
			return s.fetchSealed(out)
		}
		return s.transport.RoundTrip(out)
	}
	proxy := &httputil.ReverseProxy{
		Rewrite: s.rewrite, Transport: roundTripper(send), FlushInterval: -1, BufferPool: copyBuffers, ErrorLog: silent,
		ErrorHandler: func(reply http.ResponseWriter, _ *http.Request, err error) {
			if !errors.As(err, new(*rules.Refusal)) {
				err = errors.New(s.mask.Text(err.Error()))
			}
			if request.Context().Err() == nil {
				s.fail(reply, err)
			}
		},
	}
	// ReverseProxy aborts a response that the server cut short only if the context has an http.Server.
	request = request.WithContext(context.WithValue(request.Context(), http.ServerContextKey, &http.Server{}))
	proxy.ServeHTTP(untouched{reply}, request)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (send roundTripper) RoundTrip(request *http.Request) (*http.Response, error) {
	return send(request)
}

// untouched keeps the HTTP server from adding fields that the real one left out.
type untouched struct{ http.ResponseWriter }

func (u untouched) Unwrap() http.ResponseWriter { return u.ResponseWriter }

func (u untouched) WriteHeader(status int) {
	for _, name := range []string{"Content-Type", "Date"} {
		if _, set := u.Header()[name]; !set {
			u.Header()[name] = nil
		}
	}
	u.ResponseWriter.WriteHeader(status)
}

func (s *site) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery, r.Out.URL.User = "http", s.target.HostPort(), r.In.URL.RawQuery, nil
	if s.client.IsTLS {
		r.Out.URL.Scheme = "https"
	}
	restricted := s.Rules.Load().Restricts(s.named) || s.Rules.Load().Restricts(s.target)
	// An HTTP proxy dials what the Host field says, port included.
	if s.transport.Proxy != nil {
		r.Out.Host = strings.TrimSuffix(s.target.HostPort(), ":80")
		r.Out.URL.Opaque = ""
	} else if raw, _, _ := strings.Cut(r.In.RequestURI, "?"); !restricted && strings.HasPrefix(raw, "/") && !strings.HasPrefix(raw, "//") {
		r.Out.URL.Opaque = raw // else it may be escaped anew
	}
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, set := r.In.Header[name]; set && !restricted {
			r.Out.Header[name] = values
		}
	}
}
