package cmd

// // The pid1 package has this. It is weak because cgo first links each package alone.
// __attribute__((weak)) void box_dismiss_early_supervisor(void);
import "C"

// dismissEarlySupervisor ends a supervisor that early.c asked for in vain.
func dismissEarlySupervisor() { C.box_dismiss_early_supervisor() }
