package policy

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// A unit reads and spells the values of one kind of limit.
type unit[T int64 | float64] struct {
	// parse gets lower-case text without spaces.
	parse       func(text string) (float64, error)
	format      func(T) any
	least, most T
	example     string
}

var (
	durations = unit[int64]{
		parse:  parseNanoseconds,
		format: func(n int64) any { return formatDuration(time.Duration(n)) },
		least:  int64(time.Millisecond), most: int64(100_000 * time.Hour),
		example: `a duration such as "90s" or "1h30m"`,
	}
	sizes = unit[int64]{
		parse:  parseBytes,
		format: func(n int64) any { return formatSize(n) },
		least:  1, most: 4 * units.PiB,
		example: `a size such as "256MB" or "4GB"`,
	}
	counts = unit[int64]{
		parse:  parseCount,
		format: func(n int64) any { return n },
		least:  1, most: 4_000_000, // the kernel has no more process ids
		example: "a whole number such as 64",
	}
	rates = unit[float64]{
		parse:  func(text string) (float64, error) { return strconv.ParseFloat(text, 64) },
		format: func(n float64) any { return n },
		least:  0.01, most: 65536, // the kernel's smallest quota is 1 ms in 100
		example: "a number of CPUs such as 1.5",
	}
)

func limitField[T int64 | float64](place *T, u unit[T]) field {
	return field{
		set: func(value any, _ string) error {
			text := word(value)
			if text == "none" {
				*place = None
				return nil
			}
			n, err := u.parse(text)
			switch {
			case strings.HasPrefix(text, "-") || err == nil && n == 0:
				return fmt.Errorf(`%s is not above zero; write "none" to lift the limit`, describe(value))
			case err != nil || math.IsNaN(n):
				return fmt.Errorf(`%s is not %s, or "none"`, describe(value), u.example)
			case n < float64(u.least) || n > float64(u.most):
				return fmt.Errorf(`%s is not between %v and %v, or "none"`, describe(value), u.format(u.least), u.format(u.most))
			}
			*place = T(n)
			return nil
		},
		get: func() any {
			if *place == None {
				return "none"
			}
			return u.format(*place)
		},
		amount: func() float64 {
			if *place == None {
				return math.Inf(1)
			}
			return float64(*place)
		},
	}
}

func parseNanoseconds(text string) (float64, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	return float64(d), err
}

func parseBytes(text string) (float64, error) {
	// Kubernetes spells MiB as Mi.
	if strings.HasSuffix(text, "i") {
		text += "b"
	}
	n, err := units.RAMInBytes(text)
	return float64(n), err
}

func parseCount(text string) (float64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	return float64(n), err
}

// formatDuration drops the zero parts of Go's spelling: 10m, not 10m0s.
func formatDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// formatSize uses the largest unit that is exact, so the text reads back the same.
func formatSize(n int64) string {
	suffixes := []string{"B", "KB", "MB", "GB", "TB", "PB"}
	for n != 0 && n%1024 == 0 && len(suffixes) > 1 {
		n, suffixes = n/1024, suffixes[1:]
	}
	return strconv.FormatInt(n, 10) + suffixes[0]
}
