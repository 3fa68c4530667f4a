// The steps between PID 1's fork and the command's exec. Each one that fails
// ends the launch, so the command never starts with a wall missing.
#define _GNU_SOURCE
#include "pid1.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
#define SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV (1UL << 5)
#endif

int box_shared_user = -1, box_shared_cgroup = -1;

static char *take_string(char **cursor)
{
	char *taken = *cursor;
	*cursor += strlen(taken) + 1;
	return taken;
}

// take_strings lists the next count strings and moves the cursor past them.
static char **take_strings(char **cursor, uint32_t count)
{
	char **list = calloc(count + 1, sizeof *list);
	if (!list)
		box_fail("read the launch spec");
	for (uint32_t i = 0; i < count; i++)
		list[i] = take_string(cursor);
	return list;
}

static void attach_stdio(const int *fds, int terminal)
{
	sigset_t signals;
	sigfillset(&signals);
	// A background group can take the terminal only while it blocks SIGTTOU.
	sigprocmask(SIG_SETMASK, &signals, NULL);
	if (setpgid(0, 0) < 0 || (terminal >= 0 && tcsetpgrp(terminal, getpid()) < 0))
		box_fail("start a process group");
	for (int i = 0; i < 3; i++)
		if (dup2(fds[BOX_FD_STDIN + i], i) < 0)
			box_fail("attach the standard streams");
	// The caller may have ignored some signals. A guest starts with none ignored, and its calls are slow.
	for (int number = 1; number < NSIG && !box_is_guest; number++)
		signal(number, SIG_DFL);
	sigemptyset(&signals);
	sigprocmask(SIG_SETMASK, &signals, NULL);
}

// attach_further may replace any descriptor that the launch has used. So it first moves the ones still needed above every number.
static void attach_further(const struct box_spec *spec, const int *fds)
{
	int moved[BOX_MOST_FURTHER], above = 0, count = spec->further_count;
	for (int i = 0; i < count; i++)
		above = spec->further[i] < above ? above : spec->further[i] + 1;
	for (int i = 0; i < count; i++)
		if ((moved[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, above)) < 0)
			box_fail("attach a descriptor");
	int report = count > 0 ? fcntl(box_report_fd, F_DUPFD_CLOEXEC, above) : box_report_fd;
	if (report < 0)
		box_fail("attach a descriptor");
	box_report_fd = report;
	for (int i = 0; i < count; i++)
		if (dup2(moved[i], spec->further[i]) < 0)
			box_fail("attach a descriptor");
}

static void lower_rlimit(int resource, rlim_t value)
{
	struct rlimit limit;
	if (getrlimit(resource, &limit) < 0)
		box_fail("read an rlimit");
	limit.rlim_cur = limit.rlim_max = value < limit.rlim_max ? value : limit.rlim_max;
	if (setrlimit(resource, &limit) < 0)
		box_fail("set an rlimit");
}

static void bound_capabilities(uint64_t kept)
{
	int capability = 0;
	while (kept >> capability & 1 || prctl(PR_CAPBSET_DROP, capability) == 0)
		capability++;
	// The loop must have ended with EINVAL, which means that it passed the last capability.
	if (errno != EINVAL || capability == 0)
		box_fail("drop capabilities");
}

static void keep_capabilities(uint32_t kept)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{.effective = kept, .permitted = kept}};
	if (syscall(SYS_capset, &header, sets) < 0)
		box_fail("drop capabilities");
}

void box_drop_capabilities(void)
{
	if (!box_is_gvisor) // box_confine_guest has done it
		bound_capabilities(0);
	keep_capabilities(0);
}

// become_image_user is box_drop_capabilities in a multi-user image. They hold only in the command's own user namespace.
static void become_image_user(const struct box_spec *spec)
{
	bound_capabilities(spec->capabilities); // guard: the capabilities of an image's root
	if (setgroups(spec->group_count, spec->groups) < 0 || setresgid(spec->gid, spec->gid, spec->gid) < 0 || setresuid(spec->uid, spec->uid, spec->uid) < 0)
		box_fail("become the image's user");
	keep_capabilities(spec->uid == 0 ? spec->capabilities : 0); // guard: the capabilities of an image's root (2)
}

// become_machine_user is for a whole machine, which has no user namespace. Its root keeps every capability, and gets no filter.
static void become_machine_user(const struct box_spec *spec)
{
	if (spec->uid != 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		box_fail("set no-new-privileges");
	if (spec->uid != 0) // guard: only a whole machine's root is privileged
		become_image_user(spec);
	else if (setgroups(spec->group_count, spec->groups) < 0 || setresgid(spec->gid, spec->gid, spec->gid) < 0)
		box_fail("become the image's user");
}

// load_filter returns the listener, or -1 where an outer sandbox already has the
// one that the kernel allows. Refused calls then fail with ENOSYS, unrecorded.
static int load_filter(struct sock_fprog *filter)
{
	if (box_is_guest && syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, filter) < 0)
		box_fail("load the guest's seccomp filter");
	if (box_is_guest)
		return -1;
	unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER;
	int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, filter);
	if (listener < 0 && errno == EINVAL) // before Linux 5.19
		listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, filter);
	if (listener < 0 && (errno != EBUSY || syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, filter) < 0))
		box_fail("load the seccomp filter");
	return listener;
}

static void join_cgroup(const int *cgroups, int count)
{
	if (box_machine_cgroup >= 0)
		cgroups = &box_machine_cgroup, count = 1;
	for (int i = 0; i < count; i++)
		if (write(cgroups[i], "0", 1) < 0) // guard: the cgroup
			box_fail("join the cgroup");
}

