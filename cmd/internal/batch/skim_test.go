package batch

import (
	"bufio"
	"strings"
	"testing"
)

func TestSkimmingDropsOnlyLongStrings(t *testing.T) {
	long := strings.Repeat(`x\"\\`, 5000)
	for line, want := range map[string]string{
		`{"text":"` + long + `","files":{"a":"` + long + `"},"b":"c"}` + "\n": `{"text":"","files":{"a":""},"b":"c"}` + "\n",
		`{"job":"` + strings.Repeat(`\u0001`, maxID) + `"}`:                   `{"job":"` + strings.Repeat(`\u0001`, maxID) + `"}`,
		`{"a":1,"text":"` + long:                                              `{"a":1,"text":"`,
		`{"a":1,"text":"` + long + "\n":                                       `{"a":1,"text":"` + "\n",
	} {
		if got, length, err := skimLine(bufio.NewReader(strings.NewReader(line))); string(got) != want || length != len(line) || err != nil {
			t.Errorf("got %.80q, %d, %v; want %q, %d", got, length, err, want, len(line))
		}
	}
}
