package cmd

// // The pid1 package has this. It is weak because cgo first links each package alone.
// __attribute__((weak)) void box_dismiss_early_supervisor(void);
import "C"

// dismissEarlySupervisor ends the supervisor that early.c started ahead of Go, if no run has used it.
func dismissEarlySupervisor() { C.box_dismiss_early_supervisor() }
