package wire

import (
	"errors"
	"os"
	"strings"
	"testing"
)

const (
	echo  Method[string, string] = "echo"
	files Method[None, int]      = "files"
)

// connect returns a helper's end, and that of a parent which does not trust it.
func connect(t *testing.T) (helper, parent *Peer) {
	ours, theirs, err := Pair()
	if err != nil {
		t.Fatal(err)
	}
	helper, parent = NewPeer(ours), NewPeer(theirs)
	t.Cleanup(helper.HangUp)
	t.Cleanup(parent.HangUp)
	for _, p := range []*Peer{helper, parent} {
		files.Handle(p, func(_ None, attached []*os.File) int { CloseAll(attached); return len(attached) })
	}
	echo.Answer(parent, func(text string) string { return text })
	go helper.Serve()
	go parent.ServeUntrusted(1 << 16)
	return helper, parent
}

func TestOnlyTheTrustedSidePassesFiles(t *testing.T) {
	helper, parent := connect(t)
	file, _ := os.Open(os.DevNull)
	defer file.Close()
	if n, err := files.Call(parent, false, file, file); n != 2 || err != nil {
		t.Errorf("the helper got %d files, %v", n, err)
	}
	if n, err := files.Call(helper, false, file); n != 0 || err != nil {
		t.Errorf("the parent got %d files, %v", n, err)
	}
}

func TestBreakingTheProtocolEndsTheConnection(t *testing.T) {
	for name, method := range map[string]Method[string, string]{strings.Repeat("x", 1<<17): echo, "text": "unknown", "wrong type": Method[string, string](files)} {
		helper, parent := connect(t)
		if said, err := echo.Call(helper, "\xff"); said != "\xff" || err != nil {
			t.Fatalf("got %q, %v", said, err)
		}
		if _, err := method.Call(helper, name); !errors.Is(err, ErrGone) {
			t.Fatalf("%s of %.10s gave %v", method, name, err)
		}
		<-parent.Done
	}
}
