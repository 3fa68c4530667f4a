// Writes the id mapping of a new user namespace.
#define _GNU_SOURCE
#include "pid1.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

// A pid of 0 is the process itself.
static int write_proc(int pid, const char *name, const char *text)
{
	char path[64];
	snprintf(path, sizeof path, pid ? "/proc/%2$d/%1$s" : "/proc/self/%s", name, pid);
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	return fd < 0 || write(fd, text, strlen(text)) < 0 ? -1 : close(fd);
}

int box_map_ids(int pid, const char *uid_map, const char *gid_map)
{
	// gVisor has no such file, and needs none.
	if (!pid && !box_is_gvisor && write_proc(pid, "setgroups", "deny") < 0)
		return -1;
	return write_proc(pid, "uid_map", uid_map) < 0 ? -1 : write_proc(pid, "gid_map", gid_map);
}

int box_unshare_many(int flags, const char *uid_map, const char *gid_map)
{
	int pair[2], status;
	char byte = 0;
	pid_t mapper = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0 ? -1 : fork();
	if (mapper < 0)
		return -1;
	close(pair[mapper == 0]);
	if (mapper == 0)
		_exit(read(pair[0], &byte, 1) == 1 && box_map_ids(getppid(), uid_map, gid_map) == 0 ? 0 : EPERM);
	if (unshare(flags) < 0 || write(pair[1], &byte, 1) < 0 || waitpid(mapper, &status, 0) < 0)
		return -1;
	close(pair[1]);
	errno = EPERM;
	return status ? -1 : 0;
}
