// Starts a supervisor before the caller's Go runtime, so that the two boot side by side.
// It must come out as one from supervisor.Start does.
#include "pid1.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

// The pid is 0 once the supervisor has been taken.
int box_early_supervisor, box_early_socket;

// Only box's own command line defines this. Other programs get no process unasked.
__attribute__((weak)) extern int box_expects_supervisor(char **args);

static void become_supervisor(int socket)
{
	char *args[] = {BOX_SUPERVISOR_NAME, NULL}, *env[] = {BOX_SUPERVISOR_THREADS, BOX_STAGE_VARIABLE "=" BOX_STAGE_SUPERVISOR, NULL};
	signal(SIGCHLD, SIG_DFL);
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	if (setsid() >= 0 && chdir("/") == 0 && dup2(socket, BOX_CONTROL_FD) >= 0)
		execve("/proc/self/exe", args, env);
	_exit(1);
}

void box_start_early_supervisor(char **args)
{
	int pair[2];
	if (!box_expects_supervisor || !box_expects_supervisor(args) || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
		return;
	// A lower number is the place of a standard stream that the caller has closed.
	pid_t supervisor = pair[0] > STDERR_FILENO ? fork() : -1;
	if (supervisor == 0)
		become_supervisor(pair[1]);
	close(pair[1]);
	if (supervisor < 0)
		close(pair[0]);
	else
		box_early_supervisor = supervisor, box_early_socket = pair[0];
}

void box_dismiss_early_supervisor(void)
{
	if (box_early_supervisor && kill(box_early_supervisor, SIGKILL) == 0)
		waitpid(box_early_supervisor, NULL, 0);
}
