package protocol

import (
	"reflect"
	"testing"
	"time"
)

var sample = &Setup{
	Args: []string{"a.wasm", "", "\xff\n"}, Env: []string{}, Dir: "/w", Places: map[string]string{"/link": "/w", "/w": "/w"},
	Descriptors: []string{"/dev/fd/63"}, Seed: "0", Began: time.Unix(1, 2),
}

func TestSetupKeepsEveryByte(t *testing.T) {
	if got, err := Decode(sample.Encode()); err != nil || !reflect.DeepEqual(got, sample) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzSetup(f *testing.F) {
	f.Add(sample.Encode())
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if first, err := Decode(encoded); err == nil {
			if second, err := Decode(first.Encode()); err != nil || !reflect.DeepEqual(first, second) {
				t.Errorf("%+v became %+v, %v", first, second, err)
			}
		}
	})
}
