// Package http serves the connections in which box must see each request: plain HTTP, and
// TLS to a host that has a secret or an HTTP rule.
package http

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"box/policy"
	"box/sandbox/internal/net/rules"
	"box/sandbox/internal/net/secrets"
	"box/sandbox/internal/net/tcp"
)

const (
	maxRequests = 1024
	maxStreams  = 100
)

var errFull = &rules.Refusal{Target: fmt.Sprintf("an HTTP request beyond %d or %d MB at once", maxRequests, maxMemory>>20)}

var silent = log.New(io.Discard, "", 0)

// Server is a tcp.Inspector.
type Server struct {
	*tcp.Server
	authority *secrets.Authority
	sealed    atomic.Pointer[sealed]
	requests  atomic.Int64
	memory    memory
	tuning    sync.Once
}

// NewServer needs an authority if there are secrets or HTTP rules.
func NewServer(core *tcp.Server, authority *secrets.Authority) *Server {
	return &Server{Server: core, authority: authority}
}

// sealed is some secrets, each with its hosts.
type sealed struct {
	secrets secrets.Secrets
	hosts   []rules.Hosts
}

// SetSecrets must come before the first connection. A later call holds from each connection's next request on.
func (w *Server) SetSecrets(all secrets.Secrets) {
	s := &sealed{secrets: all}
	for _, secret := range all {
		hosts, _ := policy.ParseRules(secret.Hosts...) // without hosts, it goes nowhere
		s.hosts = append(s.hosts, hosts)
	}
	w.sealed.Store(s)
}

// HasSecrets reports whether any secret may be sent to a target.
func (w *Server) HasSecrets(target rules.Target) bool {
	return len(w.sealed.Load().secretsFor(target)) > 0
}

func (s *sealed) secretsFor(target rules.Target) (secrets secrets.Secrets) {
	for i, hosts := range s.hosts {
		if hosts.Covers(target) { // guard: a secret's hosts
			secrets = append(secrets, s.secrets[i])
		}
	}
	return secrets
}

// session is the requests on one connection.
type session struct {
	*Server
	client *tcp.Client
	mu     sync.Mutex
	site   *site
	// handled counts the client's requests, and active those in progress.
	handled, active atomic.Int64
}

// clientConn lets the HTTP server say when it has done with a connection.
type clientConn struct {
	net.Conn
	*session
	read   atomic.Int64
	full   atomic.Bool
	closed chan struct{}
	once   sync.Once
}

func (c *clientConn) Read(into []byte) (int, error) {
	n, err := c.client.Read(into)
	if c.read.Add(int64(n)); n > 0 && c.active.Load() == 0 && c.memory.isFull() {
		c.full.Store(true)
		return 0, net.ErrClosed
	}
	if errors.Is(err, io.EOF) {
		c.HalfClosed(c.client)
	}
	return n, err
}

func (c *clientConn) CloseWrite() error { return c.client.CloseWrite() }

