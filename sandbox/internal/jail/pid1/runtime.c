// WebAssembly's runtime is box's own Go code, as a jail's command. PID 1 is box too, stopped before
// Go starts. So its child, once behind all of a command's walls, goes back there and lets Go start.
// With no exec, the jail needs no file of box's, and the runtime's filter can refuse that call.
#define _GNU_SOURCE
#include "pid1.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

jmp_buf box_before_go;
int box_is_runtime;

void box_become_runtime(char **own_environment)
{
	// An exec would close these: PID 1's socket, the cgroup's files and the seccomp listener.
	if (syscall(SYS_close_range, BOX_RUNTIME_SOCKET + 1, ~0U, 0) < 0) // guard: the runtime has none of PID 1's descriptors
		box_fail("close PID 1's descriptors");
	// In a named box, other commands must not get at this one's memory or socket.
	if (prctl(PR_SET_DUMPABLE, 0) < 0)
		_exit(1);
	prctl(PR_SET_NAME, "box-wasm");
	// The module's variables must not steer the constructors that have yet to run.
	environ = own_environment;
	box_is_runtime = 1;
	longjmp(box_before_go, 1);
}

void box_default_signals(void)
{
	for (const int *number = (const int[]){SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGUSR1, SIGUSR2, SIGPIPE, SIGALRM, SIGTERM, SIGXCPU, SIGXFSZ, 0}; *number; number++)
		signal(*number, SIG_DFL);
}
