// Package sandbox runs a command in a jail and returns its receipt: Run in a fresh
// jail, a Pool in one of very many, and a Box in one that lasts.
//
// A run has up to six processes:
//
//	the caller            plans the jail, carries the streams, writes the receipt
//	 └─ the supervisor    assembles the root, calls libcontainer, holds the limits
//	     ├─ the gateway   parses the command's DNS, TLS and HTTP; has no files
//	     ├─ the worker    reads the files that it changed; has no network
//	     └─ PID 1         builds the walls, reaps, reports the true exit status
//	         └─ the command, in its cgroup and under the seccomp filter
//
// The gateway and the worker start only when they have work. Each process holds a socket to its
// parent, and ends when that does. All but the command are the caller's own binary, so a
// program that uses this package must call Init first.
package sandbox
