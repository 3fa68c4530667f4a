// The init of a virtual machine. It readies the kernel, mounts the jail's files as the root, and starts
// box's usual PID 1 in a pid namespace, where commands see no kernel threads. All of it runs in the guest.
#define _GNU_SOURCE
#include "machine.h"
#include "pid1.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/random.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define COMMANDS "/cgroup/commands/"

int box_machine_is_whole, box_machine_cgroup = -1;
static int memory_events = -1, pids_events = -1, pids_peak = -1, drop_caches = -1;

// The console leads to the monitor's log, and the monitor exits at a reboot.
static int need(int result, const char *step)
{
	if (result < 0) {
		fprintf(stderr, "%s: %s\n", step, strerror(errno));
		reboot(RB_AUTOBOOT);
		_exit(1);
	}
	return result;
}

static void mount_new(const char *type, const char *path, unsigned long flags, const char *options)
{
	mkdir(path, 0755);
	need(mount(type, path, type, flags, options), path);
}

static void bind_tree(const char *from, const char *to)
{
	need(mount(from, to, NULL, MS_BIND | MS_REC, NULL), to);
}

static void set(const char *path, const char *text)
{
	int fd = need(open(path, O_WRONLY | O_CLOEXEC), path);
	need(write(fd, text, strlen(text)), path);
	close(fd);
}

static void set_limit(const char *path, int64_t limit)
{
	char text[32];
	snprintf(text, sizeof text, "%lld", (long long)limit);
	if (limit >= 0)
		set(path, text);
}

static void load_modules(const char *pattern)
{
	glob_t found;
	if (glob(pattern, 0, NULL, &found) != 0)
		return; // they are built in
	for (char **path = found.gl_pathv; *path; path++) {
		int fd = need(open(*path, O_RDONLY | O_CLOEXEC), *path);
		need(syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST ? -1 : close(fd), *path);
	}
	globfree(&found);
}

// The port's file appears a moment after its driver. A moment later it can be opened, and later still it is connected. The host bounds the wait.
static int open_port(void)
{
	glob_t found;
	while (glob("/dev/vport*p1", 0, NULL, &found) != 0)
		usleep(1000);
	int port;
	while ((port = open(found.gl_pathv[0], O_RDWR | O_CLOEXEC)) < 0 && errno == ENXIO)
		usleep(1000);
	need(port, "open the port");
	globfree(&found);
	for (struct pollfd state = {port, POLLOUT, 0}; poll(&state, 1, -1) < 0 || state.revents & POLLHUP;)
		usleep(1000);
	return port;
}

static void ask(int port, struct box_machine *machine)
{
	need(write(port, &(char){BOX_MACHINE_ASKS}, 1), "write to the port");
	for (size_t got = 0; got < sizeof *machine;)
		got += need(read(port, (char *)machine + got, sizeof *machine - got) ?: -1, "read the port");
}

// Without this, a program that wants random bytes may wait seconds for the kernel to gather them.
static void add_entropy(const struct box_machine *machine)
{
	struct { int bits, size; uint8_t bytes[sizeof machine->entropy]; } seed = {8 * sizeof seed.bytes, sizeof seed.bytes, {0}};
	memcpy(seed.bytes, machine->entropy, sizeof seed.bytes);
	int fd = need(open("/dev/urandom", O_WRONLY | O_CLOEXEC), "/dev/urandom");
	need(ioctl(fd, RNDADDENTROPY, &seed), "add entropy");
	close(fd);
}

// The host's limits are for the machine. These keep the commands below them, so that the kernel and PID 1 live to report a hit.
static void make_cgroup(const struct box_machine *machine)
{
	mount_new("cgroup2", "/cgroup", INERT, NULL);
	set("/cgroup/cgroup.subtree_control", "+memory +pids");
	need(mkdir(COMMANDS, 0755), COMMANDS);
	set_limit(COMMANDS "memory.max", machine->memory); // guard: memory, in a virtual machine
	set_limit(COMMANDS "pids.max", machine->tasks);    // guard: pids, in a virtual machine
	box_machine_cgroup = need(open(COMMANDS "cgroup.procs", O_WRONLY | O_CLOEXEC), COMMANDS);
	memory_events = need(open(COMMANDS "memory.events", O_RDONLY | O_CLOEXEC), COMMANDS);
	pids_events = need(open(COMMANDS "pids.events", O_RDONLY | O_CLOEXEC), COMMANDS);
	pids_peak = open(COMMANDS "pids.peak", O_RDONLY | O_CLOEXEC); // since Linux 6.1
}

