// The client. It runs before the Go runtime would start, and hands `box run` or a hook to a box that has
// started already. It reads no flag and decides nothing. Wherever it returns, box starts as usual.
#define _GNU_SOURCE
#include "client.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

// A server that has not greeted by then is taken to be stuck.
#define GREETING_MS 250

struct rlimit box_inherited_files;

static int is(const char *word, const char *wanted) { return word && strcmp(word, wanted) == 0; }

// open_folder looks where store.Locate does.
static int open_folder(void)
{
	const char *base = getenv("XDG_STATE_HOME"), *below = "";
	if (!base || *base != '/')
		base = getenv("HOME"), below = "/.local/state";
	char path[PATH_MAX];
	if (!base || *base != '/' || snprintf(path, sizeof path, "%s%s/box/" BOX_FOLDER, base, below) >= (int)sizeof path)
		return -1;
	return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static int dial(void)
{
	int folder = open_folder();
	if (folder < 0)
		return -1;
	// The folder's own path may be too long for an address.
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" BOX_SOCKET, folder);
	// A lower number is the place of a standard stream that the caller has closed.
	int server = folder > STDERR_FILENO ? socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0) : -1;
	if (server >= 0 && connect(server, (struct sockaddr *)&address, sizeof address) < 0)
		close(server), server = -1;
	close(folder);
	return server;
}

// No descriptor is sent before the greeting: in the queue of a stuck server, it would keep the caller's pipes open.
static int is_greeted(int server)
{
	struct ucred peer;
	char greeting;
	if (getsockopt(server, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0 || peer.uid != geteuid()) // guard: another user's server gets nothing
		return 0;
	return poll(&(struct pollfd){server, POLLIN, 0}, 1, GREETING_MS) == 1 && read(server, &greeting, 1) == 1; // guard: a stuck server is left
}

// pack returns the end of what it has copied, or NULL if that does not fit.
static char *pack(char *to, const char *end, char **strings)
{
	for (; to && *strings; strings++)
		to = memccpy(to, *strings, 0, end - to);
	return to;
}

static int send_request(int server, uint32_t count, char **args)
{
	static char request[BOX_LONGEST_REQUEST];
	const char *limit = request + sizeof request;
	char *end = pack(pack(mempcpy(request, &count, sizeof count), limit, args), limit, environ);
	int fds[BOX_CLIENT_FDS] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, end ? open(".", O_PATH | O_CLOEXEC) : -1};
	if (fds[BOX_CLIENT_FOLDER] < 0)
		return 0;
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof fds)];
	} attached = {.header = {.cmsg_len = CMSG_LEN(sizeof fds), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
	memcpy(CMSG_DATA(&attached.header), fds, sizeof fds);
	struct iovec data = {request, end - request};
	int sent = sendmsg(server, &(struct msghdr){.msg_iov = &data, .msg_iovlen = 1, .msg_control = &attached, .msg_controllen = sizeof attached}, MSG_NOSIGNAL);
	close(fds[BOX_CLIENT_FOLDER]);
	return sent > 0;
}

// These are the signals of catchSignals in package cmd.
static sigset_t passed_on(void)
{
	sigset_t signals;
	sigemptyset(&signals);
	for (const int *number = (const int[]){SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, 0}; *number; number++)
		sigaddset(&signals, *number);
	struct sigaction hang_up;
	if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN)
		sigaddset(&signals, SIGHUP);
	return signals;
}

// follow returns only if nothing was done. Its result is the last signal that it passed on, or 0.
static int follow(int server, int signals)
{
	int last_signal = 0, if_lost = -1;
	for (;;) {
		struct pollfd watched[] = {{server, POLLIN, 0}, {signals, POLLIN, 0}};
		struct signalfd_siginfo arrived;
		unsigned char answer[2] = {0};
		poll(watched, 2, -1);
		if (watched[1].revents && read(signals, &arrived, sizeof arrived) > 0) {
			last_signal = arrived.ssi_signo;
			send(server, &(unsigned char){last_signal}, 1, MSG_NOSIGNAL);
		}
		// A runner that leaves a signal unread resets the socket, and that is reported before its last answer.
		if (read(server, answer, sizeof answer) < 0 && (errno == EAGAIN || errno == ECONNRESET))
			continue;
		if (answer[0] == BOX_EXIT)
			_exit(answer[1]);
		if (answer[0] == BOX_TAKEN)
			if_lost = answer[1];
		else if (answer[0] == BOX_DECLINED || if_lost < 0) // guard: nothing runs twice
			return last_signal;
		else
			break;
	}
	fputs("box: the process that had taken this command over has ended, and the command with it\n", stderr);
	_exit(if_lost);
}

static void hand_over(int server, int count, char **args)
{
	sigset_t signals = passed_on(), before;
	int arrivals = signalfd(-1, &signals, SFD_CLOEXEC);
	if (arrivals < 0)
		return;
	sigprocmask(SIG_BLOCK, &signals, &before);
	int missed = send_request(server, count, args) ? follow(server, arrivals) : 0;
	close(arrivals);
	sigprocmask(SIG_SETMASK, &before, NULL);
	if (missed)
		raise(missed);
}

// The priority puts this before the constructor in pid1/stages.c.
__attribute__((constructor(101))) static void try_runner(int count, char **args)
{
	getrlimit(RLIMIT_NOFILE, &box_inherited_files);
	// A command inherits the personality, as from setarch, and the dispatcher may not read that.
	if (count < 3 || !(is(args[1], "run") || is(args[1], "hook")) || personality(BOX_READ_PERSONALITY) != PER_LINUX)
		return;
	int server = dial();
	if (server < 0)
		return;
	if (is_greeted(server))
		hand_over(server, count - 1, args + 1);
	close(server);
}

// box_expects_supervisor tells pid1/early.c to start one beside Go. A wrong guess costs only time.
int box_expects_supervisor(char **args)
{
	// Inside a jail, which has this marker, a hook starts none, and the attempt would be listed as a denial.
	if (is(args[0], "hook"))
		return (is(args[1], "exec") || is(args[1], "shell")) && access("/dev/.box", F_OK) != 0;
	if (!is(args[0], "run"))
		return 0;
	for (; *args && !is(*args, "--"); args++)
		if (is(*args, "--in") || strncmp(*args, "--in=", strlen("--in=")) == 0)
			return 0;
	return 1;
}

// The pid1 package has this. It is weak because cgo first links each package alone.
__attribute__((weak)) void box_coarsen_timers(void);

// Runners inherit the dispatcher's timers.
__attribute__((constructor(102))) static void choose_timers(int count, char **args)
{
	if (count > 1 && (is(args[0], BOX_DISPATCHER_NAME) || is(args[1], "batch") || is(args[1], "serve") || box_expects_supervisor(args + 1)))
		box_coarsen_timers();
}
