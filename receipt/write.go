package receipt

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"unicode/utf8"
)

// pieceBytes is how much captured output is encoded at once.
const pieceBytes = 32 << 10

// WriteLine writes what Line returns, without holding long captured output in memory a second time.
func (r *Receipt) WriteLine(to io.Writer) error { return r.write(to, (*Receipt).Line) }

// WriteLines is WriteLine for what Lines returns.
func (r *Receipt) WriteLines(to io.Writer) error { return r.write(to, (*Receipt).Lines) }

// write encodes the receipt without its output and files, and fills those in piece by piece. A short one takes a single write.
func (r *Receipt) write(to io.Writer, encode func(*Receipt) ([]byte, error)) error {
	frame, size := *r, r.Output.Stdout.captured()+r.Output.Stderr.captured()
	for _, content := range r.Files {
		size += len(content)
	}
	isLong := size > 4*pieceBytes
	if isLong && r.Files != nil {
		frame.Files = map[string][]byte{}
	}
	if isLong {
		frame.Output.Stdout, frame.Output.Stderr = r.Output.Stdout.emptied(), r.Output.Stderr.emptied()
	}
	rest, err := encode(&frame)
	if err != nil {
		return err
	}
	if !isLong {
		_, err = to.Write(rest)
		return err
	}
	out := bufio.NewWriterSize(to, 2*pieceBytes) // it keeps the first error for Flush
	// A string's own quotes are escaped, so these marks cannot occur in one.
	passThrough := func(mark string) {
		end := bytes.Index(rest, []byte(mark)) + len(mark)
		_, _ = out.Write(rest[:end])
		rest = rest[end:]
	}
	passThrough(`{"stdout":{"bytes":`)
	for _, stream := range []Stream{r.Output.Stdout, r.Output.Stderr} {
		if stream.Text != nil {
			passThrough(`"text":"`)
			writeText(out, *stream.Text)
		}
		if len(stream.Base64) > 0 {
			passThrough(`"base64":"`)
			rest = rest[base64.StdEncoding.EncodedLen(1):]
			writeBase64(out, stream.Base64)
		}
	}
	if r.Files != nil {
		passThrough(`"files":`)
		passThrough("{")
		writeFiles(out, r.Files)
	}
	_, _ = out.Write(rest)
	return out.Flush()
}

func writeBase64(out *bufio.Writer, data []byte) {
	encoder := base64.NewEncoder(base64.StdEncoding, out)
	_, _ = encoder.Write(data)
	_ = encoder.Close()
}

// writeFiles writes the inside of a JSON object.
func writeFiles(out *bufio.Writer, files map[string][]byte) {
	opening := `"`
	for _, name := range slices.Sorted(maps.Keys(files)) {
		_, _ = out.WriteString(opening)
		writeText(out, name)
		_, _ = out.WriteString(`":"`)
		writeBase64(out, files[name])
		_, opening = out.WriteByte('"'), `,"`
	}
}

func (s Stream) captured() int {
	if s.Text == nil {
		return len(s.Base64)
	}
	return len(s.Base64) + len(*s.Text)
}

// emptied keeps the least that makes the same keys appear.
func (s Stream) emptied() Stream {
	if s.Base64 = s.Base64[:min(1, len(s.Base64))]; s.Text != nil {
		s.Text = new("")
	}
	return s
}

// writeText writes the inside of a JSON string.
func writeText(out *bufio.Writer, text string) {
	var quoted bytes.Buffer
	var inert []byte
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	for text != "" {
		end := min(len(text), pieceBytes)
		for more := 1; more < utf8.UTFMax && end < len(text) && !utf8.RuneStart(text[end]); more++ {
			end++
		}
		quoted.Reset()
		_ = encoder.Encode(text[:end]) // a string cannot fail
		inert, text = appendInert(inert[:0], quoted.Bytes()[len(`"`):quoted.Len()-len("\"\n")]), text[end:]
		_, _ = out.Write(inert)
	}
}
