package cmd_test

import (
	"bufio"
	"compress/gzip"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// The scene's servers. Each notes what it saw in $SCENE/log.
//
//	DNS        any name is 203.0.113.10, but see addressOf
//	80, 443, 8080, 8443  the web; see serveWeb
//	3128       an HTTP proxy
//	7000       greets first, and after the client's EOF says how much came
//	7001       sends as many bytes as the client's first line says
//	7002       echoes
//	7003       reads only after three seconds
func startServers() error {
	secured, err := serverTLS()
	web := &http.Server{Handler: http.HandlerFunc(serveWeb), TLSConfig: secured, ErrorLog: log.New(io.Discard, "", 0), Protocols: new(http.Protocols)}
	web.Protocols.SetHTTP1(true)
	web.Protocols.SetHTTP2(true)
	web.Protocols.SetUnencryptedHTTP2(true)
	for port, serve := range map[int]func(net.Listener) error{
		80: web.Serve, 8080: web.Serve,
		443:  func(l net.Listener) error { return web.ServeTLS(l, "", "") },
		8443: func(l net.Listener) error { return web.ServeTLS(l, "", "") },
		3128: func(l net.Listener) error { return http.Serve(l, http.HandlerFunc(serveProxy)) },
		7003: each(func(c net.Conn) { time.Sleep(3 * time.Second); countQuietly(c) }),
		7000: each(greetAndCount), 7001: each(sendBulk), 7002: each(func(c net.Conn) { _, _ = io.Copy(c, struct{ io.Reader }{c}) }),
	} {
		listener, listenErr := net.Listen("tcp", fmt.Sprint(":", port))
		if err = errors.Join(err, listenErr); listenErr == nil {
			go serve(listener) //nolint:errcheck // it ends with the process
		}
	}
	names, listenErr := net.ListenPacket("udp", "127.0.0.1:53")
	if listenErr == nil {
		go serveNames(names)
	}
	note("started")
	return errors.Join(err, listenErr)
}

func note(words ...any) {
	if file, err := os.OpenFile(scene+"/log", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644); err == nil {
		_, _ = fmt.Fprintln(file, words...)
		_ = file.Close()
	}
}

func each(serve func(net.Conn)) func(net.Listener) error {
	return func(listener net.Listener) error {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return err
			}
			go func() {
				serve(conn)
				_ = conn.Close()
			}()
		}
	}
}

func greetAndCount(conn net.Conn) {
	_, _ = fmt.Fprintln(conn, "hello from", conn.LocalAddr())
	_, _ = fmt.Fprintln(conn, "got", countQuietly(conn))
}

func countQuietly(conn net.Conn) int64 {
	n, err := io.Copy(io.Discard, conn)
	note("counted", n, err)
	return n
}

func sendBulk(conn net.Conn) {
	var left int
	_, _ = fmt.Fscanln(conn, &left)
	writeZeros(conn, left)
}

func writeZeros(to io.Writer, left int) {
	for block := make([]byte, 1<<20); left > 0; left -= len(block) {
		if _, err := to.Write(block[:min(left, len(block))]); err != nil {
			return
		}
	}
}

func addressOf(name string) net.IP {
	switch label, _, _ := strings.Cut(name, "."); label {
	case "missing":
		return nil
	case "six":
		return net.ParseIP("2001:db8::10")
	case "elsewhere":
		return net.IPv4(203, 0, 113, 66)
	}
	return net.IPv4(203, 0, 113, 10)
}

func serveNames(socket net.PacketConn) {
	for packet := make([]byte, 1500); ; {
		n, from, _ := socket.ReadFrom(packet)
		var m dnsmessage.Message
		if m.Unpack(packet[:n]) != nil || len(m.Questions) != 1 {
			note("dns malformed")
			continue
		}
		q := m.Questions[0]
		note("dns", q.Name)
		m.Response, m.Authoritative, m.Additionals = true, true, nil
		header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
		switch address := addressOf(q.Name.String()); {
		case address == nil:
			m.RCode = dnsmessage.RCodeNameError
		case q.Type == dnsmessage.TypeA && address.To4() != nil:
			m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: [4]byte(address.To4())}}}
		case q.Type == dnsmessage.TypeAAAA && address.To4() == nil:
			m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AAAAResource{AAAA: [16]byte(address)}}}
		}
		reply, _ := m.Pack()
		_, _ = socket.WriteTo(reply, from)
	}
}

