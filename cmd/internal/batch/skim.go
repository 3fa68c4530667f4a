package batch

import (
	"bufio"
	"errors"
	"io"
)

// longestKept is more than any id takes as JSON.
const longestKept = 8 << 10

// skimLine reads a receipt's line with its long strings emptied. Those are output and fetched
// files, which may be many times the rest. length counts all of the line.
func skimLine(from *bufio.Reader) (line []byte, length int, err error) {
	var inString, escaped, isLong bool
	for start := 0; ; {
		part, err := from.ReadSlice('\n')
		length += len(part)
		for _, c := range part {
			if c == '\n' || c == '"' && !escaped {
				inString, isLong, start = !inString, false, len(line)+1
			} else if inString && len(line)-start == longestKept {
				line, isLong = line[:start], true
			}
			if escaped = !escaped && c == '\\'; !isLong {
				line = append(line, c)
			}
		}
		if errors.Is(err, io.EOF) && length > 0 {
			return line, length, nil
		} else if !errors.Is(err, bufio.ErrBufferFull) {
			return line, length, err
		}
	}
}
