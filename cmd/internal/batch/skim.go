package batch

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// outputMarks end the JSON that comes before a stream's captured output.
var outputMarks = [][]byte{[]byte(`,"text":"`), []byte(`,"base64":"`)}

// skimLine reads a receipt's line without its captured output, which may be many times the rest. length counts all of it.
func skimLine(from *bufio.Reader) (line []byte, length int, err error) {
	var inOutput, escaped bool
	for {
		part, err := from.ReadSlice('\n')
		length += len(part)
		for _, c := range part {
			if inOutput = inOutput && c != '\n' && (escaped || c != '"'); inOutput {
				escaped = !escaped && c == '\\'
				continue
			}
			line = append(line, c)
			inOutput = c == '"' && (bytes.HasSuffix(line, outputMarks[0]) || bytes.HasSuffix(line, outputMarks[1]))
		}
		if errors.Is(err, io.EOF) && length > 0 {
			return line, length, nil
		} else if !errors.Is(err, bufio.ErrBufferFull) {
			return line, length, err
		}
	}
}