// serverTLS has a certificate for any name. That of "impostor" is for another.
func serverTLS() (*tls.Config, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	from, to := time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	own := &x509.Certificate{
		Subject: pkix.Name{CommonName: "scene"}, NotBefore: from, NotAfter: to, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign, SubjectKeyId: []byte{1},
	}
	der, err := x509.CreateCertificate(rand.Reader, own, own, key.Public(), key)
	return &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		note("hello", hello.ServerName)
		leaf := &x509.Certificate{
			Subject: pkix.Name{CommonName: "server"}, NotBefore: from, NotAfter: to,
			DNSNames: []string{strings.Replace(hello.ServerName, "impostor", "other", 1)}, IPAddresses: []net.IP{addressOf("")},
		}
		if hello.ServerName == "" {
			leaf.DNSNames = nil
		}
		der, err := x509.CreateCertificate(rand.Reader, leaf, own, key.Public(), key)
		return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
	}}, errors.Join(err, os.WriteFile(scene+"/authority.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644))
}

const dummyToken = "dummy-t0ken/of+the=scene"

func serveWeb(w http.ResponseWriter, r *http.Request) {
	user, password, _ := r.BasicAuth()
	note("web", r.Host, r.Method, r.RequestURI, r.Proto, "authorization:", r.Header.Get("Authorization"), "basic:", user+":"+password)
	root := scene + "/www/" + r.Host
	_, hasFiles := os.Stat(root)
	port, _ := os.ReadFile(root + ".port")
	switch {
	// A script can put a server of its own behind a name.
	case len(port) > 0:
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "127.0.0.1:" + string(port)})
		proxy.ErrorLog = log.New(io.Discard, "", 0)
		proxy.ServeHTTP(w, r)
	case strings.Contains(r.URL.Path, ".git/"):
		if strings.Contains(r.RequestURI, "receive-pack") && password != dummyToken {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		env := []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=" + user}
		(&cgi.Handler{Path: "/usr/bin/git", Args: []string{"http-backend"}, Env: env}).ServeHTTP(w, r)
	case hasFiles == nil:
		http.FileServer(http.Dir(root)).ServeHTTP(w, r)
	case r.Header.Get("Upgrade") != "":
		upgradeAndEcho(w, r)
	case strings.HasPrefix(r.URL.Path, "/echo"):
		echo(w, r)
	case r.URL.Path == "/bulk":
		w.Header().Set("Content-Length", r.URL.RawQuery)
		var size int
		_, _ = fmt.Sscan(r.URL.RawQuery, &size)
		writeZeros(w, size)
	case r.URL.Path == "/stream":
		stream(w, r)
	case r.URL.Path == "/slow":
		<-r.Context().Done()
	case r.URL.Path == "/cut":
		_, _ = io.WriteString(w, "the first half")
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	default:
		_, _ = io.Copy(io.Discard, r.Body) // curl 7.88 fails on an HTTP/2 answer that overtakes its request
		_, _ = fmt.Fprintln(w, "welcome to", r.Host, "by", r.Proto)
	}
}

// stream sends three events. After each it waits for a file, named by the query and the event's number, so a buffer on the way would stall it.
func stream(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	for i := range 3 {
		_, _ = fmt.Fprintf(w, "data: %d\n\n", i)
		_ = http.NewResponseController(w).Flush()
		for _, err := os.Stat(fmt.Sprint(r.URL.RawQuery, i)); err != nil && r.Context().Err() == nil; _, err = os.Stat(fmt.Sprint(r.URL.RawQuery, i)) {
			time.Sleep(10 * time.Millisecond)
		}
	}
}

// echo gives a request's headers back, in every place that a response has.
func echo(w http.ResponseWriter, r *http.Request) {
	text, _ := httputil.DumpRequest(r, false)
	w.Header().Set("X-Echo", r.Header.Get("Authorization"))
	w.WriteHeader(http.StatusEarlyHints)
	w.Header().Set(http.TrailerPrefix+"X-Last", r.Header.Get("Authorization"))
	if r.URL.Path == "/echo/packed" || strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") && r.URL.Path == "/echo/gzip" {
		w.Header().Set("Content-Encoding", map[bool]string{true: "x-gzip", false: "gzip"}[r.URL.Path == "/echo/packed"])
		packed := gzip.NewWriter(w)
		_, _ = packed.Write(text)
		_ = packed.Close()
		return
	}
	for piece := range slices.Chunk(text, 7) {
		_, _ = w.Write(piece)
		_ = http.NewResponseController(w).Flush()
	}
}

func upgradeAndEcho(w http.ResponseWriter, r *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\nupgraded for %s\n",
		r.Header.Get("Upgrade"), r.Header.Get("Authorization"))
	n, _ := io.Copy(conn, buffered)
	_, _ = fmt.Fprintln(conn, "echoed", n)
	_ = conn.Close()
}

func serveProxy(w http.ResponseWriter, r *http.Request) {
	note("proxy", r.Method, r.RequestURI, r.Header.Get("Proxy-Authorization"))
	if r.Method != http.MethodConnect {
		_, _ = fmt.Fprintln(w, "the proxy fetched", r.RequestURI)
		return
	}
	_, port, _ := net.SplitHostPort(r.Host)
	server, err := net.Dial("tcp", net.JoinHostPort(addressOf("").String(), port))
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	conn, _, _ := http.NewResponseController(w).Hijack()
	answer := bufio.NewWriter(conn)
	_, _ = answer.WriteString("HTTP/1.1 200 OK\r\n\r\n")
	if port == "7000" { // in one packet with the answer
		greeting, _ := bufio.NewReader(server).ReadString('\n')
		_, _ = answer.WriteString(greeting)
	}
	_ = answer.Flush()
	go func() {
		_, _ = io.Copy(server, conn)
		_ = server.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(conn, server)
	_, _ = conn.Close(), server.Close()
}
