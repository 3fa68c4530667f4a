// The parent of one command: it starts the command, reaps its orphans, passes
// signals on and reports the true exit status. In a plain run that is PID 1 itself.
// In a named box, PID 1 forks one reaper for each command.
#define _GNU_SOURCE
#include "pid1.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

// input_file shares its offset with the command's stdin. It is -1 unless that is a file.
static int input_file = -1;
// counted_before is from before the command started.
static struct box_counts counted_before;

// take_terminal makes box's pty, if there is one, the session's terminal.
static int take_terminal(const int *fds)
{
	for (int i = BOX_FD_STDIN; i <= BOX_FD_STDERR; i++) { // guard: box's own pty (2)
		if (!isatty(fds[i]))
			continue;
		// gVisor's console refuses, since it came with the session.
		if (ioctl(fds[i], TIOCSCTTY, 0) < 0 && !box_is_gvisor)
			box_fail("take the terminal");
		return fds[i];
	}
	return -1;
}

void box_lock_down(void)
{
	box_drop_capabilities(); // guard: PID 1's capabilities
	if (prctl(PR_SET_DUMPABLE, 0) < 0)
		box_fail("hide PID 1");
}

static pid_t launch(const int *fds, int count, int flags)
{
	int terminal = take_terminal(fds);
	// BOX_SIGNAL_FOREGROUND needs the terminal, and the relay would take a closed one for ended.
	if (box_is_guest && terminal >= 0 && dup2(terminal, STDIN_FILENO) < 0)
		box_fail("keep the terminal");
	int adopts = getpid() == 1 || prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
	counted_before = box_count_in_machine();
	pid_t command = box_is_gvisor ? box_fork_traced(!adopts) : adopts ? fork() : -1;
	if (command < 0)
		box_fail("fork");
	// Parent and child both set the group, so that it exists for a signal whichever runs first.
	if (command > 0)
		setpgid(command, command);
	if (command == 0)
		// A guest kernel does not get the foreground: PID 1 keeps it, to report the terminal's signals.
		box_become_command(fds, count, flags & BOX_STARTS_KERNEL ? -1 : terminal, flags);
	struct stat input;
	if (fstat(fds[BOX_FD_STDIN], &input) == 0 && S_ISREG(input.st_mode))
		input_file = dup(fds[BOX_FD_STDIN]);
	box_close_all(fds, count);
	// In a whole machine, PID 1 needs its capabilities to signal the other users.
	if ((getpid() == 1 && !box_machine_is_whole) || box_is_gvisor)
		box_lock_down();
	return command;
}

static int64_t microseconds(struct timeval t)
{
	return (int64_t)t.tv_sec * 1000000 + t.tv_usec;
}

static int has_no_child(void)
{
	return waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0 && errno == ECHILD;
}

// report sends a message with the CPU time and the peak memory of the processes reaped so far.
static void report(enum box_kind kind, int status)
{
	struct rusage used;
	if (getrusage(RUSAGE_CHILDREN, &used) < 0)
		box_fail("measure the command");
	struct box_counts counts = box_count_in_machine();
	counts.memory_kills -= counted_before.memory_kills, counts.refused_forks -= counted_before.refused_forks;
	box_send((struct box_message){
		.kind = kind, .value = status, .counts = counts, .is_last = has_no_child(),
		.cpu_us = microseconds(used.ru_utime) + microseconds(used.ru_stime),
		.max_rss_kb = used.ru_maxrss,
		.input_offset = input_file < 0 ? -1 : lseek(input_file, 0, SEEK_CUR),
	}, -1);
}

// gVisor closes the host's files in batches of 100, and an overlay cannot refresh a file that is open.
// Each look-up here opens and closes two, so the batch fills, and a named box's next command reads fresh files.
static void release_host_files(void)
{
	for (int i = 0; i < 50; i++)
		access("/etc/hosts", F_OK);
}

// reap returns 1 once the command has ended.
static int reap(pid_t command)
{
	int status, ended = 0;
	pid_t child;
	while ((child = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0) {
		if (box_resume_traced(child, status) || child != command)
			continue;
		ended = !WIFSTOPPED(status);
		if (ended && box_is_gvisor && getpid() != 1)
			release_host_files();
		else if (ended && box_is_guest && getpid() != 1)
			box_forget_files(); // guard: fresh reads in a named virtual machine
		report(ended ? BOX_EXITED : BOX_STOPPED, status);
	}
	if (child < 0 && getpid() != 1) {
		report(BOX_FINISHED, 0);
		_exit(0);
	}
	return ended;
}

// box_finish reaps before it reports, so that the figures cover every process.
void box_finish(void)
{
	kill(-1, SIGKILL);
	while (waitpid(-1, NULL, __WALL) > 0)
		continue;
	box_flush_network();
	report(BOX_FINISHED, 0);
	box_exit(0);
}

// handle_message returns 0 at the end of the socket.
static int handle_message(pid_t command)
{
	struct box_message message;
	int unused[BOX_FD_MAX];
	if (box_receive(&message, unused) < 0)
		return 0;
	switch (message.kind) {
	case BOX_SIGNAL_GROUP:
		// The command may have moved to another group.
		if (getpgid(command) != command)
			kill(command, message.value);
		kill(-command, message.value);
		break;
	case BOX_SIGNAL_ALL:
		kill(-1, message.value);
		break;
	case BOX_SIGNAL_FOREGROUND:
		if (tcgetpgrp(STDIN_FILENO) > 1)
			kill(-tcgetpgrp(STDIN_FILENO), message.value);
		break;
	default:
		box_finish();
	}
	return 1;
}

// box_watch_children returns a signalfd. It blocks every signal, since the kernel protects only a PID 1 from them, not a reaper.
int box_watch_children(int flags)
{
	sigset_t signals;
	sigfillset(&signals);
	sigprocmask(SIG_SETMASK, &signals, NULL);
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	for (const int *typed = (const int[]){SIGINT, SIGQUIT, SIGTSTP, SIGWINCH, 0}; flags & BOX_STARTS_KERNEL && *typed; typed++)
		sigaddset(&signals, *typed);
	signal(SIGCHLD, SIG_DFL);
	int children = signalfd(-1, &signals, SFD_CLOEXEC);
	if (children < 0 || fcntl(BOX_CONTROL_FD, F_SETFD, FD_CLOEXEC) < 0)
		box_fail("prepare PID 1");
	return children;
}

void box_run_reaper(const int *fds, int count, int flags)
{
	if (count < BOX_FD_FURTHER)
		_exit(1);
	int children = box_watch_children(flags);
	pid_t command = launch(fds, count, flags);
	// Once the command has ended, its pid may be reused.
	pid_t awaited = command;
	struct pollfd watched[] = {{BOX_CONTROL_FD, POLLIN, 0}, {children, POLLIN, 0}};
	for (;;) {
		if (box_poll(watched, 2, -1) < 0 && errno != EINTR)
			box_fail("wait in PID 1");
		struct signalfd_siginfo arrived;
		if (watched[1].revents && read(children, &arrived, sizeof arrived) > 0) {
			if (arrived.ssi_signo != SIGCHLD)
				box_send((struct box_message){.kind = BOX_TERMINAL_SIGNAL, .value = arrived.ssi_signo}, -1);
			else if (reap(awaited))
				awaited = 0;
		}
		if (watched[0].revents && !handle_message(command)) {
			if (getpid() == 1) // guard: PID 1 exits with its socket
				_exit(1);
			watched[0].fd = -1; // a reaper stays for what the command left running
		}
	}
}
