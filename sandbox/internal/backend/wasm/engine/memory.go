package engine

import (
	"fmt"

	"github.com/tetratelabs/wazero/experimental"
	"golang.org/x/sys/unix"
)

// memory is a module's linear memory, outside Go's heap. It grows in place, and only the pages that the module touches
// count towards limits.memory. wazero's own would be copied at each growth, and so count twice.
type memory struct {
	reserved []byte
	usable   uint64
}

func reserveMemory(_, most uint64) experimental.LinearMemory {
	reserved, err := unix.Mmap(-1, 0, int(max(most, 1)), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		panic(fmt.Errorf("reserve %dMB of addresses for its memory (see ulimit -v): %w", most>>20, err)) // wazero takes no error here
	}
	return &memory{reserved: reserved}
}

// Reallocate returns nil if the host refuses, and memory.grow then fails.
func (m *memory) Reallocate(size uint64) []byte {
	if size > m.usable && unix.Mprotect(m.reserved[m.usable:size], unix.PROT_READ|unix.PROT_WRITE) != nil {
		return nil
	}
	m.usable = max(m.usable, size)
	return m.reserved[:size:size]
}

// Free leaves it to the process's exit.
func (*memory) Free() {}
