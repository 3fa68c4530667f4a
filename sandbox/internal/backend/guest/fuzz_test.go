package guest

import (
	"bytes"
	"io"
	"os"
	"testing"
	"time"
)

// recording is a guest that says some bytes, and hears nothing.
type recording struct{ io.Reader }

func (recording) Write(b []byte) (int, error) { return len(b), nil }
func (recording) Close() error                { return nil }

// Whatever a guest sends, the stream ends, each channel lets go of its file, and an output gets no more than was sent.
func FuzzGuestsFrames(f *testing.F) {
	var all []byte
	for _, sent := range []frame{
		{frameData, 2, 0, []byte("output")}, {frameAck, 3, 1 << 30, nil}, {frameDNS, 0, 53, []byte("query")},
		{frameProcesses, 0, 0, []byte("list")}, {frameFlush, 2, 0, nil}, {frameData, 1, 0, []byte("packet")}, {frameClose, 2, 0, nil},
	} {
		all = sent.appendTo(all)
	}
	f.Add(all)
	f.Fuzz(func(t *testing.T, sent []byte) {
		if len(sent) > 4096 {
			t.Skip("it might fill a pipe, which nobody reads here")
		}
		gate, open := io.Pipe()
		_, far := socketPair(t)
		printed, stdout := pipe(t)
		stdin, typed := pipe(t)
		_, _ = typed.WriteString("input")
		host, err := newTunnel(recording{io.MultiReader(gate, bytes.NewReader(sent))}, far, nil, bytes.Clone)
		must(t, err)
		_, channels, err := host.open([]*os.File{stdout, stdin})
		must(t, err)
		for _, c := range channels {
			go c.run()
		}
		must(t, open.Close())
		for _, done := range []chan struct{}{host.ended, channels[0].done, channels[1].done} {
			select {
			case <-done:
			case <-time.After(patience):
				t.Fatal("something is still waiting")
			}
		}
		must(t, stdout.Close())
		if output, _ := io.ReadAll(printed); len(output) > len(sent) {
			t.Errorf("the output is %q", output)
		}
	})
}
