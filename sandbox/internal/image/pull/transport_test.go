package pull

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"testing"
	"time"
)

type dialsNothing struct{}

func (dialsNothing) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.ErrUnsupported
}

func TestPlainHTTPIsForLoopbackOnly(t *testing.T) {
	for url, want := range map[string]error{
		"http://192.0.2.7:5000/v2/": errPlainHTTP, "http://localhost.test/v2/": errPlainHTTP,
		"https://192.0.2.7/v2/": errors.ErrUnsupported, "http://localhost:5000/v2/": errors.ErrUnsupported, "http://[::1]:5000/v2/": errors.ErrUnsupported,
	} {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
		if _, err := (guardedTransport{dialsNothing{}}).RoundTrip(request); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", url, err, want)
		}
	}
}

func TestSilenceEndsARead(t *testing.T) {
	ours, theirs := net.Pipe()
	defer time.AfterFunc(time.Minute, func() { _ = theirs.Close() }).Stop()
	if _, err := (timeoutConn{ours, time.Millisecond}).Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

// redirects answers the first request with a redirect, and notes each that it gets. It opens no socket.
type redirects struct {
	to  string
	got []string
}

func (r *redirects) RoundTrip(request *http.Request) (*http.Response, error) {
	if r.got = append(r.got, request.URL.Host+request.Header.Get("Authorization")); len(r.got) > 1 {
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	}
	return &http.Response{StatusCode: http.StatusTemporaryRedirect, Header: http.Header{"Location": {r.to}}, Body: http.NoBody}, nil
}

func TestOnlyAPrivateRegistryLeadsToAPrivateStore(t *testing.T) {
	for _, c := range []struct{ registry, to, want string }{
		{"10.0.0.1", "https://10.0.0.2:9000/blob", "[10.0.0.1+login 10.0.0.2:9000]"},
		{"192.0.2.7", "https://10.0.0.2/blob", "[192.0.2.7+login]"},
		{"10.0.0.1", "http://10.0.0.2/blob", "[10.0.0.1+login]"},
		{"10.0.0.1", "https://169.254.0.1/blob", "[10.0.0.1+login]"},
	} {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+c.registry+"/v2/", nil)
		request.Header.Set("Authorization", "+login")
		inner := &redirects{to: c.to}
		response, err := guardedTransport{inner}.RoundTrip(request)
		if err != nil || response.Body.Close() != nil || fmt.Sprint(inner.got) != c.want {
			t.Errorf("%s to %s: got %v, %v", c.registry, c.to, inner.got, err)
		}
	}
}