static char *strings_of(const struct box_spec *spec)
{
	return (char *)(spec + 1) + spec->filter_bytes;
}

void box_enter_new_namespaces(const struct box_spec *spec, const int *cgroups, int count)
{
	// libcontainer needs uid 0 inside. One more user namespace gives the command
	// the caller's ids back, and puts PID 1 beyond its reach.
	const char *uid_map = strings_of(spec), *gid_map = uid_map + strlen(uid_map) + 1;
	// The command's rlimit is for each user. The one that a namespace's maker has is for all of them, with box's own processes.
	const int own_processes = 64;
	if (spec->capabilities && spec->max_tasks) // guard: pids, for all of an image's users
		lower_rlimit(RLIMIT_NPROC, spec->max_tasks + own_processes);
	if (spec->capabilities ? box_unshare_many(CLONE_NEWUSER, uid_map, gid_map) : unshare(CLONE_NEWUSER) || box_map_ids(0, uid_map, gid_map))
		box_fail("create the command's user namespace");
	// Before the cgroup namespace, so that its root is the command's cgroup.
	join_cgroup(cgroups, count);
	if (unshare(CLONE_NEWCGROUP) < 0)
		box_fail("create the command's cgroup namespace");
}

// gVisor has no setns, so a guest's PID 1 enters the commands' user namespace and root itself, and they inherit both.
void box_confine_guest(const struct box_spec *spec)
{
	box_enter_new_namespaces(spec, NULL, 0);
	if (chroot(BOX_INNER_ROOT) < 0 || chdir("/") < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
		box_fail("confine PID 1");
	// gVisor lets a command reopen what PID 1 has open, so that must not be the kernel's log or console.
	int root = open("/", O_RDONLY | O_CLOEXEC);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (dup2(root, fd) < 0) // guard: a guest's log is out of reach
			box_fail("close PID 1's streams");
	close(root);
	bound_capabilities(0);
	keep_capabilities(1 << CAP_SYS_PTRACE); // each reaper drops it once it traces its command
}

// gVisor's own /dev/tty opens nothing, so the command keeps its terminal open, and /dev/tty is a link to that.
// A named box has one link for all commands, which works only in a process that inherited the descriptor.
static void provide_tty(int terminal)
{
	const int kept = 200;
	char target[32];
	snprintf(target, sizeof target, getppid() == 1 ? "/proc/%2$d/fd/%1$d" : "/proc/self/fd/%d", kept, getpid());
	if (dup2(terminal, kept) < 0 || (symlink(target, "/dev/tty") < 0 && errno != EEXIST))
		box_fail("provide /dev/tty");
}

void box_become_command(const int *fds, int count, int terminal, int flags)
{
	const struct box_spec *spec = box_map(fds[BOX_FD_SPEC], NULL);
	struct sock_fprog filter = {spec->filter_bytes / sizeof(struct sock_filter), (struct sock_filter *)(spec + 1)};
	char *cursor = strings_of(spec);
	take_string(&cursor); // the uid map
	take_string(&cursor); // the gid map
	char *directory = take_string(&cursor);
	char **arguments = take_strings(&cursor, spec->argc);
	char **own_environment = environ;
	// execvp searches this environment's PATH.
	environ = take_strings(&cursor, spec->envc);
	int cgroups = BOX_FD_FURTHER + spec->further_count;

	attach_stdio(fds, terminal);
	if (box_is_gvisor && terminal >= 0)
		provide_tty(terminal);
	if (box_machine_is_whole) {
		join_cgroup(NULL, 0);
	} else if (box_is_gvisor) {
		if (setresuid(geteuid(), -1, geteuid()) < 0) // guard: a guest's command loses PID 1's user id
			box_fail("take the command's user id");
	} else if (box_shared_user < 0) {
		box_enter_new_namespaces(spec, fds + cgroups, count - cgroups);
	} else {
		join_cgroup(fds + cgroups, count - cgroups);
		if (setns(box_shared_user, CLONE_NEWUSER) < 0 || setns(box_shared_cgroup, CLONE_NEWCGROUP) < 0)
			box_fail("join the box's user namespace");
	}
	// Set after entering the user namespace, so that only the command's tasks are counted.
	if (spec->max_tasks) // guard: pids, by an rlimit
		lower_rlimit(RLIMIT_NPROC, spec->max_tasks);
	// Unlike 0, a limit of 1 also keeps dumps from the host's core_pattern program.
	lower_rlimit(RLIMIT_CORE, 1); // guard: no core dumps
	prctl(PR_SET_TIMERSLACK, spec->timer_slack);
	umask(spec->umask);
	if (box_machine_is_whole)
		become_machine_user(spec);
	else if (spec->capabilities)
		become_image_user(spec);
	else if (!(flags & BOX_STARTS_KERNEL)) // guard: no new privileges (2); the command's capabilities
		box_drop_capabilities();
	if (chdir(directory) < 0)
		box_fail(BOX_STEP_CHDIR);
	attach_further(spec, fds + BOX_FD_FURTHER);

	// Last, so that a policy can deny the calls above.
	struct box_message filtered = {.kind = BOX_FILTERED, .value = getpid()};
	box_send(filtered, box_machine_is_whole && spec->uid == 0 ? -1 : load_filter(&filter));
	if (flags & BOX_SERVES_FILES)
		arguments = box_start_file_server(arguments);
	else
		box_try_file_call(arguments, spec->argc);
	if (flags & BOX_IS_RUNTIME)
		box_become_runtime(own_environment);
	execvp(arguments[0], arguments);
	box_fail(BOX_STEP_EXEC);
}
