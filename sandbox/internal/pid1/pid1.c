// The jail's PID 1: it starts the command, reaps orphans, passes signals on and
// reports the true exit status. When its socket closes it exits, and the kernel
// then kills everything else in the jail.
//
// It runs before the Go runtime would start, which keeps it to one thread with
// no signal handlers: the kernel drops every signal that the jail sends it.
#define _GNU_SOURCE
#include "pid1.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

union descriptors {
	struct cmsghdr header;
	char space[CMSG_SPACE(BOX_FD_MAX * sizeof(int))];
};

void box_send(struct box_message message, int fd)
{
	struct iovec data = {&message, sizeof message};
	struct msghdr packet = {.msg_iov = &data, .msg_iovlen = 1};
	union descriptors attached = {0};
	if (fd >= 0) {
		attached.header.cmsg_len = CMSG_LEN(sizeof fd);
		attached.header.cmsg_level = SOL_SOCKET;
		attached.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&attached.header), &fd, sizeof fd);
		packet.msg_control = &attached;
		packet.msg_controllen = CMSG_SPACE(sizeof fd);
	}
	if (sendmsg(BOX_CONTROL_FD, &packet, MSG_NOSIGNAL) < 0)
		_exit(1);
}

void box_fail(const char *step)
{
	struct box_message message = {.kind = BOX_FAILED, .value = errno};
	strncpy(message.text, step, sizeof message.text - 1);
	box_send(message, -1);
	_exit(1);
}

// receive returns how many descriptors came with the message.
static int receive(struct box_message *message, int fds[BOX_FD_MAX])
{
	struct iovec data = {message, sizeof *message};
	union descriptors attached = {0};
	struct msghdr packet = {
		.msg_iov = &data, .msg_iovlen = 1,
		.msg_control = &attached, .msg_controllen = sizeof attached,
	};
	if (recvmsg(BOX_CONTROL_FD, &packet, MSG_CMSG_CLOEXEC) != sizeof *message || packet.msg_flags & MSG_CTRUNC)
		_exit(1);
	if (packet.msg_controllen == 0)
		return 0;
	size_t bytes = attached.header.cmsg_len - CMSG_LEN(0);
	memcpy(fds, CMSG_DATA(&attached.header), bytes);
	return bytes / sizeof(int);
}

// take_terminal makes box's pty, if there is one, the session's terminal.
static int take_terminal(const int *fds)
{
	for (int i = BOX_FD_STDIN; i <= BOX_FD_STDERR; i++) {
		if (!isatty(fds[i]))
			continue;
		if (ioctl(fds[i], TIOCSCTTY, 0) < 0)
			box_fail("take the terminal");
		return fds[i];
	}
	return -1;
}

static pid_t launch(void)
{
	struct box_message message;
	int fds[BOX_FD_MAX];
	int count = receive(&message, fds);
	if (message.kind != BOX_LAUNCH || count < BOX_FD_CGROUPS)
		_exit(1);
	int terminal = take_terminal(fds);
	pid_t command = fork();
	if (command < 0)
		box_fail("fork");
	if (command == 0)
		box_become_command(fds, count, terminal);
	// The child does this too; a signal must find the group whoever runs first.
	setpgid(command, command);
	for (int i = 0; i < count; i++)
		close(fds[i]);
	box_drop_capabilities();
	if (prctl(PR_SET_DUMPABLE, 0) < 0)
		box_fail("hide PID 1");
	return command;
}

// reap returns 1 once the command has ended.
static int reap(pid_t command)
{
	int status, ended = 0;
	for (pid_t child; (child = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
		if (child != command)
			continue;
		ended = !WIFSTOPPED(status);
		box_send((struct box_message){.kind = ended ? BOX_EXITED : BOX_STOPPED, .value = status}, -1);
	}
	return ended;
}

static int64_t microseconds(struct timeval t)
{
	return (int64_t)t.tv_sec * 1000000 + t.tv_usec;
}

// finish reaps before it reports, so that the figures cover every process.
static _Noreturn void finish(void)
{
	kill(-1, SIGKILL);
	while (waitpid(-1, NULL, __WALL) > 0)
		continue;
	struct rusage used;
	if (getrusage(RUSAGE_CHILDREN, &used) < 0)
		box_fail("measure the command");
	box_send((struct box_message){
		.kind = BOX_FINISHED,
		.cpu_us = microseconds(used.ru_utime) + microseconds(used.ru_stime),
		.max_rss_kb = used.ru_maxrss,
	}, -1);
	_exit(0);
}

static void obey(pid_t command)
{
	struct box_message message;
	int unused[BOX_FD_MAX];
	receive(&message, unused);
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
	default:
		finish();
	}
}

void box_run_pid1(void)
{
	sigset_t child_signal;
	sigemptyset(&child_signal);
	sigaddset(&child_signal, SIGCHLD);
	sigprocmask(SIG_SETMASK, &child_signal, NULL);
	int children = signalfd(-1, &child_signal, SFD_CLOEXEC);
	if (children < 0 || fcntl(BOX_CONTROL_FD, F_SETFD, FD_CLOEXEC) < 0)
		box_fail("prepare PID 1");
	prctl(PR_SET_NAME, "box-init");

	pid_t command = launch();
	// Once the command has ended, its pid may come round again.
	pid_t awaited = command;
	struct pollfd watched[] = {{.fd = BOX_CONTROL_FD, .events = POLLIN}, {.fd = children, .events = POLLIN}};
	for (;;) {
		if (poll(watched, 2, -1) < 0)
			box_fail("wait in PID 1");
		struct signalfd_siginfo unused;
		if (watched[1].revents && read(children, &unused, sizeof unused) > 0 && reap(awaited))
			awaited = 0;
		if (watched[0].revents)
			obey(command);
	}
}
