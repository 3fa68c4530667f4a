package cmd

// // The pid1 package has this. It is weak because cgo first links each package alone.
// __attribute__((weak)) void box_dismiss_early_keeper(void);
import "C"

// dismissEarlyKeeper ends a keeper that early.c asked for in vain.
func dismissEarlyKeeper() { C.box_dismiss_early_keeper() }
