// The step from the root in which box can start to an image's.
#define _GNU_SOURCE
#include "pid1.h"

#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

static int bind_all(const char *from, const char *to)
{
	return mount(from, to, NULL, MS_BIND | MS_REC, NULL);
}

void box_enter(void)
{
	// A mount that came from another user namespace cannot become the root, but a copy of it can.
	if (bind_all(BOX_INNER_ROOT, BOX_INNER_ROOT) < 0 || chdir(BOX_INNER_ROOT) < 0)
		box_fail("enter the image");
	// The masks come along.
	if (bind_all("/proc", "proc") < 0 || bind_all("/dev/pts", "dev/pts") < 0)
		box_fail("bring /proc into the image");
	if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
		box_fail("leave the host's libraries behind");
	box_send((struct box_message){.kind = BOX_READY, .value = 1}, -1);
}
