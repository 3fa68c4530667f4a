package gateway

import (
	"crypto/tls"
	"crypto/x509"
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
)

const (
	maxRequests = 1024
	maxStreams  = 100
)

var errWebFull = &rules.Refusal{Target: fmt.Sprintf("an HTTP request beyond %d or %d MB at once", maxRequests, maxWebMemory>>20)}

var silent = log.New(io.Discard, "", 0)

// web serves the connections whose every request box must see: plain HTTP, and
// TLS to a host that has a secret or an HTTP rule.
type web struct {
	*Gateway
	roots       func() *x509.CertPool
	secretHosts []rules.Hosts
	requests    atomic.Int64
	memory      webMemory
}

func (g *Gateway) newWeb() *web {
	// Requests leave much garbage, and a thousand connections must stay small.
	debug.SetGCPercent(50)
	w := &web{Gateway: g}
	w.roots = sync.OnceValue(func() *x509.CertPool { return secrets.Roots(g.Host.Authorities) })
	for _, secret := range g.Host.Secrets {
		hosts, _ := policy.ParseRules(secret.Hosts...) // without hosts, it goes nowhere
		w.secretHosts = append(w.secretHosts, hosts)
	}
	return w
}

func (w *web) secretsFor(target rules.Target) (secrets secrets.Secrets) {
	for i, hosts := range w.secretHosts {
		if hosts.Covers(target) { // guard: a secret's hosts
			secrets = append(secrets, w.Host.Secrets[i])
		}
	}
	return secrets
}

// conversation is the requests on one connection.
type conversation struct {
	*web
	client *client
	mu     sync.Mutex
	site   *site
	// handled counts the client's requests, and active those in progress.
	handled, active atomic.Int64
}

// webConn lets the HTTP server say when it has done with a connection.
type webConn struct {
	net.Conn
	*conversation
	read   atomic.Int64
	full   atomic.Bool
	closed chan struct{}
	once   sync.Once
}

func (c *webConn) Read(into []byte) (int, error) {
	n, err := c.client.Read(into)
	if c.read.Add(int64(n)); n > 0 && c.active.Load() == 0 && c.memory.isFull() {
		c.full.Store(true)
		return 0, net.ErrClosed
	}
	if errors.Is(err, io.EOF) {
		c.halfClosed.add(c.client.visit)
		time.AfterFunc(burstTime, c.client.sent)
	}
	return n, err
}

func (c *webConn) CloseWrite() error { return c.client.CloseWrite() }

func (c *webConn) Close() error {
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

func (w *web) serve(c *client) error {
	defer w.memory.enter()()
	talk := &conversation{web: w, client: c}
	conn := &webConn{Conn: c.TCPConn, conversation: talk, closed: make(chan struct{})}
	server := &http.Server{
		Handler: talk, ErrorLog: silent, ReadHeaderTimeout: greetingTime, MaxHeaderBytes: maxGreeting, DisableGeneralOptionsHandler: true,
		Protocols: new(http.Protocols), HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 16 << 10, MaxReceiveBufferPerConnection: 128 << 10},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(c.isTLS)
	server.Protocols.SetUnencryptedHTTP2(!c.isTLS)
	listener := &oneConnection{next: conn, closed: conn.closed}
	if c.isTLS {
		secured, err := w.terminate(conn, c.named)
		if err != nil {
			return err
		}
		listener.next = secured
	}
	_ = server.Serve(listener) // it always ends in an error
	talk.mu.Lock()
	defer talk.mu.Unlock()
	talk.leaveSite()
	if conn.full.Load() {
		return errWebFull
	}
	if read := conn.read.Load(); talk.handled.Load() == 0 && (read > maxGreeting || read > 0 && !c.isTLS) {
		return &rules.Refusal{Target: c.target.HostPort() + " without a valid HTTP request of at most 64 KB"}
	}
	return nil
}

func (w *web) terminate(conn net.Conn, named rules.Target) (*tls.Conn, error) {
	certificate, err := w.Authority.Issue(named.Host())
	if err != nil {
		return nil, err
	}
	secured := tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true})
	_ = conn.SetDeadline(time.Now().Add(greetingTime))
	if err := secured.Handshake(); err != nil {
		return nil, fmt.Errorf("a client broke off TLS to %s, where box stands in for the server; it must speak HTTP and trust $SSL_CERT_FILE", named.HostPort())
	}
	return secured, conn.SetDeadline(time.Time{})
}

func (t *conversation) ServeHTTP(reply http.ResponseWriter, request *http.Request) {
	t.handled.Add(1)
	t.active.Add(1)
	defer t.active.Add(-1)
	defer t.requests.Add(-1)
	if t.requests.Add(1) > maxRequests && !t.halfClosed.evict() || t.memory.isFull() && !t.halfClosed.evict() {
		t.fail(reply, errWebFull)
		return
	}
	target, named, err := t.destinationOf(request)
	if err == nil {
		err = t.checkRequest(request, target, named)
	}
	if err != nil {
		// Some clients miss an answer that comes while they are still sending.
		if request.ContentLength > 0 && request.Header.Get("Expect") == "" {
			_, _ = io.CopyN(io.Discard, request.Body, maxGreeting)
		}
		t.fail(reply, err)
		return
	}
	t.siteFor(target, named, request).forward(reply, request)
}

func (t *conversation) destinationOf(request *http.Request) (target, named rules.Target, err error) {
	c := t.client
	if request.Host == "" { // HTTP/1.0 // guard: the Host of each request
		return c.target, c.named, nil
	}
	target, named, err = t.follow(c.target, (&url.URL{Host: request.Host}).Hostname())
	if err == nil && c.isTLS && named != c.named { // guard: no other site inside TLS
		err = &rules.Refusal{Target: named.String() + " inside TLS to " + c.named.String()}
	}
	return target, named, err
}

// overrides ask a server to read another method or path than the request's own.
var overrides = []string{"X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override", "X-Original-URL", "X-Rewrite-URL"}

func (t *conversation) checkRequest(request *http.Request, targets ...rules.Target) error {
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
		if !t.rules.Load().Restricts(target) {
			continue
		}
		if refusal := t.rules.Load().CheckRequest(target, method, request.URL); refusal != nil {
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
func (t *conversation) fail(reply http.ResponseWriter, cause error) {
	t.note(cause)
	status, text := http.StatusBadGateway, cause.Error()
	if refusal := (*rules.Refusal)(nil); errors.As(cause, &refusal) {
		status, text = http.StatusForbidden, refusal.Error()
	}
	http.Error(reply, "box: "+text, status)
}

func (t *conversation) siteFor(target, named rules.Target, request *http.Request) *site {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.site == nil || t.site.target != target || t.site.named != named {
		t.leaveSite()
		t.site = t.newSite(target, named, request.ProtoMajor == 2)
	}
	return t.site
}

// leaveSite needs t.mu.
func (t *conversation) leaveSite() {
	if t.site != nil {
		t.site.transport.CloseIdleConnections()
	}
}
