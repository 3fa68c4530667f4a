package pid1

// #include "pid1.h"
import "C"

import "strings"

// RuntimeSocket is the only further descriptor that a runtime keeps.
const RuntimeSocket = C.BOX_RUNTIME_SOCKET

// IsRuntime reports whether this process is a command that was launched with IsRuntime.
func IsRuntime() bool { return C.box_is_runtime != 0 }

// DefaultSignals takes from Go the signals that end a program that has no handlers.
func DefaultSignals() { C.box_default_signals() }

// IsFileCall reports whether the launch is one of those that files.c carries out in place of a program.
func (l Launch) IsFileCall() bool { return len(l.Args) > 1 && strings.HasPrefix(l.Args[0], "box:") }
