package http

import (
	"cmp"
	"io"
	"net/http"
	"net/http/httptrace"

	"box/sandbox/internal/net/tcp"
)

// largeDownload is the size from which a body is spliced. That uses the server's connection up, so a smaller one is copied.
const largeDownload = 4 << 20

// fetchPlain sends a request without TLS, and lets a large body skip box's memory.
func (s *site) fetchPlain(reply http.ResponseWriter, request *http.Request) (*http.Response, error) {
	var server *tcp.Upstream
	response, err := s.transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{
		GotConn: func(got httptrace.GotConnInfo) { server = got.Conn.(*serverConn).Upstream },
	})))
	if err == nil && response.ContentLength >= largeDownload && response.Body != http.NoBody && response.ProtoMajor == 1 && request.ProtoMajor == 1 &&
		response.StatusCode != http.StatusSwitchingProtocols {
		response.Body = &download{ReadCloser: response.Body, left: response.ContentLength, server: server, reply: reply}
	}
	return response, err
}

// download is a body that, after its first read, splices the rest to the client.
type download struct {
	io.ReadCloser
	left   int64
	server *tcp.Upstream
	reply  http.ResponseWriter
	// unbuffered is true once a large read has emptied the transport's small buffer.
	unbuffered bool
}

func (d *download) Read(into []byte) (n int, err error) {
	if d.unbuffered && tcp.Splice(func() {
		copied, failure := io.CopyN(d.reply, d.server.Conn, d.left)
		if d.server.Count(0, copied); failure != nil {
			err = io.ErrUnexpectedEOF
		}
	}) {
		return 0, cmp.Or(err, io.EOF)
	}
	n, err = d.ReadCloser.Read(into)
	d.left, d.unbuffered = d.left-int64(n), len(into) >= transportBuffer
	return n, err
}

// ReadFrom lets the HTTP server splice.
func (c *clientConn) ReadFrom(from io.Reader) (int64, error) { return c.client.ReadFrom(from) }
