// The PID 1 of a named box. Each command gets a reaper, which adopts its
// orphans, so that its processes can be told from those of the others.
#define _GNU_SOURCE
#include "pid1.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

static int open_namespace(pid_t pid, const char *kind)
{
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/ns/%s", pid, kind);
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		box_fail("keep the box's namespaces");
	return fd;
}

// In one user namespace, the commands can inspect each other and share RLIMIT_NPROC.
static void make_namespaces(const int *fds, int count)
{
	int status;
	pid_t maker = fork();
	if (maker == 0) {
		box_enter_new_namespaces(box_map(fds[0], NULL), fds + 1, count - 1);
		kill(getpid(), SIGSTOP);
		_exit(0);
	}
	if (maker < 0 || waitpid(maker, &status, WUNTRACED) < 0 || !WIFSTOPPED(status))
		box_fail("create the box's user namespace");
	box_shared_user = open_namespace(maker, "user");
	box_shared_cgroup = open_namespace(maker, "cgroup");
	kill(maker, SIGKILL);
	waitpid(maker, NULL, 0);
}

static _Noreturn void become_reaper(int socket, int children)
{
	if (dup2(socket, BOX_CONTROL_FD) < 0)
		_exit(1);
	close(socket);
	close(children);
	if (box_is_guest)
		box_leave_relay();
	if (setsid() < 0)
		box_fail("start a reaper");
	box_send((struct box_message){.kind = BOX_READY, .value = getpid()}, -1);
	struct box_message message;
	int fds[BOX_FD_MAX];
	int count = box_receive(&message, fds);
	box_run_reaper(fds, count, count < 0 ? 0 : message.value & BOX_IS_RUNTIME);
}

static void handle_message(int children)
{
	struct box_message message;
	int fds[BOX_FD_MAX];
	int count = box_receive(&message, fds);
	if (count < 0)
		_exit(1);
	if (message.kind == BOX_SIGNAL_ALL)
		kill(-1, message.value);
	else if (message.kind == BOX_KILL)
		for (size_t i = 0; i < sizeof message.pids / sizeof *message.pids && message.pids[i] > 1; i++)
			kill(message.pids[i], SIGKILL);
	else if (message.kind != BOX_REAPER || count != 1)
		box_finish();
	else if (fork() == 0)
		become_reaper(fds[0], children);
	box_close_all(fds, count);
}

void box_share(const int *fds, int count)
{
	int children = box_watch_children(0);
	if (!box_is_gvisor && !box_machine_is_whole) { // box_confine_guest has done both, and a whole machine has neither
		make_namespaces(fds, count);
		box_lock_down();
	}
	box_close_all(fds, count);
	box_send((struct box_message){.kind = BOX_READY, .value = 1}, -1);
	struct pollfd watched[] = {{.fd = BOX_CONTROL_FD, .events = POLLIN}, {.fd = children, .events = POLLIN}};
	for (;;) {
		if (box_poll(watched, 2, -1) < 0 && errno != EINTR)
			box_fail("wait in PID 1");
		struct signalfd_siginfo unused;
		if (watched[1].revents && read(children, &unused, sizeof unused) > 0)
			while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
				continue;
		if (watched[0].revents)
			handle_message(children);
	}
}
