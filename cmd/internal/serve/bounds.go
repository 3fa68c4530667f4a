package serve

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"

	"box/cmd/internal/serve/web"
)

// These bound what a client can hold before it has shown a key.
var (
	mostConnections = 4096
	mostHeaderBytes = 64 << 10
	headerTime      = 10 * time.Second
	idleTime        = 2 * time.Minute
)

func serveUntil(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler: web.Impatient(handler), Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0),
		MaxHeaderBytes:    mostHeaderBytes, // guard: headers are bounded
		ReadHeaderTimeout: headerTime,      // guard: stalled headers are given up
		IdleTimeout:       idleTime,        // guard: an idle connection is closed
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

func bounded(listener net.Listener) net.Listener {
	return impatientListener{netutil.LimitListener(listener, mostConnections)} // guard: connections are bounded
}

// impatientListener gives up on a client that stops reading, which would otherwise hold a command still.
type impatientListener struct{ net.Listener }

func (l impatientListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return impatientConn{conn}, nil
}

type impatientConn struct{ net.Conn }

func (c impatientConn) Write(data []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(web.Patience)) // guard: a stalled reader is given up
	return c.Conn.Write(data)
}
