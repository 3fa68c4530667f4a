package e2b

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	_ "embed" // for the kernels
	"encoding/json"
	"io"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"box/receipt"
	"box/sandbox"
)

// A kernel reads cells from stdin: NAME=VALUE for each variable, then an empty field, then the code, each ended by a NUL. Its stdout
// and stderr are the cell's, and those of the cell's children. Among that it writes records: its argument, some JSON and a line end.
// A record with no JSON, on both streams, ends the cell.
var (
	//go:embed kernels/kernel.py
	pythonKernel string
	//go:embed kernels/kernel.js
	javascriptKernel string
	//go:embed kernels/kernel.sh
	bashKernel string

	kernelCommands = map[string][]string{
		"python":     {"python3", "-u", "-c", pythonKernel},
		"javascript": {"node", "-e", javascriptKernel},
		"bash":       {"bash", "-c", bashKernel, "bash"},
	}
)

const (
	largestRecord = 32 << 20
	// interruptTime is how long a cell has to stop, before its kernel is killed.
	interruptTime = 5 * time.Second
)

type kernel struct {
	*sandbox.Process
	// events has nil for the end of a cell on one stream. Output between cells waits for the next.
	events      chan any
	stopReading context.CancelFunc
	// why is set before ended closes.
	why   string
	ended chan struct{}
}

func (c *call) startKernel(x *cellContext) (*kernel, error) {
	k, mark := &kernel{events: make(chan any), ended: make(chan struct{})}, "\x1e"+rand.Text()
	command := sandbox.Command{Args: append(append([]string{}, kernelCommands[x.Language]...), mark), Cwd: x.Cwd}
	killed, kill := context.WithCancel(c.life)
	err := c.startTask(nil, command, func(running *sandbox.Process) {
		k.Process, k.stopReading = running, kill
		c.kernels.entries.Store(x, k)
		go k.read(killed, "stdout", running.Stdout, mark)
		go k.read(killed, "stderr", running.Stderr, mark)
	}, func(rec *receipt.Receipt) {
		c.kernels.entries.CompareAndDelete(x, k)
		k.why = rec.Message
		close(k.ended)
		time.AfterFunc(interruptTime, kill) // between cells, nobody takes its last words
	})
	if err != nil {
		kill()
		return nil, err
	}
	return k, nil
}

func (k *kernel) hasEnded() bool {
	select {
	case <-k.ended:
		return true
	default:
		return false
	}
}

func (k *kernel) kill() {
	_ = k.Signal(syscall.SIGKILL) // it may be gone already
	k.stopReading()
}

// splitAt returns a bufio.SplitFunc whose tokens are whole records, and the text between them as soon as it has come.
func splitAt(mark []byte) bufio.SplitFunc {
	return func(data []byte, atEnd bool) (int, []byte, error) {
		end := bytes.Index(data, mark)
		switch {
		case end == 0:
			end = bytes.IndexByte(data, '\n') + 1
		case end > 0:
		case atEnd:
			end = len(data)
		default:
			// The start of a mark or of a character waits for its rest.
			end = len(data)
			if at := bytes.LastIndexByte(data, mark[0]); at >= 0 && bytes.HasPrefix(mark, data[at:]) {
				end = at
			}
			for at := max(end-utf8.UTFMax+1, 0); at < end; at++ {
				if !utf8.FullRune(data[at:end]) {
					end = at
				}
			}
		}
		if end == 0 {
			return 0, nil, nil
		}
		return end, data[:end], nil
	}
}

func (k *kernel) read(ctx context.Context, stream string, from io.ReadCloser, mark string) {
	defer from.Close() //nolint:errcheck // it only gives the kernel SIGPIPE
	tokens := bufio.NewScanner(from)
	tokens.Buffer(make([]byte, 64<<10), largestRecord)
	for tokens.Split(splitAt([]byte(mark))); tokens.Scan(); {
		var event any = map[string]any{"type": stream, "text": tokens.Text(), "timestamp": time.Now().UnixNano()}
		if record, isRecord := bytes.CutPrefix(tokens.Bytes(), []byte(mark)); isRecord && len(record) == 1 {
			event = nil
		} else if isRecord && json.Valid(record) {
			event = json.RawMessage(bytes.Clone(record))
		}
		select {
		case k.events <- event:
		case <-ctx.Done():
			return
		}
	}
	if tokens.Err() != nil {
		k.kill()
	}
}

// run sends a cell's events. When ctx ends it interrupts the cell, and waits for that.
func (k *kernel) run(ctx context.Context, code string, env map[string]string, send func(any)) {
	var cell strings.Builder
	for name, value := range env {
		cell.WriteString(name + "=" + value + "\x00")
	}
	go io.WriteString(k.Stdin, cell.String()+"\x00"+code+"\x00") //nolint:errcheck // a kernel that is gone shows below
	interrupted := ctx.Done()
	var overdue, drained <-chan time.Time
	for open, ended := 2, k.ended; open > 0; {
		select {
		case event := <-k.events:
			if event == nil {
				open--
			} else {
				send(event)
			}
		case <-interrupted:
			interrupted, overdue = nil, time.After(interruptTime)
			_ = k.Signal(syscall.SIGINT)
		case <-overdue:
			k.kill()
		case <-ended:
			// Its readers may still have its last words.
			ended, drained = nil, time.After(50*time.Millisecond)
		case <-drained:
			k.stopReading()
			send(errorEvent("DeadKernelError", "the interpreter ended, and its state with it: "+k.why))
			return
		}
	}
}
