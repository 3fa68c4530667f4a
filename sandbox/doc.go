// Package sandbox runs a command in a jail and returns its receipt: Run in a fresh
// jail, a Pool in one of very many, and a Box in one that lasts.
//
// A run has four processes:
//
//	the caller           plans the jail, carries the streams, writes the receipt
//	 └─ the supervisor   assembles the root, calls libcontainer, holds the limits
//	     └─ PID 1        reaps, passes signals on, reports the true exit status
//	         └─ the command, in its cgroup and under the seccomp filter
//
// Each holds a socket to the next, and the end of that socket ends all below it.
// The supervisor and PID 1 are the caller's own binary, so a program that uses this
// package must call Init first.
package sandbox
