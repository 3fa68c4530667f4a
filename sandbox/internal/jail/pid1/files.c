// The file calls of the Go API. Each runs in place of a program, behind all of a command's
// walls, and exits with errno. sandbox/files.go reads what they print.
#define _GNU_SOURCE
#include "pid1.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static long check(long result)
{
	if (result < 0)
		_exit(errno);
	return result;
}

// open_regular refuses a FIFO or a device, which could block or never end.
static int open_regular(const char *path, int flags)
{
	struct stat status;
	int fd = check(open(path, flags | O_NONBLOCK | O_NOCTTY, 0666));
	check(fstat(fd, &status));
	if (!S_ISREG(status.st_mode))
		_exit(S_ISDIR(status.st_mode) ? EISDIR : EINVAL);
	return fd;
}

static void copy(int from, int to, unsigned long long most)
{
	static char buffer[1 << 16];
	for (long size; (size = check(read(from, buffer, most < sizeof buffer ? most : sizeof buffer))) > 0; most -= size)
		for (long sent = 0; sent < size;)
			sent += check(write(to, buffer + sent, size - sent));
}

static void write_file(const char *path)
{
	// The open says what is wrong with a folder that could not be made.
	char folder[PATH_MAX];
	for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
		if (snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path) > 0)
			mkdir(folder, 0777);
	copy(STDIN_FILENO, open_regular(path, O_WRONLY | O_CREAT | O_TRUNC), ULLONG_MAX);
}

static int describe(int folder, const char *name)
{
	struct stat s;
	char target[PATH_MAX];
	if (fstatat(folder, name, &s, AT_SYMLINK_NOFOLLOW) < 0)
		return -1;
	int length = S_ISLNK(s.st_mode) ? readlinkat(folder, name, target, sizeof target) : 0;
	return printf("%u %lld %u %u %lld %ld%c%s%c%.*s%c", s.st_mode, (long long)s.st_size, s.st_uid, s.st_gid, (long long)s.st_mtim.tv_sec,
		s.st_mtim.tv_nsec, 0, name, 0, length < 0 ? 0 : length, target, 0);
}

static void list(const char *path)
{
	DIR *folder = opendir(path);
	if (!folder)
		_exit(errno);
	for (struct dirent *entry; (entry = readdir(folder));)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 && describe(dirfd(folder), entry->d_name) < 0 && errno != ENOENT)
			_exit(errno);
	closedir(folder);
}

static void watch(const char *path)
{
	static _Alignas(struct inotify_event) char events[1 << 14];
	int fd = check(inotify_init1(0));
	check(inotify_add_watch(fd, path, IN_ONLYDIR | IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE));
	for (printf("0 %c", 0); check(fflush(stdout)) == 0;) {
		const struct inotify_event *event;
		for (long at = 0, size = check(read(fd, events, sizeof events)); at < size; at += sizeof *event + event->len) {
			event = (const void *)(events + at);
			if (event->mask & IN_IGNORED)
				return;
			printf("%u %s%c", event->mask, event->len ? event->name : "", 0);
		}
	}
}

void box_try_file_call(char **args, int count)
{
	if (count < 2 || strncmp(args[0], "box:", strlen("box:")) != 0)
		return;
	// No exec follows, so this does what one would: other processes must not get at PID 1's descriptors or memory.
	check(prctl(PR_SET_DUMPABLE, 0));
	if (syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0) < 0) // an older gVisor lacks it
		for (int fd = STDERR_FILENO + 1; fd < 8 * BOX_FD_MAX; fd++)
			close(fd);
	const char *call = args[0] + strlen("box:"), *path = args[1];
	if (strcmp(call, "read") == 0 && count == 4) {
		int fd = open_regular(path, O_RDONLY);
		check(lseek(fd, atoll(args[2]), SEEK_SET));
		copy(fd, STDOUT_FILENO, atoll(args[3]));
	} else if (strcmp(call, "write") == 0) {
		write_file(path);
	} else if (strcmp(call, "stat") == 0) {
		check(describe(AT_FDCWD, path));
	} else if (strcmp(call, "list") == 0) {
		list(path);
	} else if (strcmp(call, "watch") == 0) {
		watch(path);
	} else {
		_exit(ENOSYS);
	}
	_exit(check(fflush(stdout)));
}
