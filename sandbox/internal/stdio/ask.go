package stdio

import (
	"errors"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// quietTime is how long the keyboard must be quiet before a question is shown.
	quietTime = 300 * time.Millisecond
	// plainScreen ends an escape sequence that the command left open, and turns off hidden
	// text and other character sets, so that the command cannot disguise the question.
	plainScreen = "\x18\x1b\\\x0f\x1b(B\x1b[0m\x1b[?25h"
	interrupt   = 0x03
)

// questions asks the user for box. The command has a pty of its own, so it could forge an answer
// only by making the real terminal reply to a query. So its output is held during a question, input
// from before the question is dropped, and only a line that is exactly y or yes counts.
type questions struct {
	// screenLock is the right to write to the screen. A question locks it, and the command's outputs take the read lock.
	screenLock sync.RWMutex

	keysMu sync.Mutex
	// keys is nil unless a question has the keyboard.
	keys chan byte
	// previous closes when the last question so far is answered, and ended when box stops asking.
	previous chan struct{}
	ended    chan struct{}
	end      func()
}

// CanAsk reports whether there is a keyboard.
func (t *Terminal) CanAsk() bool { return t != nil && t.Keyboard != nil }

// Ask returns at once. The answers come in the order of the questions.
func (t *Terminal) Ask(question string, answer func(yes bool)) {
	turn, done := t.previous, make(chan struct{})
	t.previous = done
	t.working.Go(func() {
		defer close(done)
		if turn != nil {
			<-turn
		}
		line, err := t.prompt(question)
		if errors.Is(err, errInterrupted) {
			t.passInterrupt() // guard: Ctrl-C is ahead of a refusal
		}
		line = strings.ToLower(line)
		answer(err == nil && (line == "y" || line == "yes"))
	})
}

// passInterrupt sends Ctrl-C to the command, and delays the answer for a moment. The pty raises SIGINT
// asynchronously, so the command could otherwise see the refusal and carry on before the signal arrives.
func (t *Terminal) passInterrupt() {
	t.send([]byte{interrupt})
	select {
	case <-t.ended:
	case <-time.After(quietTime):
	}
}

// StopAsking answers every open question with no.
func (t *Terminal) StopAsking() {
	if t != nil {
		t.end()
	}
}

// divert gives keys to the open question, and reports false if there is none.
func (q *questions) divert(keys []byte) bool {
	q.keysMu.Lock()
	defer q.keysMu.Unlock()
	for _, key := range keys {
		select {
		case q.keys <- key:
		default:
		}
	}
	return q.keys != nil
}

func (q *questions) takeKeys(keys chan byte) {
	q.keysMu.Lock()
	defer q.keysMu.Unlock()
	q.keys = keys
}

func (t *Terminal) prompt(question string) (string, error) {
	if !t.claim() {
		return "", errUnanswered // box is in the background, or a pager has the keys
	}
	t.screenLock.Lock()         // guard: the command cannot answer
	defer t.screenLock.Unlock() // guard: the command cannot answer (2)
	keys := make(chan byte, 4096)
	t.takeKeys(keys)
	defer t.takeKeys(nil)
	_, _ = t.screen.WriteString(plainScreen)
	if err := t.dropTypeahead(keys); err != nil {
		return "", err
	}
	_, _ = t.screen.WriteString("\r\nbox: " + question + "? [y/N] ")
	line, err := t.readLine(keys)
	t.takeKeys(nil) // once the line is seen to end, what is typed is the command's
	if t.interactive || err != nil {
		_, _ = t.screen.WriteString("\r\n")
	}
	return line, err
}

// dropTypeahead drops what was typed ahead, or sent by the terminal.
func (t *Terminal) dropTypeahead(keys <-chan byte) error {
	for {
		select {
		case key := <-keys:
			if key == interrupt {
				return errInterrupted
			}
		case <-t.ended:
			return errUnanswered
		case <-time.After(quietTime):
			// In a pipeline the terminal is not raw, and may still hold part of a line.
			return unix.IoctlSetInt(int(t.Keyboard.Fd()), unix.TCFLSH, unix.TCIFLUSH)
		}
	}
}

var (
	errUnanswered  = errors.New("no answer")
	errInterrupted = errors.New("interrupted")
)

func (t *Terminal) readLine(keys <-chan byte) (string, error) {
	const backspace, longest = 0x7f, 80
	var line []byte
	for len(line) < longest {
		var echo string
		select {
		case <-t.ended:
			return "", errUnanswered
		case key := <-keys:
			switch {
			case key == '\r' || key == '\n':
				return string(line), nil
			case key == interrupt:
				return "", errInterrupted
			case key == backspace && len(line) > 0:
				line, echo = line[:len(line)-1], "\b \b"
			case key < ' ' || key > backspace:
				return "", errUnanswered
			case key != backspace:
				line, echo = append(line, key), string(key)
			}
		}
		if t.interactive {
			_, _ = t.screen.WriteString(echo)
		}
	}
	return "", errUnanswered
}
