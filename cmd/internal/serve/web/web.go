// Package web has what both of the server's APIs do with a request: secrets, bodies and answers.
package web

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

// Patience is how long a client may leave a body unsent, or an answer unread.
var Patience = time.Minute

// SameSecret takes the same time wherever the two differ, and whatever their lengths.
func SameSecret(given, wanted string) bool {
	a, b := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(wanted))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1 && wanted != ""
}

// Error is a failure with its HTTP status, in the form that E2B's clients read.
type Error struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an *Error.
func Errorf(status int, format string, args ...any) error {
	return &Error{status, fmt.Sprintf(format, args...)}
}

// AsError takes any other error for the server's own fault.
func AsError(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	return &Error{http.StatusInternalServerError, err.Error()}
}

// Handler answers with its error, if it returns one.
type Handler func(http.ResponseWriter, *http.Request) error

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		_ = Reply(w, AsError(err).Code, AsError(err))
	}
}

// Reply answers with JSON, or with a nil value with nothing. It returns nil, since a client that has left cannot be told.
func Reply(w http.ResponseWriter, status int, value any) error {
	if value == nil {
		w.WriteHeader(status)
		return nil
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value)
	return nil
}

// ReadBody returns a body of at most so many megabytes.
func ReadBody(w http.ResponseWriter, r *http.Request, mostMB int64) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, mostMB<<20)) // guard: a body is bounded
	if _, isLarge := errors.AsType[*http.MaxBytesError](err); isLarge {
		return nil, Errorf(http.StatusRequestEntityTooLarge, "the body is larger than %d MB", mostMB)
	} else if err != nil {
		return nil, Errorf(http.StatusBadRequest, "read the body: %v", err)
	}
	return body, nil
}

// ReadJSON is ReadBody for JSON. An empty body leaves the value as it is.
func ReadJSON(w http.ResponseWriter, r *http.Request, mostMB int64, into any) error {
	body, err := ReadBody(w, r, mostMB)
	if err != nil || len(body) == 0 {
		return err
	}
	if err := json.Unmarshal(body, into); err != nil {
		return Errorf(http.StatusBadRequest, "the body is not what this call takes: %v", err)
	}
	return nil
}

// Impatient gives up on a request's body once none of it has come for Patience.
func Impatient(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			body := &impatientBody{ReadCloser: r.Body, control: http.NewResponseController(w)}
			r = r.WithContext(r.Context())
			r.Body = body
			// net/http itself reads a body that is left unread, as that of a refused call is, before it answers.
			defer body.begin()() // guard: a refused call's body is given up
		}
		next.ServeHTTP(w, r)
	})
}

// BePatient exempts a request from Impatient.
func BePatient(r *http.Request) {
	if body, ok := r.Body.(*impatientBody); ok {
		body.setDeadline(time.Time{})
		r.Body = body.ReadCloser
	}
}

type impatientBody struct {
	io.ReadCloser
	mu       sync.Mutex
	deadline time.Time
	// control is nil once the handler has returned. A copy of the body can outlast that, and HTTP/2's would then panic.
	control *http.ResponseController
}

func (b *impatientBody) setDeadline(deadline time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.deadline = deadline; b.control != nil {
		_ = b.control.SetReadDeadline(deadline) // guard: a stalled body is given up
	}
}

// begin sets a deadline for the time before the first read, and end one for the time after the last.
func (b *impatientBody) begin() (end func()) {
	b.setDeadline(time.Now().Add(Patience))
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.deadline.IsZero() {
			_ = b.control.SetReadDeadline(time.Now().Add(Patience))
		}
		b.control = nil
	}
}

func (b *impatientBody) Read(into []byte) (int, error) {
	b.setDeadline(time.Now().Add(Patience))
	n, err := b.ReadCloser.Read(into)
	// A deadline that stayed would end a long answer too. After a failure it must stay, or the server would wait for the rest.
	if err == nil || errors.Is(err, io.EOF) {
		b.setDeadline(time.Time{})
	}
	return n, err
}
