package http

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"

	"box/sandbox/internal/net/rules"
	"box/sandbox/internal/net/secrets"
	"box/sandbox/internal/net/tcp"
)

// fetchSealed puts the secrets into a request, and takes them out of the response.
func (s *site) fetchSealed(request *http.Request) (*http.Response, error) {
	// A server may echo a secret. It can be masked only if it comes uncompressed, and not split over ranges.
	for _, name := range []string{"Accept-Encoding", "Sec-WebSocket-Extensions", "Range", "If-Range"} { // guard: no Range
		request.Header.Del(name)
	}
	if err := s.secrets.Unseal(request.Header); err != nil {
		return nil, &rules.Refusal{Target: s.named.String() + ": " + err.Error()}
	}
	response, err := s.transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
			s.mask.Header(header)
			return nil
		},
	})))
	if unverified := (*tls.CertificateVerificationError)(nil); errors.As(err, &unverified) {
		return nil, fmt.Errorf("%s got no request, because its certificate is not valid: %w", s.named.HostPort(), unverified.Err)
	} else if err != nil {
		return nil, err
	}
	if coding := response.Header.Get("Content-Encoding"); coding != "" && coding != "identity" && response.Body != http.NoBody && request.Method != http.MethodHead { // guard: no encoding that hides an echo
		_ = response.Body.Close()
		return nil, fmt.Errorf("%s answered in an encoding that box did not ask for, and in which it cannot mask a secret", s.named.HostPort())
	}
	s.mask.Header(response.Header) // guard: the mask on headers
	s.mask.Header(response.Trailer)
	response.Status = s.mask.Text(response.Status)
	response.Body = &maskedBody{s.mask.Reader(response.Body), response.Body, response, s.mask} // guard: the mask on a body
	return response, nil
}

// maskedBody is also writable after an upgrade.
type maskedBody struct {
	io.Reader
	body     io.ReadCloser
	response *http.Response
	mask     secrets.Mask
}

func (m *maskedBody) Write(data []byte) (int, error) {
	if upgraded, ok := m.body.(io.Writer); ok {
		return upgraded.Write(data)
	}
	return 0, io.ErrClosedPipe
}

func (m *maskedBody) CloseWrite() error { return tcp.CloseWrite(m.body) }

// Close also masks the trailers, which arrive after the body.
func (m *maskedBody) Close() error {
	err := m.body.Close()
	m.mask.Header(m.response.Trailer)
	return err
}
