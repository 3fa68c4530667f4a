package stdio

import (
	"bytes"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func TestCaptureTakesItsSizeOnce(t *testing.T) {
	const size = 16 << 20
	var c capture
	var before, after runtime.MemStats
	part := make([]byte, bufferSize)
	runtime.ReadMemStats(&before)
	for range size / len(part) {
		_, _ = c.Write(part)
	}
	text, _ := c.take()
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; len(*text) != size || allocated > size+size/8 {
		t.Errorf("allocated %d bytes for %d", allocated, len(*text))
	}
}

func TestCaptureKeepsEveryByte(t *testing.T) {
	// The offsets put each byte of a character at the end of a chunk.
	for offset := range 4 {
		text := strings.Repeat("x", offset) + strings.Repeat("𝄞", captureChunk/2)
		for want, isText := range map[string]bool{text[:offset]: true, text: true, text[:len(text)-1]: false, "\xff" + text: false, text[:smallCapture-1] + "\xf0" + text: false} {
			var c capture
			for part := range slices.Chunk([]byte(want), 50_001) {
				if n, err := c.Write(part); n != len(part) || err != nil {
					t.Fatalf("wrote %d of %d bytes: %v", n, len(part), err)
				}
			}
			got, data := c.take()
			if isText && (got == nil || *got != want || data != nil) || !isText && (got != nil || !bytes.Equal(data, []byte(want))) {
				t.Errorf("%d bytes at offset %d came back changed", len(want), offset)
			}
		}
	}
}
