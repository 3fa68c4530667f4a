// The jail's PID 1. The first messages on its socket say what it is to be: the reaper
// of one command, the parent of a named box's reapers, or a template that clones jails.
// When that socket closes it exits, and the kernel then kills everything else in the jail.
//
// It runs before the Go runtime would start, which keeps it to one thread with
// no signal handlers: the kernel drops every signal that the jail sends it.
#include "pid1.h"

#include <sys/prctl.h>
#include <unistd.h>

void box_run_pid1(void)
{
	prctl(PR_SET_NAME, "box-init");
	for (;;) {
		struct box_message message;
		int fds[BOX_FD_MAX];
		if (box_is_guest)
			box_poll(&(struct pollfd){BOX_CONTROL_FD, POLLIN, 0}, 1, -1);
		int count = box_receive(&message, fds);
		if (count < 0)
			_exit(1);
		if (message.kind == BOX_SIGNAL_FOREGROUND) // a key, pressed while the guest was booting
			continue;
		if (box_is_gvisor && count > BOX_FD_SPEC)
			box_confine_guest(box_map(fds[BOX_FD_SPEC], NULL));
		if (message.kind == BOX_LAUNCH)
			box_run_reaper(fds, count, message.value);
		if (message.kind == BOX_SHARE)
			box_share(fds, count);
		if (message.kind == BOX_MAKE_JAIL && count > BOX_FD_STEPS)
			box_make_jail(fds, count, message.value);
		else
			_exit(1);
	}
}
