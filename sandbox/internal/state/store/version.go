package store

import "fmt"

// NewerError refuses what a later box stored. That is not damaged, and must be left as it is.
type NewerError struct {
	What    string
	Version int
}

func (e *NewerError) Error() string {
	return fmt.Sprintf("%s has format %d; open it with the newer box that made it", e.What, e.Version)
}