func (c *clientConn) Close() error {
	c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// oneConnection is a listener that ends with the only connection it has.
type oneConnection struct {
	next   net.Conn
	closed <-chan struct{}
}

func (l *oneConnection) Accept() (conn net.Conn, err error) {
	if conn, l.next = l.next, nil; conn == nil {
		<-l.closed
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (*oneConnection) Close() error   { return nil }
func (*oneConnection) Addr() net.Addr { return &net.TCPAddr{} }

// Serve takes a connection to its end.
func (w *Server) Serve(c *tcp.Client) error {
	// Requests leave much garbage, and a thousand connections must stay small.
	w.tuning.Do(func() { debug.SetGCPercent(50) })
	defer w.memory.enter()()
	t := &session{Server: w, client: c}
	conn := &clientConn{Conn: c.TCPConn, session: t, closed: make(chan struct{})}
	server := &http.Server{
		Handler: t, ErrorLog: silent, ReadHeaderTimeout: tcp.GreetingTime, MaxHeaderBytes: tcp.MaxGreeting, DisableGeneralOptionsHandler: true,
		Protocols: new(http.Protocols), HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 16 << 10, MaxReceiveBufferPerConnection: 128 << 10},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(c.IsTLS)
	server.Protocols.SetUnencryptedHTTP2(!c.IsTLS)
	listener := &oneConnection{next: conn, closed: conn.closed}
	if c.IsTLS {
		secured, err := w.terminate(conn, c.Named)
		if err != nil {
			return err
		}
		listener.next = secured
	}
	_ = server.Serve(listener) // it always ends in an error
	t.mu.Lock()
	defer t.mu.Unlock()
	t.leaveSite()
	if conn.full.Load() {
		return errFull
	}
	if read := conn.read.Load(); t.handled.Load() == 0 && (read > tcp.MaxGreeting || read > 0 && !c.IsTLS) {
		return &rules.Refusal{Target: c.Target.HostPort() + " without a valid HTTP request of at most 64 KB"}
	}
	return nil
}

func (w *Server) terminate(conn net.Conn, named rules.Target) (*tls.Conn, error) {
	certificate, err := w.authority.Issue(named.Host())
	if err != nil {
		return nil, err
	}
	secured := tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true})
	_ = conn.SetDeadline(time.Now().Add(tcp.GreetingTime))
	if err := secured.Handshake(); err != nil {
		return nil, fmt.Errorf("a client broke off TLS to %s, where box stands in for the server; it must speak HTTP and trust $SSL_CERT_FILE", named.HostPort())
	}
	return secured, conn.SetDeadline(time.Time{})
}

func (t *session) ServeHTTP(reply http.ResponseWriter, request *http.Request) {
	t.handled.Add(1)
	t.active.Add(1)
	defer t.active.Add(-1)
	defer t.requests.Add(-1)
	if t.requests.Add(1) > maxRequests && !t.Evict() || t.memory.isFull() && !t.Evict() {
		t.fail(reply, errFull)
		return
	}
	target, named, err := t.destinationOf(request)
	if err == nil {
		err = t.checkRequest(request, target, named)
	}
	if err != nil {
		// Some clients miss an answer that comes while they are still sending.
		if request.ContentLength > 0 && request.Header.Get("Expect") == "" {
			_, _ = io.CopyN(io.Discard, request.Body, tcp.MaxGreeting)
		}
		t.fail(reply, err)
		return
	}
	t.siteFor(target, named, request).forward(reply, request)
}

func (t *session) destinationOf(request *http.Request) (target, named rules.Target, err error) {
	c := t.client
	if request.Host == "" { // HTTP/1.0 // guard: the Host of each request
		return c.Target, c.Named, nil
	}
	target, named, err = t.Follow(c.Target, (&url.URL{Host: request.Host}).Hostname())
	if err == nil && c.IsTLS && named != c.Named { // guard: no other site inside TLS
		err = &rules.Refusal{Target: named.String() + " inside TLS to " + c.Named.String()}
	}
	return target, named, err
}

// overrides ask a server to read another method or path than the request's own.
var overrides = []string{"X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override", "X-Original-URL", "X-Rewrite-URL"}

func (t *session) checkRequest(request *http.Request, targets ...rules.Target) error {
	method := request.Method
	if method == http.MethodConnect { // guard: no CONNECT
		return &rules.Refusal{Target: "CONNECT through " + targets[0].String()}
	}
	// Any other upgrade, such as h2c, would carry requests that box cannot see.
	if upgrade := request.Header.Values("Upgrade"); len(upgrade) == 1 && strings.EqualFold(upgrade[0], "websocket") && method == http.MethodGet {
		method = rules.WebSocket
	} else {
		request.Header.Del("Upgrade") // guard: no other upgrade
	}
	for _, target := range targets {
		if !t.Rules.Load().Restricts(target) {
			continue
		}
		if refusal := t.Rules.Load().CheckRequest(target, method, request.URL); refusal != nil {
			return refusal
		}
		for _, name := range overrides { // guard: no method override
			request.Header.Del(name)
			request.Header.Del(strings.ReplaceAll(name, "-", "_"))
		}
	}
	return nil
}

// fail tells the client what the receipt will say.
func (t *session) fail(reply http.ResponseWriter, cause error) {
	t.Note(cause)
	status, text := http.StatusBadGateway, cause.Error()
	if refusal := (*rules.Refusal)(nil); errors.As(cause, &refusal) {
		status, text = http.StatusForbidden, refusal.Error()
	}
	http.Error(reply, "box: "+text, status)
}

func (t *session) siteFor(target, named rules.Target, request *http.Request) *site {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.site == nil || t.site.target != target || t.site.named != named || t.site.madeFor != t.sealed.Load() { // guard: a login ends on an open connection too
		t.leaveSite()
		t.site = t.newSite(target, named, request.ProtoMajor == 2)
	}
	return t.site
}

// leaveSite needs t.mu.
func (t *session) leaveSite() {
	if t.site != nil {
		t.site.transport.CloseIdleConnections()
	}
}
