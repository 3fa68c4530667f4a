package gateway

import (
	"io"
	"net/http"
	"net/http/httptrace"
)

// largeDownload is the size from which a body is worth a new connection afterwards.
const largeDownload = 4 << 20

// fetchPlain sends a request without TLS, and lets a large body skip box's memory.
func (s *site) fetchPlain(reply http.ResponseWriter, request *http.Request) (*http.Response, error) {
	var server *upstream
	response, err := s.transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{
		GotConn: func(got httptrace.GotConnInfo) { server = got.Conn.(*closingWithGateway).upstream },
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
	server *upstream
	reply  http.ResponseWriter
	// unbuffered is true once a large read has emptied the transport's small buffer.
	unbuffered bool
}

func (d *download) Read(into []byte) (int, error) {
	if d.unbuffered {
		select {
		case splicing <- struct{}{}:
			defer func() { <-splicing }()
			n, err := io.CopyN(d.reply, d.server.Conn, d.left)
			d.server.addReceived(n)
			if err != nil {
				return 0, io.ErrUnexpectedEOF
			}
			return 0, io.EOF
		default:
		}
	}
	n, err := d.ReadCloser.Read(into)
	d.left, d.unbuffered = d.left-int64(n), len(into) >= transportBuffer
	return n, err
}

// ReadFrom lets the HTTP server splice.
func (c *webConn) ReadFrom(from io.Reader) (int64, error) { return c.client.ReadFrom(from) }
