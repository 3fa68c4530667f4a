// Readies gVisor's PID 1, which then takes the same messages as one on the host's kernel.
#define _GNU_SOURCE
#include "pid1.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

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
	if (failed || chdir(BOX_INNER_ROOT) < 0)
		box_fail("make the guest's devices");
}

void box_boot_guest(void)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = BOX_GUEST_SOCKET};
	// PID 1 holds both ends of its control socket: the relay has the supervisor's.
	int control[2] = {-1, -1};
	int stream = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control) < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (control[0] != BOX_CONTROL_FD || connect(stream, (struct sockaddr *)&address, sizeof address) < 0) {
		perror("connect to box's supervisor");
		_exit(1);
	}
	box_is_guest = box_is_gvisor = 1;
	box_start_relay(stream, control[1]);
	make_devices();
	// gVisor does not shield PID 1 from signals, so it takes another real user id, which its reapers inherit.
	// The effective id stays, by which they can still signal the commands.
	const uid_t other = 65533;
	if (setresuid(other, -1, other) < 0) // guard: gVisor's PID 1 is out of reach
		box_fail("shield PID 1");
}
