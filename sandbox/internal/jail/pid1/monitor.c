// Starts the two host programs of a virtual machine, in the jail and under its filter.
#define _GNU_SOURCE
#include "machine.h"
#include "pid1.h"

#include <linux/capability.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

char **box_start_file_server(char **args)
{
	char **monitor = args;
	while (strcmp(*monitor, BOX_THEN) != 0)
		monitor++;
	*monitor++ = NULL;
	pid_t server = fork();
	if (server < 0)
		box_fail("start the file server");
	if (server == 0) {
		box_close_all((int[]){BOX_FD_FILE_CLIENT, BOX_FD_STREAM}, 2);
		return args;
	}
	close(BOX_FD_FILE_SERVER);
	// Only the file server needs capabilities. Under no-new-privileges, an exec does not bring them back.
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
	if (syscall(SYS_capset, &header, none) < 0) // guard: the monitor's capabilities
		box_fail("drop the monitor's capabilities");
	return monitor;
}
