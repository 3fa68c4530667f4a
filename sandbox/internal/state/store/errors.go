package store

import (
	"errors"
	"fmt"
)

// NewerError refuses a format that a later version of box stored. That is not damaged, and must be left as it is.
type NewerError struct {
	What    string
	Version int
}

func (e *NewerError) Error() string {
	return fmt.Sprintf("%s has format %d; open it with the newer box that made it", e.What, e.Version)
}

// DamagedError is a run that cannot be read.
type DamagedError struct {
	ID    string
	Cause error
}

// Damaged returns a *DamagedError, unless the cause is a *NewerError.
func Damaged(id string, cause error) error {
	if newer, ok := errors.AsType[*NewerError](cause); ok {
		return newer
	}
	return &DamagedError{id, cause}
}

func (e *DamagedError) Error() string {
	return fmt.Sprintf("run %s is damaged: %v; `box discard %[1]s` drops it", e.ID, e.Cause)
}