static void prepare_kernel(const struct box_machine *machine)
{
	need(clock_settime(CLOCK_REALTIME, &(struct timespec){machine->seconds, machine->nanoseconds}), "set the clock");
	need(sethostname(machine->hostname, strlen(machine->hostname)), "set the host name");
	need(setrlimit(RLIMIT_NOFILE, &(struct rlimit){8192, 524288}), "raise the limit on descriptors");
	add_entropy(machine);
	make_cgroup(machine);
	mount_new("proc", "/proc", INERT, NULL);
	set("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
	drop_caches = need(open("/proc/sys/vm/drop_caches", O_WRONLY | O_CLOEXEC), "drop_caches");
	if (machine->is_whole)
		load_modules(BOX_MODULES_WHOLE "/*");
	if (machine->has_network)
		load_modules(BOX_MODULES_NETWORK "/*");
	need(box_start_network(machine), "start the network");
}

// The jail's own /dev has only a few devices. This one has the kernel's, with the rest of the jail's.
static void show_all_devices(void)
{
	static const struct { const char *name, *target; } links[] = {
		{"/dev/fd", "/proc/self/fd"}, {"/dev/stdin", "fd/0"}, {"/dev/stdout", "fd/1"}, {"/dev/stderr", "fd/2"},
	};
	for (size_t i = 0; i < sizeof links / sizeof *links; i++)
		need(symlink(links[i].target, links[i].name), links[i].name);
	need(mkdir("/dev/pts", 0755) | mkdir("/dev/shm", 0755) | mkdir(BOX_OWN_FILES, 0755), "/dev");
	bind_tree("dev/shm/.", "/dev/shm");
	bind_tree("." BOX_OWN_FILES "/.", BOX_OWN_FILES);
	bind_tree("/dev", "dev");
}

// The command has the kernel's uid 0, because the file server has only that. So it would own these files.
static void protect_kernel(void)
{
	static const char *const paths[] = {"proc/sys", "proc/sysrq-trigger", "proc/irq", "proc/bus", "proc/fs"};
	for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
		if (access(paths[i], F_OK) == 0) {
			bind_tree(paths[i], paths[i]);
			need(mount(NULL, paths[i], NULL, MS_BIND | MS_REMOUNT | MS_RDONLY | INERT, NULL), paths[i]); // guard: a guest's kernel settings are read-only
		}
	need(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no-new-privileges");
}

static void enter_root(int is_whole)
{
	need(mkdir("/jail", 0755), "/jail");
	need(mount(BOX_FILES_TAG, "/jail", "virtiofs", is_whole ? 0 : MS_NOSUID, NULL), "mount the jail's files");
	need(chdir("/jail"), "/jail");
	if (is_whole)
		show_all_devices();
	mount_new("devpts", "dev/pts", MS_NOSUID | MS_NOEXEC, BOX_PTS_OPTIONS);
	mount_new("proc", "proc", INERT, NULL);
	mount_new("sysfs", "sys", is_whole ? INERT : INERT | MS_RDONLY, NULL);
	mount_new("cgroup2", "sys/fs/cgroup", INERT, NULL);
	if (!is_whole) {
		need(mount(NULL, "sys/fs/cgroup", NULL, MS_BIND | MS_REMOUNT | MS_RDONLY | INERT, NULL), "/sys/fs/cgroup"); // guard: a guest's cgroup is read-only
		protect_kernel();
	}
	// In a mere chroot, the kernel would allow no user namespace.
	need(mount(".", "/", NULL, MS_MOVE, NULL) < 0 ? -1 : chroot("."), "enter the jail's files");
}

void box_boot_machine(void)
{
	// PID 1 holds both ends of its control socket: the relay has the supervisor's.
	int control[2] = {-1, -1};
	need(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control) < 0 || control[0] != BOX_CONTROL_FD ? -1 : 0, "make PID 1's socket");
	mount_new("devtmpfs", "/dev", MS_NOSUID, NULL);
	load_modules(BOX_MODULES_BASE "/*");
	struct box_machine machine;
	int port = open_port();
	ask(port, &machine);
	prepare_kernel(&machine);
	pid_t first = need(unshare(CLONE_NEWPID) < 0 ? -1 : fork(), "start PID 1");
	if (first > 0) {
		waitpid(first, NULL, 0);
		reboot(RB_AUTOBOOT);
	}
	int null = need(open("/dev/null", O_RDWR | O_CLOEXEC), "/dev/null");
	enter_root(machine.is_whole);
	need(setsid(), "start a session");
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	close(null);
	box_is_guest = 1, box_machine_is_whole = machine.is_whole;
	box_start_relay(port, control[1]);
	need(write(port, &(char){BOX_MACHINE_READY}, 1), "write to the port");
}

// read_count returns the number after a key in a cgroup's file, or 0.
static int32_t read_count(int fd, const char *key)
{
	char text[512] = {0};
	const char *found = fd < 0 || pread(fd, text, sizeof text - 1, 0) < 0 ? NULL : strstr(text, key);
	return found ? atoi(found + strlen(key)) : 0;
}

struct box_counts box_count_in_machine(void)
{
	return (struct box_counts){read_count(memory_events, "oom_kill "), read_count(pids_events, "max "), read_count(pids_peak, "")};
}

int box_forget_files(void)
{
	return pwrite(drop_caches, "2", 1, 0);
}
