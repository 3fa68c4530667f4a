// Package idmap describes how a user namespace's ids map to those of the namespace around it.
package idmap

import (
	"fmt"
	"strings"
	"syscall"
)

// IDs are a user and a group.
type IDs struct{ UID, GID int }

// Range maps Size ids, from ContainerID on inside the namespace, to those from HostID on outside it.
type Range = syscall.SysProcIDMap

// Ranges is one of a namespace's two tables.
type Ranges []Range

// Map is the id mapping of a user namespace.
type Map struct{ UIDs, GIDs Ranges }

// Single maps one user and one group, which needs no privilege if they are the caller's own.
func Single(inside, outside IDs) Map {
	return Map{
		UIDs: Ranges{{ContainerID: inside.UID, HostID: outside.UID, Size: 1}},
		GIDs: Ranges{{ContainerID: inside.GID, HostID: outside.GID, Size: 1}},
	}
}

// String returns the table as /proc/PID/uid_map takes it.
func (all Ranges) String() string {
	var text strings.Builder
	for _, r := range all {
		fmt.Fprintln(&text, r.ContainerID, r.HostID, r.Size)
	}
	return text.String()
}
