package e2b

import (
	"bufio"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"
)

func TestKernelsOutputSplitsWhereverItArrives(t *testing.T) {
	const mark, record = "\x1eMARK", "\x1eMARK{\"a\": 1}\n"
	const stream = "é\x1eMA € " + record + "rest\x1e"
	tokens := bufio.NewScanner(iotest.OneByteReader(strings.NewReader(stream)))
	var all []string
	for tokens.Split(splitAt([]byte(mark))); tokens.Scan(); {
		if all = append(all, tokens.Text()); !utf8.Valid(tokens.Bytes()) {
			t.Errorf("%q is half a character", tokens.Text())
		}
	}
	if strings.Join(all, "") != stream || !slices.Contains(all, record) {
		t.Errorf("the tokens are %q", all)
	}
}

func TestEachMessageHasABinaryEncoding(t *testing.T) {
	for _, message := range []any{
		&startRequest{Process: &processConfig{Args: []string{"a"}}, Stdin: new(false)}, &updateRequest{Pty: &terminal{&terminalSize{1, 2}}}, &signalRequest{Signal: 9},
		&streamInputRequest{Data: &inputRequest{Input: &input{Pty: []byte("a")}}}, &processList{Processes: []*processInfo{{Pid: 1}}}, &processResponse{Event: &processEvent{Keepalive: &empty{}}},
		&moveRequest{Source: "a", Destination: "b"}, &listRequest{Path: "a", Depth: 1}, &entryList{Entries: []*entryInfo{{ModifiedTime: &timestamp{1, 2}}}}, &watchRequest{Path: "a", Recursive: true},
		&watchResponse{Start: &empty{}}, &watcherID{ID: "a"}, &eventList{Events: []*fileEvent{{"a", 1}}},
	} {
		data, err := binaryCodec{}.Marshal(message)
		decoded := reflect.New(reflect.TypeOf(message).Elem()).Interface()
		if err := errors.Join(err, binaryCodec{}.Unmarshal(data, decoded)); err != nil || !reflect.DeepEqual(message, decoded) {
			t.Errorf("%T came back as %+v: %v", message, decoded, err)
		}
	}
}
