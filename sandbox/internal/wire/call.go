package wire

import (
	"bytes"
	"encoding/gob"
	"errors"
	"io"
	"math"
	"os"
	"sync"
)

// maxServing bounds the goroutines that the other side's calls can take.
const maxServing = 4096

// ErrGone is the error of a call that got no answer.
var ErrGone = errors.New("the other process is gone")

// Peer is one end of a connection on which each side calls the other's methods.
// Package net/rpc would pass no descriptors, and its initialisers would slow every start.
type Peer struct {
	// Done closes when the other side has hung up, or has broken the protocol.
	Done chan struct{}

	link     *Link
	limited  io.LimitedReader
	decoder  *gob.Decoder
	serving  chan struct{}
	handling sync.WaitGroup
	// handlers and waiting hold functions that decode the body of a message: by method, and by the number of a call.
	handlers map[string]func(header) error
	waiting  sync.Map

	sending sync.Mutex
	encoder *gob.Encoder
	unsent  bytes.Buffer
	calls   int
}

// header precedes each body. An answer has the number of its call, and no method.
type header struct {
	Method      string
	Call, Files int
}

// body lets gob carry a nil.
type body[T any] struct{ Value T }

// NewPeer returns a peer that is ready for Handle, and then for Serve or ServeUntrusted.
func NewPeer(socket Socket) *Peer {
	p := &Peer{Done: make(chan struct{}), link: &Link{Socket: socket}, handlers: map[string]func(header) error{}, serving: make(chan struct{}, maxServing)}
	p.encoder, p.decoder = gob.NewEncoder(&p.unsent), gob.NewDecoder(&p.limited)
	return p
}

// Serve takes messages until the connection ends, and then waits for the handlers.
func (p *Peer) Serve() { p.serve(p.link, math.MaxInt64) }

// ServeUntrusted takes no descriptors, and hangs up at a message of much more than limit bytes.
func (p *Peer) ServeUntrusted(limit int64) { p.serve(p.link.Socket, limit) }

func (p *Peer) serve(from io.Reader, limit int64) {
	defer p.handling.Wait()
	defer close(p.Done)
	defer p.link.CloseWrite()
	for {
		p.limited = io.LimitedReader{R: from, N: limit}
		var h header
		if p.decoder.Decode(&h) != nil {
			return
		}
		decode := p.handlers[h.Method]
		if h.Method == "" {
			waiting, _ := p.waiting.LoadAndDelete(h.Call)
			decode, _ = waiting.(func(header) error)
		}
		if decode == nil || decode(h) != nil {
			return
		}
	}
}

// HangUp ends the connection.
func (p *Peer) HangUp() { _ = p.link.Close() }

// send numbers a call, and leaves decode to take its answer.
func (p *Peer) send(h header, value any, files []*os.File, decode func(header) error) error {
	p.sending.Lock()
	defer p.sending.Unlock()
	defer func() { p.unsent = bytes.Buffer{} }()
	if decode != nil {
		p.calls++
		h.Call = p.calls
		p.waiting.Store(h.Call, decode)
	}
	if err := errors.Join(p.encoder.Encode(h), p.encoder.Encode(value)); err != nil {
		return err
	}
	return Send(p.link.Socket, p.unsent.Bytes(), files...)
}

// Method names a call that takes a Q and returns an A.
type Method[Q, A any] string

// None is for a method that takes or returns nothing.
type None = bool

// Handle has the peer answer each call in a goroutine of its own. The files are the handler's to close.
func (m Method[Q, A]) Handle(p *Peer, answer func(Q, []*os.File) A) {
	p.handlers[string(m)] = func(h header) error {
		var request body[Q]
		if err := p.decoder.Decode(&request); err != nil {
			return err
		}
		files := p.link.Take(h.Files)
		p.serving <- struct{}{}
		p.handling.Go(func() {
			_ = p.send(header{Call: h.Call}, body[A]{answer(request.Value, files)}, nil, nil) // a caller that is gone shows in Done
			<-p.serving
		})
		return nil
	}
}

// Answer is Handle for a method that comes with no files.
func (m Method[Q, A]) Answer(p *Peer, answer func(Q) A) {
	m.Handle(p, func(request Q, _ []*os.File) A { return answer(request) })
}

// Do is Answer for a method that returns nothing.
func (m Method[Q, A]) Do(p *Peer, do func(Q)) {
	m.Answer(p, func(request Q) (none A) {
		do(request)
		return none
	})
}

// Try is Call where the zero answer will do if the other side is gone.
func (m Method[Q, A]) Try(p *Peer, request Q) A {
	answer, _ := m.Call(p, request)
	return answer
}

// Call waits for the answer, which is zero beside an error. An error means that Done is closed.
func (m Method[Q, A]) Call(p *Peer, request Q, files ...*os.File) (A, error) {
	return m.Start(p, request, files...)()
}

// Start sends a call, and returns what waits for its answer.
func (m Method[Q, A]) Start(p *Peer, request Q, files ...*os.File) (wait func() (A, error)) {
	answers := make(chan A, 1)
	if p.send(header{Method: string(m), Files: len(files)}, body[Q]{request}, files, func(header) (err error) {
		var answer body[A]
		if err = p.decoder.Decode(&answer); err == nil {
			answers <- answer.Value
		}
		return err
	}) != nil {
		p.HangUp()
	}
	return func() (none A, err error) {
		select {
		case answer := <-answers:
			return answer, nil
		case <-p.Done:
			if len(answers) > 0 {
				return <-answers, nil
			}
			return none, ErrGone
		}
	}
}
