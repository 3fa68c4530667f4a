package e2b

import (
	"bufio"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"connectrpc.com/connect"
)

// The records are the same however the stream is cut, and no byte before the last whole line is lost.
func FuzzKernelsOutput(f *testing.F) {
	const mark = "\x1eMARK"
	f.Add("é\x1eMA € " + mark + "{}\nrest\x1e" + mark)
	f.Fuzz(func(t *testing.T, text string) {
		records := func(stream io.Reader) []string {
			tokens := bufio.NewScanner(stream)
			tokens.Buffer(nil, largestRecord)
			var all []string
			for tokens.Split(splitAt([]byte(mark))); tokens.Scan(); {
				all = append(all, tokens.Text())
			}
			if strings.Join(all, "") != text+"\n" {
				t.Errorf("the tokens are %q", all)
			}
			return slices.DeleteFunc(all, func(token string) bool { return !strings.HasPrefix(token, mark) })
		}
		if whole, cut := records(strings.NewReader(text+"\n")), records(iotest.OneByteReader(strings.NewReader(text+"\n"))); !slices.Equal(whole, cut) {
			t.Errorf("the records are %q, but byte by byte %q", whole, cut)
		}
	})
}

// A request that can be read in one encoding can be written in it, and then reads the same.
func FuzzRequests(f *testing.F) {
	f.Add([]byte(`{"process": {"cmd": "a", "args": ["b"], "envs": {"C": "d"}}, "pty": {"size": {"cols": 1}}, "signal": "SIGNAL_SIGKILL"}`))
	f.Add([]byte("\x0a\x06\x0a\x01a\x12\x01b\x10\x09"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, kind := range []any{startRequest{}, updateRequest{}, signalRequest{}, inputRequest{}, streamInputRequest{}, moveRequest{}, listRequest{}, watchRequest{}} {
			for _, codec := range []connect.Codec{jsonCodec("json"), binaryCodec{}} {
				first, second := reflect.New(reflect.TypeOf(kind)).Interface(), reflect.New(reflect.TypeOf(kind)).Interface()
				if codec.Unmarshal(data, first) != nil {
					continue
				}
				written, err := codec.Marshal(first)
				if err == nil {
					err = codec.Unmarshal(written, second)
				}
				// The order of a map's entries may differ.
				if again, _ := codec.Marshal(second); err != nil || len(again) != len(written) {
					t.Errorf("%T was written as %q, and then as %q: %v", kind, written, again, err)
				}
			}
		}
	})
}
