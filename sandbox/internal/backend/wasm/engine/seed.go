package engine

import (
	"bufio"
	"crypto/sha256"
	"io"
	"math/rand/v2"
	"os"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/sys"
)

// seededStart is the wall clock's first reading under any seed. Stored runs replay to the same bytes only while it, tick
// and the generator stay as they are.
var seededStart = time.Unix(1577836800, 0) // 2020-01-01T00:00:00Z

// tick is how far each reading moves the clocks, so that a loop that waits for a time ends.
const tick = time.Microsecond

// seeded gives a module clocks, random bytes and streams that are the same in each run.
func seeded(config wazero.ModuleConfig, seed string) wazero.ModuleConfig {
	var elapsed time.Duration
	read := func() time.Duration {
		elapsed += tick
		return elapsed
	}
	wall := func() (int64, int32) {
		now := seededStart.Add(read())
		return now.Unix(), int32(now.Nanosecond())
	}
	// A sleep still takes its time. Otherwise a module that idles would spin, and run into other limits than without a seed.
	sleep := func(nanoseconds int64) {
		time.Sleep(time.Duration(nanoseconds))
		elapsed += time.Duration(nanoseconds)
	}
	input := lines{bufio.NewReaderSize(os.Stdin, 64<<10)}
	// Without their type, the streams look the same whether they are terminals, pipes or files.
	return config.WithStdin(input).WithStdout(struct{ io.Writer }{os.Stdout}).WithStderr(struct{ io.Writer }{os.Stderr}).
		WithWalltime(wall, sys.ClockResolution(tick)).WithNanotime(func() int64 { return int64(read()) }, sys.ClockResolution(tick)).
		WithNanosleep(sleep).WithRandSource(rand.NewChaCha8(sha256.Sum256([]byte(seed))))
}

// lines gives each read the rest of a line, or as much of it as fits, however the bytes arrived.
type lines struct{ *bufio.Reader }

func (l lines) Read(into []byte) (n int, err error) {
	for n < len(into) && (n == 0 || into[n-1] != '\n') { // guard: seeded reads do not depend on timing
		next, err := l.ReadByte()
		if err != nil {
			return n, err
		}
		into[n], n = next, n+1
	}
	return n, nil
}
