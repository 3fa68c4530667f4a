package serve

import (
	"cmp"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"box/cmd/internal/serve/e2b"
	"box/cmd/internal/serve/web"
)

func (s *Server) route(w http.ResponseWriter, r *http.Request) error {
	host := strings.ToLower(r.Host)
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	// Whatever a sandbox serves has a name of its own, and so in a browser another origin than the APIs.
	if label, rest, _ := strings.Cut(host, "."); s.isOwnName(rest) {
		if port, id, isPort := strings.Cut(label, "-"); isPort && !e2b.IsOwnPort(port) {
			return s.sandboxes.Forward(w, r, id, port)
		} else if isPort {
			host = rest
			r.Header.Set(e2b.IDHeader, id)
			r.Header.Set(e2b.PortHeader, port)
		}
	}
	_, err := netip.ParseAddr(strings.Trim(host, "[]"))
	if err != nil && !s.isOwnName(host) { // guard: a name that leads here by rebinding
		return web.Errorf(http.StatusForbidden, "this server does not go by the name %.80q; start it with --domain", host)
	}
	if r.Header.Get("Origin") != "" { // guard: a web page's call
		return web.Errorf(http.StatusForbidden, "this server takes no calls from web pages")
	}
	if e2b.IsForSandbox(r) {
		return s.sandboxes.ServeSandbox(w, r)
	}
	if !web.SameSecret(s.takeKey(r), s.Key) { // guard: the server's key
		return web.Errorf(http.StatusUnauthorized, "the key is missing or wrong; it is the server's BOX_API_KEY")
	}
	if r.URL.Path == "/run_code" || r.URL.Path == "/v1/ping" {
		return s.runner.Serve(w, r)
	}
	s.sandboxes.ServeHTTP(w, r)
	return nil
}

func (s *Server) isOwnName(name string) bool {
	return name == "localhost" || name != "" && strings.EqualFold(name, s.Domain)
}

// takeKey also removes one from the path, where clients that take only a URL have it.
func (s *Server) takeKey(r *http.Request) string {
	if rest, inPath := strings.CutPrefix(r.URL.Path, "/key/"); inPath {
		// A key in base64 has slashes of its own.
		parts := strings.Split(rest, "/")
		end := min(strings.Count(s.Key, "/")+1, len(parts))
		r.URL.Path, r.URL.RawPath = "/"+strings.Join(parts[end:], "/"), ""
		return strings.Join(parts[:end], "/")
	}
	return cmp.Or(r.Header.Get("X-API-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
}
