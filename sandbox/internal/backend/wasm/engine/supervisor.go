package engine

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"

	"box/sandbox/internal/backend/wasm/protocol"
	"box/sandbox/internal/wire"
)

// supervisor is the runtime's end of its socket, and its codeStore.
type supervisor struct {
	wire.Link
	module []byte
}

// errNoCode follows a compilation that failed. The supervisor knows why.
var errNoCode = errors.New("box has no native code for it")

func (s *supervisor) send(kind protocol.Kind, payload []byte) error {
	if len(payload) <= protocol.MaxReason {
		return wire.Send(s.Socket, protocol.Frame(kind, payload))
	}
	return cmp.Or(wire.Send(s.Socket, protocol.Header(kind, int64(len(payload)))), wire.Send(s.Socket, payload))
}

func (s *supervisor) receive() ([]byte, error) {
	_, length, err := protocol.ReadHeader(&s.Link)
	if err != nil {
		return nil, err
	}
	payload := make([]byte, length)
	_, err = io.ReadFull(s.Socket, payload)
	return payload, err
}

// receiveSetup also returns the command's further descriptors, by their paths.
func (s *supervisor) receiveSetup() (*protocol.Setup, map[string]*os.File, error) {
	encoded, err := s.receive()
	if err != nil {
		return nil, nil, err
	}
	setup, err := protocol.Decode(encoded)
	if err != nil {
		return nil, nil, err
	}
	files := map[string]*os.File{"/dev/stdin": os.Stdin, "/dev/stdout": os.Stdout, "/dev/stderr": os.Stderr}
	for i, file := range s.Take(len(setup.Descriptors)) {
		files[setup.Descriptors[i]] = file
	}
	return setup, files, nil
}

// Get never reports a miss, after which wazero would compile here, on the command's time and memory.
func (s *supervisor) Get(key digest) (io.ReadCloser, bool, error) {
	variant := variantOf(key)
	code := codeIn(s.ask(protocol.Lookup, variant[:]), variant)
	if code == nil {
		code = codeIn(s.ask(protocol.Compile, s.module), variant)
	}
	if s.module = nil; code == nil {
		return nil, false, errNoCode
	}
	return io.NopCloser(bytes.NewReader(code)), true, nil
}

// ask returns nil if the supervisor has hung up.
func (s *supervisor) ask(kind protocol.Kind, payload []byte) []byte {
	if s.send(kind, payload) != nil {
		return nil
	}
	entry, _ := s.receive() // codeIn finds one that was cut short
	return entry
}

func (*supervisor) Add(digest, io.Reader) error { return errNoCode }
func (*supervisor) Delete(digest) error         { return errNoCode }
