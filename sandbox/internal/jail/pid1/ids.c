// Writes the id mapping of a new user namespace from inside it, which allows one uid and one gid.
#define _GNU_SOURCE
#include "pid1.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

static int write_own(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	return fd < 0 || dprintf(fd, "%s", text) < 0 ? -1 : close(fd);
}

int box_map_ids(const char *uid_map, const char *gid_map)
{
	// gVisor has no such file, and needs none.
	if (!box_is_guest && write_own("/proc/self/setgroups", "deny") < 0)
		return -1;
	return write_own("/proc/self/uid_map", uid_map) < 0 ? -1 : write_own("/proc/self/gid_map", gid_map);
}

int box_unshare_user(int flags)
{
	char uid_map[32], gid_map[32];
	snprintf(uid_map, sizeof uid_map, "%u %u 1", geteuid(), geteuid());
	snprintf(gid_map, sizeof gid_map, "%u %u 1", getegid(), getegid());
	return unshare(CLONE_NEWUSER | flags) < 0 ? -1 : box_map_ids(uid_map, gid_map);
}
