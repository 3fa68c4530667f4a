package sandbox

import (
	"context"
	"errors"
	"time"

	"box/sandbox/internal/state/boxes"
	"box/sandbox/internal/state/store"
)

// expiryAfter returns the end of a time to live that starts now, or for 0 the zero time.
func expiryAfter(ttl time.Duration) (time.Time, error) {
	switch {
	case ttl < 0:
		return time.Time{}, errors.New("a time to live cannot be negative")
	case ttl == 0:
		return time.Time{}, nil
	}
	return time.Now().Add(ttl).Round(0), nil
}

// removeExpired frees the names and the files of the boxes that expired while they were stopped. No box may be locked.
func removeExpired(ctx context.Context, state store.Store) {
	if boxes.AnyExpired(state) {
		_ = collect(ctx, state) // such a box cannot be used meanwhile
	}
}
