package tcp

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing/iotest"
	"time"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"

	"box/sandbox/internal/net/rules"
)

// proxiedLookupTime is short, since a host behind a proxy often has no DNS.
const proxiedLookupTime = 2 * time.Second

// Proxies holds the caller's HTTP_PROXY, HTTPS_PROXY and NO_PROXY. ALL_PROXY stands in for the first two.
type Proxies httpproxy.Config

// CallersProxies reads this process's variables.
func CallersProxies() (Proxies, error) {
	config := httpproxy.FromEnvironment()
	all := cmp.Or(os.Getenv("ALL_PROXY"), os.Getenv("all_proxy"))
	for name, place := range map[string]*string{"HTTP_PROXY": &config.HTTPProxy, "HTTPS_PROXY": &config.HTTPSProxy} {
		if *place == "" {
			name, *place = "ALL_PROXY", all
		}
		text := *place
		if !strings.Contains(text, "://") {
			text = "http://" + text
		}
		// httpproxy would silently ignore a bad URL. url.Parse's own error would quote the password.
		if _, err := url.Parse(text); err != nil {
			return Proxies{}, errors.New(name + " is not a URL; write it as http://user:password@host:port, with special characters escaped")
		}
	}
	return Proxies(*config), nil
}

// Serving returns the proxy for a target, or nil. Every port but 80 goes as HTTPS does.
func (p Proxies) Serving(target rules.Target) (*url.URL, error) {
	if p.HTTPProxy == "" && p.HTTPSProxy == "" {
		return nil, nil
	}
	address := &url.URL{Scheme: "https", Host: target.HostPort()}
	if target.Port == 80 {
		address.Scheme = "http"
	}
	return (*httpproxy.Config)(&p).ProxyFunc()(address)
}

// IsSOCKS reports whether a proxy speaks SOCKS5.
func IsSOCKS(via *url.URL) bool { return via.Scheme == "socks5" || via.Scheme == "socks5h" }

// dialByProxy leaves the look-up to the proxy, which filters by name. It still
// refuses a name that this host can resolve to any address that is not allowed.
func (s *Server) dialByProxy(ctx context.Context, via *url.URL, target rules.Target, tunnel bool) (net.Conn, error) {
	if target.Name != "" {
		lookup, cancel := context.WithTimeout(ctx, proxiedLookupTime)
		defer cancel()
		addresses, _ := resolver.LookupNetIP(lookup, "ip", rooted(target.Name))
		for _, address := range addresses { // guard: that address, behind a proxy
			if err := s.checkAddress(target, address); err != nil {
				return nil, err
			}
		}
	}
	conn, err := s.openProxy(ctx, via, target, tunnel)
	if err != nil {
		return nil, fmt.Errorf("the proxy at %s: %w", via.Host, Brief(err))
	}
	return conn, nil
}

func (s *Server) openProxy(ctx context.Context, via *url.URL, target rules.Target, tunnel bool) (net.Conn, error) {
	var dialer proxy.ContextDialer = &net.Dialer{}
	port := "80"
	switch {
	case IsSOCKS(via):
		socks, err := proxy.FromURL(via, proxy.Direct)
		if err != nil {
			return nil, err
		}
		return socks.(proxy.ContextDialer).DialContext(ctx, "tcp", target.HostPort())
	case via.Scheme == "https":
		dialer, port = &tls.Dialer{Config: &tls.Config{RootCAs: s.Roots()}}, "443"
	case via.Scheme != "http":
		return nil, errors.New("box speaks to http, https and socks5 proxies only")
	}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(via.Hostname(), cmp.Or(via.Port(), port)))
	if err != nil || !tunnel {
		return conn, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := connectThrough(conn, via, target); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func connectThrough(conn net.Conn, via *url.URL, target rules.Target) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target.HostPort()}, Host: target.HostPort(), Header: http.Header{}}
	if password, _ := via.User.Password(); via.User != nil {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	// Read a byte at a time: a buffer would swallow the first bytes of a server that speaks first, as SSH does.
	response, err := http.ReadResponse(bufio.NewReader(iotest.OneByteReader(io.LimitReader(conn, MaxGreeting))), request)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return err
}
