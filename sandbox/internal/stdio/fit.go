package stdio

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"strings"
	"unicode/utf8"

	"box/receipt"
)

// Fit cuts captured output to a size, the longer stream first, and ends each truncated stream
// at a whole character. It reports whether the output was larger.
func Fit(o *receipt.Output, size int64) bool {
	wasLarger := o.Stdout.Bytes+o.Stderr.Bytes > size
	cut(&o.Stdout, max(size/2, size-o.Stderr.Bytes))
	cut(&o.Stderr, size-o.Stdout.Bytes)
	return wasLarger
}

func cut(s *receipt.Stream, size int64) {
	if s.Bytes <= size && (!s.Truncated || s.Text != nil) {
		return
	}
	size = min(size, s.Bytes)
	hash := sha256.New()
	if s.Text != nil {
		for !utf8.RuneStart((*s.Text)[size]) {
			size--
		}
		s.Text = new((*s.Text)[:size])
	} else if whole := s.Base64[:wholeCharacters(s.Base64[:size])]; utf8.Valid(whole) {
		s.Text, s.Base64 = new(string(whole)), nil
	} else {
		s.Base64 = s.Base64[:size]
	}
	if s.Bytes, s.Truncated = size, true; s.Text != nil {
		s.Bytes, _ = io.Copy(hash, io.LimitReader(strings.NewReader(*s.Text), size)) // in pieces, without a copy of it all
	}
	hash.Write(s.Base64)
	s.SHA256 = hex.EncodeToString(hash.Sum(nil))
}
