package batch

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"box/receipt"
)

const receiptStart = `{"version":`

// Results is a file of receipts that a batch adds to, and resumes from.
type Results struct {
	*os.File
	// judged holds the jobs that have a verdict, and failed the errors that are already there.
	judged, failed idSet
}

func failureKey(line int, message string) string { return strconv.Itoa(line) + " " + message }

// OpenResults reads what an earlier call wrote, and drops a last line that was cut short.
func OpenResults(path string) (*Results, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, fmt.Errorf("--out: %w", err)
	}
	r := &Results{file, idSet{}, idSet{}}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return r, err
	}
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		err = errors.New("another batch is writing to it; give each its own")
	} else {
		err = r.read() // some network filesystems have no locks
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("--out %s: %w", path, err), file.Close())
	}
	return r, nil
}

func (r *Results) read() error {
	lines := bufio.NewReader(r.File)
	for number, size := 1, 0; ; number++ {
		line, length, err := skimLine(lines)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var seen struct {
			Job, Message  string
			Version, Line int
			ExitCode      int `json:"exit_code"`
			Status        receipt.Status
		}
		isWhole := json.Unmarshal(line, &seen) == nil && seen.Job != "" && seen.Status != ""
		switch hasEnd := bytes.HasSuffix(line, []byte("\n")); {
		case seen.Version > receipt.Version:
			return fmt.Errorf("line %d has format %d; resume it with the newer box that wrote it", number, seen.Version)
		case !isWhole && !hasEnd && bytes.HasPrefix(line, []byte(receiptStart[:min(len(receiptStart), len(line))])):
			return r.Truncate(int64(size))
		case !isWhole && len(bytes.TrimSpace(line)) > 0:
			return fmt.Errorf("line %d is not a job's receipt, so box leaves the file alone; name another", number)
		case !hasEnd:
			_, err = r.WriteString("\n")
		}
		if size += length; hasVerdict(seen.Status, seen.ExitCode) {
			r.judged.add(seen.Job)
		} else {
			r.failed.add(failureKey(seen.Line, seen.Message))
		}
		if err != nil {
			return err
		}
	}
}

// hasVerdict reports whether a job ran to its end. A command that was not found or was denied counts, since box did not fail.
func hasVerdict(status receipt.Status, code int) bool {
	return status != receipt.Canceled && (status != receipt.Refused && status != receipt.Error || code != receipt.ExitBoxFailed)
}
