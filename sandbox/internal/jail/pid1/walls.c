// Turns a template into a jail: in place, or in a clone of it for each job. The
// supervisor sends the steps, so every jail gets its walls from this one file.
#define _GNU_SOURCE
#include "pid1.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/keyctl.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MOVE_MOUNT_F_EMPTY_PATH
#define MOVE_MOUNT_F_EMPTY_PATH 0x4
#endif

#define INERT (MS_NOSUID | MS_NOEXEC)

static int start_loopback(void)
{
	struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
	int fd = unshare(CLONE_NEWNET) < 0 ? -1 : socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	return fd < 0 || ioctl(fd, SIOCSIFFLAGS, &request) < 0 ? -1 : close(fd);
}

static int set_one(const char *path)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	return fd < 0 || write(fd, "1", 1) < 0 ? -1 : close(fd);
}

static int mask(const char *path)
{
	if (mount("/dev/null", path, NULL, MS_BIND, NULL) == 0 || errno == ENOENT)
		return 0;
	return errno == ENOTDIR ? mount("tmpfs", path, "tmpfs", MS_RDONLY, NULL) : -1;
}

static int make_read_only(const char *path)
{
	if (mount(path, path, NULL, MS_BIND | MS_REC, NULL) < 0)
		return errno == ENOENT ? 0 : -1;
	return mount(NULL, path, NULL, MS_BIND | MS_REMOUNT | MS_RDONLY | MS_NODEV | INERT, NULL);
}

static int bind_all(const char *from, const char *to)
{
	return mount(from, to, NULL, MS_BIND | MS_REC, NULL);
}

// enter_image pivots from the outer root, which has the host's libraries for box, into the image's.
static int enter_image(void)
{
	// A mount that came from another user namespace cannot become the root, but a copy of it can.
	if (bind_all(BOX_INNER_ROOT, BOX_INNER_ROOT) < 0 || chdir(BOX_INNER_ROOT) < 0)
		return -1;
	// A recursive bind keeps the mounts that mask parts of /proc.
	if (bind_all("/proc", "proc") < 0 || bind_all("/dev/pts", "dev/pts") < 0) // guard: masks in an image's /proc
		return -1;
	return syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 ? -1 : chdir("/");
}

static int take_step(enum box_step step, const char *path, const int **tree)
{
	switch (step) {
	case BOX_ATTACH:
		return syscall(SYS_move_mount, *(*tree)++, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH);
	case BOX_PROC:
		return mount("proc", path, "proc", MS_NODEV | INERT, NULL);
	case BOX_PTS:
		return mount("devpts", path, "devpts", INERT, BOX_PTS_OPTIONS);
	case BOX_SET_ONE:
		return set_one(path);
	case BOX_MASK:
		return mask(path);
	case BOX_READ_ONLY:
		return make_read_only(path);
	case BOX_LOOPBACK:
		return start_loopback();
	case BOX_KEYRING:
		return syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL);
	case BOX_ENTER_IMAGE:
		return enter_image();
	}
	errno = EINVAL;
	return -1;
}

static void build_walls(const int *fds)
{
	size_t size;
	const char *steps = box_map(fds[BOX_FD_STEPS], &size);
	const int *tree = fds + BOX_FD_TREES;
	for (const char *step = steps; step < steps + size; step += strlen(step) + 1)
		if (take_step(step[0], step + 1, &tree) < 0)
			box_fail(step + 1);
	int self = syscall(SYS_pidfd_open, 1, 0);
	if (self < 0)
		box_fail("open PID 1's pidfd");
	box_send((struct box_message){.kind = BOX_READY, .value = 1}, self);
	close(self);
}

// Only the template can map many ids. A clone that it fails finds the pipe closed.
static int map_clone(long child, const int mapped[2])
{
	char byte = 0;
	int done = child > 0 && box_map_ids(child, BOX_ALL_IDS, BOX_ALL_IDS) == 0 && write(mapped[1], &byte, 1) == 1;
	close(mapped[1]);
	done = done || (child == 0 && read(mapped[0], &byte, 1) == 1);
	close(mapped[0]);
	return done ? 0 : -1;
}

static void clone_jail(const int *fds, int many_users)
{
	int mapped[2] = {-1, -1};
	if (many_users && pipe2(mapped, O_CLOEXEC) < 0)
		return; // the supervisor sees its socket close
	signal(SIGCHLD, SIG_IGN);
	// Only a raw clone can make the child a PID 1 in one step. This process has one thread, so libc need not know.
	long child = syscall(SYS_clone, CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | SIGCHLD, 0, 0, 0, 0); // guard: a job's ipc namespace
	if (child < 0) {
		struct box_message failed = {.kind = BOX_FAILED, .value = errno, .text = "create the job's namespaces"};
		send(fds[BOX_FD_SOCKET], &failed, sizeof failed, MSG_NOSIGNAL);
	}
	int unmapped = many_users ? map_clone(child, mapped) : child == 0 && box_map_ids(0, "0 0 1", "0 0 1");
	if (child == 0) {
		if (dup2(fds[BOX_FD_SOCKET], BOX_CONTROL_FD) < 0)
			_exit(1);
		if (unmapped || setsid() < 0)
			box_fail("map the job's ids");
		build_walls(fds);
	}
}

void box_make_jail(const int *fds, int count, int flags)
{
	if (flags & BOX_CLONES)
		clone_jail(fds, flags & BOX_MANY_USERS);
	else
		build_walls(fds);
	box_close_all(fds, count);
}
