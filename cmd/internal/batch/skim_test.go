package batch

import (
	"bufio"
	"strings"
	"testing"
)

func TestSkimmingDropsOnlyTheOutput(t *testing.T) {
	long := strings.Repeat(`x\"\\`, 5000)
	for line, want := range map[string]string{
		`{"a":1,"text":"` + long + `","base64":"AA==","b":"c"}` + "\n": `{"a":1,"text":"","base64":"","b":"c"}` + "\n",
		`{"job":",\"text\":\"kept"}`:                                   `{"job":",\"text\":\"kept"}`,
		`{"a":1,"text":"` + long:                                       `{"a":1,"text":"`,
		`{"a":1,"text":"torn` + "\n":                                   `{"a":1,"text":"` + "\n",
	} {
		if got, length, err := skimLine(bufio.NewReader(strings.NewReader(line))); string(got) != want || length != len(line) || err != nil {
			t.Errorf("got %.80q, %d, %v; want %q, %d", got, length, err, want, len(line))
		}
	}
}
