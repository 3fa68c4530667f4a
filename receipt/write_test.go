package receipt

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"
)

func FuzzWritingEqualsEncoding(f *testing.F) {
	for _, seed := range []string{"x", "\x00", "é𝄞\u202e\u2028\x7f<\"\\\n", "\x80", "𝄞\x80\x80\xf0", `{"stdout":{"bytes":"text":""base64":"`} {
		for pair := range uint8(16) {
			f.Add(seed, pair)
		}
	}
	f.Fuzz(func(t *testing.T, part string, pair uint8) {
		long := strings.Repeat(part, 5*pieceBytes/max(1, len(part)))
		streams := []Stream{{}, {Text: &part}, {Text: &long}, {Base64: []byte(long)}}
		r := &Receipt{Command: []string{part}, Warnings: []string{part}, Output: Output{Stdout: streams[pair/4%4], Stderr: streams[pair%4]}}
		if name := string([]rune(part)); pair%3 > 0 {
			r.Files = []map[string][]byte{{}, {name: []byte(long), "text": {}, "files": []byte(part)}}[pair%3-1]
		}
		var gotLine, gotLines bytes.Buffer
		line, _ := r.Line()
		lines, _ := r.Lines()
		if err := errors.Join(r.WriteLine(&gotLine), r.WriteLines(&gotLines)); err != nil || !bytes.Equal(gotLine.Bytes(), line) || !bytes.Equal(gotLines.Bytes(), lines) {
			t.Fatalf("pair %d of streams is written differently: %v", pair, err)
		}
	})
}

func TestWritingCopiesNoOutput(t *testing.T) {
	const size = 8 << 20
	r := &Receipt{Output: Output{Stdout: Stream{Text: new(strings.Repeat("\x7f", size))}, Stderr: Stream{Base64: make([]byte, size)}}}
	r.Files = map[string][]byte{"a": make([]byte, size)}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := r.WriteLine(io.Discard)
	runtime.ReadMemStats(&after)
	// The race detector makes the encoder drop some of its buffers.
	if allocated := after.TotalAlloc - before.TotalAlloc; err != nil || allocated > 2*size {
		t.Errorf("allocated %d bytes: %v", allocated, err)
	}
}
