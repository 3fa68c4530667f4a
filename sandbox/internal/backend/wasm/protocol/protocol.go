// Package protocol is the messages between the supervisor and a module's runtime or compiler.
//
// The runtime has one stream socket. It gets a Setup, and then sends frames in the order of their kinds, each at most once.
// Frames are used in place of gob, which would take a tenth of a small module's start.
package protocol

import (
	"encoding/binary"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"box/sandbox/internal/wire"
)

// Kind says what a frame holds.
type Kind byte

// The kinds of frame.
const (
	// Start, from the supervisor, holds a Setup and comes with its descriptors.
	Start Kind = iota + 1
	// Code, from the supervisor, holds an entry of the cache. It is empty if there is none.
	Code

	// Hash holds the SHA-256 of the module, and comes before the runtime parses that.
	Hash
	// Lookup holds the 32 bytes that identify the compiler and the processor, and is answered with Code.
	Lookup
	// Compile holds the module, and is answered with Code.
	Compile
	// Running comes before the first of the module's own instructions.
	Running
	// Missing, Unusable and Trapped hold the reason why the runtime is about to end.
	Missing
	Unusable
	Trapped
)

// The largest module, entry of the cache, and reason.
const (
	MaxModule = 256 << 20
	MaxCode   = 1 << 30
	MaxReason = 1000
)

// Header returns what precedes a frame's bytes.
func Header(kind Kind, length int64) []byte {
	return binary.LittleEndian.AppendUint32([]byte{byte(kind)}, uint32(length))
}

// Frame returns a whole frame.
func Frame(kind Kind, payload []byte) []byte {
	return append(Header(kind, int64(len(payload))), payload...)
}

// ReadHeader leaves the frame's bytes to the caller.
func ReadHeader(from io.Reader) (kind Kind, length int64, err error) {
	var header [5]byte
	_, err = io.ReadFull(from, header[:])
	return Kind(header[0]), int64(binary.LittleEndian.Uint32(header[1:])), err
}

// Setup is what a module gets.
type Setup struct {
	Args, Env []string
	// Dir is the module's folder, as its PWD spells it.
	Dir string
	// Places maps each path by which the module may name a folder or a file to that one's path in the jail, which has no links.
	Places map[string]string
	// Descriptors has a path for each file that is attached.
	Descriptors []string
	// Seed is as in a policy. Began is no later than the time of any file that the run makes.
	Seed  string
	Began time.Time
}

// Encode returns lists of strings, each after its length. Every item ends with a NUL, which none can hold.
func (s *Setup) Encode() []byte {
	var places []string
	for name, path := range s.Places {
		places = append(places, name, path)
	}
	var encoded []byte
	for _, list := range [][]string{s.Args, s.Env, places, s.Descriptors, {s.Dir, s.Seed, strconv.FormatInt(s.Began.UnixNano(), 10)}} {
		for _, item := range append([]string{strconv.Itoa(len(list))}, list...) {
			encoded = append(append(encoded, item...), 0)
		}
	}
	return encoded
}

var errSetup = errors.New("the supervisor's setup is damaged")

// Decode is the reverse of Encode.
func Decode(encoded []byte) (*Setup, error) {
	items := strings.Split(string(encoded), "\x00")
	var lists [5][]string
	for i := range lists {
		count, err := strconv.Atoi(items[0])
		if err != nil || count < 0 || count > len(items)-2 {
			return nil, errSetup
		}
		lists[i], items = items[1:1+count], items[1+count:]
	}
	places, single := lists[2], lists[4]
	if len(lists[0]) == 0 || len(places)%2 != 0 || len(single) != 3 {
		return nil, errSetup
	}
	began, err := strconv.ParseInt(single[2], 10, 64)
	s := &Setup{Args: lists[0], Env: lists[1], Places: map[string]string{}, Descriptors: lists[3], Dir: single[0], Seed: single[1], Began: time.Unix(0, began)}
	for ; len(places) > 0; places = places[2:] {
		s.Places[places[0]] = places[1]
	}
	return s, err
}

// CompileCall is the compiler's only method. It takes the bytes of memory that the compiler may use, and comes with
// the module and a pipe for the entry. It returns why the module does not compile, or "".
const CompileCall wire.Method[int64, string] = "compile"
