// PID 1 under a kernel of the jail's own. The supervisor cannot look in there, so
// this also counts the tasks for it, and carries the DNS queries out.
#define _GNU_SOURCE
#include "pid1.h"

#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

int box_is_guest;

// The host's device files mean nothing to this kernel.
static void make_devices(void)
{
	static const struct { const char *name; int minor; } devices[] = {{"null", 3}, {"zero", 5}, {"full", 7}, {"random", 8}, {"urandom", 9}};
	static const struct { const char *name, *target; } links[] = {
		{"ptmx", "pts/ptmx"}, {"fd", "/proc/self/fd"}, {"stdin", "fd/0"}, {"stdout", "fd/1"}, {"stderr", "fd/2"},
	};
	umask(0);
	int failed = chdir(BOX_INNER_ROOT "/dev");
	for (size_t i = 0; i < sizeof devices / sizeof *devices; i++)
		failed = failed || mknod(devices[i].name, S_IFCHR | 0666, makedev(1, devices[i].minor));
	for (size_t i = 0; i < sizeof links / sizeof *links; i++)
		failed = failed || symlink(links[i].target, links[i].name);
	if (failed)
		box_fail("make the guest's devices");
}

void box_boot_guest(void)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = BOX_LINE};
	int line = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	if (line != BOX_CONTROL_FD || connect(line, (struct sockaddr *)&address, sizeof address) < 0) {
		perror("connect to box's supervisor");
		_exit(1);
	}
	box_is_guest = 1;
	make_devices();
}

// gVisor does not shield PID 1 from signals, so it takes another's ids before the command
// goes on. Its effective id stays, by which it can still signal the command.
int box_fork_guest(void)
{
	const uid_t other = 65533;
	int gate[2];
	char unused;
	int command = pipe2(gate, O_CLOEXEC) < 0 ? -1 : fork();
	if (command < 0)
		return command;
	if (command > 0) {
		box_start_tracing(command);
		if (setresuid(other, -1, other) < 0) // guard: gVisor's PID 1 is out of reach
			box_fail("shield PID 1");
	}
	close(gate[1]);
	if (command == 0) {
		if (read(gate[0], &unused, 1) < 0)
			box_fail("wait for PID 1");
		box_start_tracing(command);
	}
	close(gate[0]);
	return command;
}

// gVisor's own /dev/tty opens nothing, so the command keeps its terminal where a link can lead.
void box_provide_tty(int terminal)
{
	char kept[32];
	snprintf(kept, sizeof kept, "/proc/%d/fd/%d", getpid(), fcntl(terminal, F_DUPFD, 200));
	if (symlink(kept, BOX_INNER_ROOT "/dev/tty") < 0)
		box_fail("provide /dev/tty");
}

// gVisor lets the command open what PID 1 has open, so that must lead nowhere else.
void box_confine_guest(void)
{
	if (chroot(BOX_INNER_ROOT) < 0 || chdir("/") < 0)
		box_fail("confine PID 1");
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (!isatty(fd))
			close(fd);
}

static void count_process(int proc, const char *pid, int command, struct box_census *census)
{
	char text[512];
	snprintf(text, sizeof text, "%s/stat", pid);
	int fd = openat(proc, text, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? 0 : read(fd, text, sizeof text - 1);
	close(fd);
	text[length > 0 ? length : 0] = 0;
	// The process chooses its name, which may hold spaces and brackets.
	char state, *fields = strrchr(text, ')');
	int parent, group, threads;
	if (!fields || sscanf(fields, ") %c %d %d %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %d", &state, &parent, &group, &threads) != 4)
		return;
	census->tasks += threads > 1 ? threads : 1;
	if (state != 'Z' || threads > 1) {
		census->alive++;
		census->in_group += group == command;
		census->with_parent += parent != 1;
	}
}

int box_take_census(int command)
{
	static struct box_census last;
	if (!box_is_guest)
		return -1;
	struct box_message message = {.kind = BOX_CENSUS};
	DIR *proc = opendir("/proc");
	if (!proc)
		box_fail("count the command's tasks");
	for (struct dirent *entry; (entry = readdir(proc));)
		if (atoi(entry->d_name) > 1)
			count_process(dirfd(proc), entry->d_name, command, &message.census);
	closedir(proc);
	if (memcmp(&last, &message.census, sizeof last) != 0)
		box_send(message, -1);
	last = message.census;
	// Each process costs a few system calls, which are slow here.
	return BOX_CENSUS_MS + 2 * last.alive;
}

static struct sockaddr_in on_loopback(uint16_t port)
{
	return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

int box_open_resolver(void)
{
	struct sockaddr_in address = on_loopback(53);
	int resolver = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (resolver < 0 || bind(resolver, (struct sockaddr *)&address, sizeof address) < 0)
		box_fail("start the resolver");
	return resolver;
}

void box_relay_query(int resolver)
{
	struct box_message query = {.kind = BOX_QUERY};
	struct sockaddr_in from = {0};
	socklen_t size = sizeof from;
	query.value = recvfrom(resolver, query.text, sizeof query.text, 0, (struct sockaddr *)&from, &size);
	query.port = ntohs(from.sin_port);
	if (query.value > 0)
		box_send(query, -1);
}

void box_relay_answer(int resolver, const struct box_message *answer)
{
	struct sockaddr_in to = on_loopback(answer->port);
	sendto(resolver, answer->text, answer->value, 0, (struct sockaddr *)&to, sizeof to);
}
