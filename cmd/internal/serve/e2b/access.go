package e2b

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"

	"box/cmd/internal/serve/web"
	"box/sandbox"
)

// These headers name the sandbox and the port that a request is for.
const (
	IDHeader   = "E2b-Sandbox-Id"
	PortHeader = "E2b-Sandbox-Port"
)

const (
	envdPort, interpreterPort  = "49983", "49999"
	tokenHeader, trafficHeader = "X-Access-Token", "E2b-Traffic-Access-Token"
)

// IsOwnPort reports whether the server itself answers at a sandbox's port.
func IsOwnPort(port string) bool { return port == envdPort || port == interpreterPort }

// IsForSandbox reports whether a request shows a sandbox's token, or a signature, in place of the server's key.
func IsForSandbox(r *http.Request) bool {
	return r.Header.Get(IDHeader) != "" || r.URL.Path == "/files"
}

// call is a request to one sandbox, as one of its users.
type call struct {
	*instance
	box *sandbox.Box
	// user is "" for the sandbox's own. dir is where their relative paths start.
	user, dir string
}

type callKey struct{}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

// ServeSandbox answers for a sandbox's files, processes and interpreter.
func (a *API) ServeSandbox(w http.ResponseWriter, r *http.Request) error {
	id, port := r.Header.Get(IDHeader), cmp.Or(r.Header.Get(PortHeader), envdPort)
	if !IsOwnPort(port) {
		return a.Forward(w, r, id, port)
	}
	isSigned := r.URL.Path == "/files" && r.Header.Get(tokenHeader) == ""
	if isSigned {
		var err error
		if id, err = a.signer(r); err != nil {
			return err
		}
	}
	s, box, err := a.find(id, http.StatusBadGateway)
	if err != nil {
		return err
	}
	stored := s.record.Load()
	// For its contexts, the interpreter's client sends only the traffic token.
	forContexts := port == interpreterPort && strings.HasPrefix(r.URL.Path, "/contexts") && web.SameSecret(r.Header.Get(trafficHeader), stored.TrafficToken)
	if !isSigned && !forContexts && !web.SameSecret(r.Header.Get(tokenHeader), stored.Token) { // guard: a sandbox's token
		return web.Errorf(http.StatusUnauthorized, "the sandbox's access token is missing or wrong")
	}
	if err := a.checkIsolation(box); err != nil { // guard: an earlier server's sandbox has this one's isolation
		return err
	}
	release, err := s.enter()
	if err != nil {
		return err
	}
	defer release()
	// Terminals are typed into over one long body.
	if r.URL.Path == "/process.Process/StreamInput" {
		web.BePatient(r)
	}
	user, _, _ := r.BasicAuth()
	if r.URL.Path == "/files" {
		user = r.URL.Query().Get("username")
	}
	c := &call{instance: s, box: box}
	if err := c.become(r.Context(), user); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.WithValue(r.Context(), callKey{}, c))
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	map[string]http.Handler{envdPort: a.envd, interpreterPort: a.interpreter}[port].ServeHTTP(w, r.WithContext(ctx))
	return nil
}

// enter counts a call in, and wakes a sandbox that traffic is to resume.
func (s *instance) enter() (release func(), err error) {
	if r := s.record.Load(); r.Paused && !r.AutoResume {
		return nil, web.Errorf(http.StatusBadGateway, notFound+": it is paused, and connect resumes it")
	} else if r.Paused {
		if err := s.resume(defaultTimeout, true); err != nil {
			return nil, err
		}
	}
	return take(&s.calls, "open calls")
}

// signer returns the sandbox whose token signed a URL. The URL does not say which that is.
func (a *API) signer(r *http.Request) (string, error) {
	query, operation := r.URL.Query(), "write"
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		operation = "read"
	}
	expiry := query.Get("signature_expiration")
	for _, s := range a.list(a.sandboxes) {
		signed := strings.Join([]string{query.Get("path"), operation, query.Get("username"), s.record.Load().Token, expiry}, ":")
		sum := sha256.Sum256([]byte(strings.TrimSuffix(signed, ":")))
		if !web.SameSecret(query.Get("signature"), "v1_"+base64.RawStdEncoding.EncodeToString(sum[:])) { // guard: a URL's signature
			continue
		}
		if seconds, _ := strconv.ParseInt(expiry, 10, 64); expiry != "" && seconds < time.Now().Unix() { // guard: a signature's expiry
			return "", web.Errorf(http.StatusUnauthorized, "signature is already expired")
		}
		return s.id, nil
	}
	return "", web.Errorf(http.StatusUnauthorized, "the request has neither a sandbox's access token nor a valid signature")
}

// Forward leads a request, or a WebSocket, to a server in a sandbox.
func (a *API) Forward(w http.ResponseWriter, r *http.Request, id, spelledPort string) error {
	port, err := strconv.ParseUint(spelledPort, 10, 16)
	if err != nil {
		return web.Errorf(http.StatusBadRequest, "%.20q is no port", spelledPort)
	}
	s, box, err := a.find(id, http.StatusBadGateway)
	if err != nil {
		return web.Reply(w, web.AsError(err).Code, map[string]any{"code": web.AsError(err).Code, "message": err.Error(), "sandboxId": id})
	}
	stored := s.record.Load()
	if public := stored.Network.Public; public != nil && !*public && !web.SameSecret(r.Header.Get(trafficHeader), stored.TrafficToken) { // guard: a private sandbox's ports
		return web.Errorf(http.StatusForbidden, "the sandbox is not public; send its token as %s", trafficHeader)
	}
	release, err := s.enter()
	if err != nil {
		return err
	}
	defer release()
	proxy := httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			// The proxy has dropped what it cannot parse of the query, such as all around a semicolon.
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "http", "localhost", r.URL.RawQuery
			p.Out.Host = cmp.Or(strings.ReplaceAll(stored.Network.MaskHost, "${PORT}", spelledPort), r.Host)
			p.Out.Header.Del(tokenHeader)
			p.Out.Header.Del(trafficHeader)
			if p.Out.Header.Get(IDHeader) != "" { // guard: no sandbox is handed the key
				p.Out.Header.Del("X-API-Key")
			}
		},
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return box.Dial(uint16(port)) },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 1 << 20,
		},
		FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			_ = web.Reply(w, http.StatusBadGateway, map[string]any{"code": http.StatusBadGateway, "message": "The sandbox is running but port is not open", "sandboxId": id, "port": port})
		},
	}
	proxy.ServeHTTP(w, r)
	return nil
}
