package pull

import (
	"errors"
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
