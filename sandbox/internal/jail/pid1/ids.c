// Maps one uid and one gid into a new user namespace, which needs no privilege.
#define _GNU_SOURCE
#include "pid1.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

static int write_own(const char *path, const char *format, uint32_t inside, uint32_t outside)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	return fd < 0 || dprintf(fd, format, inside, outside) < 0 ? -1 : close(fd);
}

int box_map_ids(uint32_t uid, uint32_t outer_uid, uint32_t gid, uint32_t outer_gid)
{
	// gVisor has no such file, and needs none.
	if ((!box_is_guest && write_own("/proc/self/setgroups", "deny", 0, 0) < 0) || write_own("/proc/self/uid_map", "%u %u 1", uid, outer_uid) < 0)
		return -1;
	return write_own("/proc/self/gid_map", "%u %u 1", gid, outer_gid);
}

int box_unshare_as(int flags, uint32_t uid, uint32_t gid)
{
	uint32_t outer_uid = geteuid(), outer_gid = getegid();
	return unshare(CLONE_NEWUSER | flags) < 0 ? -1 : box_map_ids(uid, outer_uid, gid, outer_gid);
}
