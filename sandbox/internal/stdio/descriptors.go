package stdio

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// descriptor is one beyond the three streams. As with those, the command gets a pipe of box's own.
type descriptor struct {
	number  int
	jailEnd *os.File
	// input is nil if the command writes to it.
	input *input
}

func (s *Streams) openDescriptors() error {
	for _, number := range slices.Sorted(maps.Keys(s.options.Descriptors)) {
		d, err := s.openDescriptor(s.options.Descriptors[number]) // guard: box's own pipe for a descriptor
		if err != nil {
			return fmt.Errorf("pass descriptor %d to the command: %w", number, err)
		}
		d.number = number
		s.descriptors = append(s.descriptors, d)
	}
	return nil
}

func (s *Streams) openDescriptor(file *os.File) (d descriptor, err error) {
	readable, writable := accessOf(file)
	switch stat := statOf(file); {
	case stat == nil || stat.Mode&unix.S_IFMT == unix.S_IFDIR || !readable && !writable:
		err = errors.New("it is no stream; name its path instead, and grant that with --read or --write")
	case !writable:
		if d.input, err = newInput(file); err == nil {
			d.jailEnd = d.input.jailEnd
		}
	// After 3>&1, a terminal or /dev/null is often open both ways, and meant for output.
	case !readable || terminalOf(file) != nil || isNull(stat):
		o := s.newOutput(file)
		o.from, d.jailEnd, err = os.Pipe()
	default:
		err = errors.New("it is open both ways, and box carries only one; open it with < or >")
	}
	return d, err
}

// Descriptors lists the numbers of Options.Descriptors, and the command's end of each.
func (s *Streams) Descriptors() (numbers []int, ends []*os.File) {
	for _, d := range s.descriptors {
		numbers, ends = append(numbers, d.number), append(ends, d.jailEnd)
	}
	return numbers, ends
}
