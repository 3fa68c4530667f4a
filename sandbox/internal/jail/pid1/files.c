// The file calls of the Go API. Each runs in place of a program, behind all of a command's
// walls, and exits with errno. sandbox/files.go reads what they print.
#define _GNU_SOURCE
#include "pid1.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <linux/magic.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

// subject is the entry that a copy has come to. A failure names it on stderr.
static const char *subject = "";

static _Noreturn void fail(int error)
{
	fputs(subject, stderr);
	_exit(error);
}

static long check(long result)
{
	if (result < 0)
		fail(errno);
	return result;
}

static void *need(void *result)
{
	if (!result)
		fail(errno);
	return result;
}

// copy_file writes a file from stdin, or prints it from an offset. It returns how many of the most bytes
// were lacking. It refuses a FIFO or a device, which could block or never end.
static unsigned long long copy_file(const char *path, int flags, off_t offset, unsigned long long most)
{
	static char buffer[1 << 16];
	struct stat status;
	int fd = check(open(path, flags | O_NONBLOCK | O_NOCTTY, 0666)), writes = flags & O_WRONLY;
	check(fstat(fd, &status));
	if (!S_ISREG(status.st_mode))
		fail(S_ISDIR(status.st_mode) ? EISDIR : EINVAL);
	if (offset)
		check(lseek(fd, offset, SEEK_SET));
	for (long size = 1; size > 0 && most > 0; most -= size) {
		size = most < sizeof buffer ? most : sizeof buffer;
		size = writes ? (long)fread(buffer, 1, size, stdin) : check(read(fd, buffer, size));
		for (long sent = 0; sent < size;)
			sent += check(writes ? write(fd, buffer + sent, size - sent) : fwrite(buffer, size, 1, stdout) ? size : -1);
	}
	check(close(fd));
	return most;
}

// make_parents returns its path. The next call on that says what is wrong with anything else that is in a folder's place.
static const char *make_parents(const char *path)
{
	char folder[PATH_MAX];
	for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
		if (snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path) > 0 && access(folder, F_OK) < 0 && mkdir(folder, 0777) < 0 && errno != EEXIST)
			fail(errno);
	return path;
}

static int delete_entry(const char *path, const struct stat *s, int kind, struct FTW *at)
{
	(void)s, (void)kind, (void)at;
	return remove(path);
}

static int print_record(const struct stat *s, const char *name, const char *target, mode_t target_mode)
{
	return printf("%u %lld %u %u %lld %ld %u%c%s%c%s%c", s->st_mode, (long long)s->st_size, s->st_uid, s->st_gid, (long long)s->st_mtim.tv_sec,
		s->st_mtim.tv_nsec, target_mode, 0, name, 0, target, 0);
}

static int describe(int folder, const char *name)
{
	struct stat s, followed;
	char target[PATH_MAX] = "";
	if (fstatat(folder, name, &s, AT_SYMLINK_NOFOLLOW) < 0 || (S_ISLNK(s.st_mode) && readlinkat(folder, name, target, sizeof target - 1) < 0))
		return -1;
	return print_record(&s, name, target, *target && fstatat(folder, name, &followed, 0) == 0 ? followed.st_mode : 0);
}

static void list(const char *path)
{
	DIR *folder = need(opendir(path));
	for (struct dirent *entry; (entry = readdir(folder));)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 && describe(dirfd(folder), entry->d_name) < 0 && errno != ENOENT)
			_exit(errno);
	closedir(folder);
}

// The watched folders have their paths here, by watch descriptor. The top's is 1.
static char **watched;
static int watcher, watched_count;

static int watch_folder(const char *path, const struct stat *s, int kind, struct FTW *at)
{
	(void)s, (void)at;
	int id = kind == FTW_D ? inotify_add_watch(watcher, path, IN_ONLYDIR | IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE) : 0;
	if (id < 0 && errno != ENOENT)
		fail(errno);
	for (; watched_count <= id; watched[watched_count++] = NULL)
		watched = need(reallocarray(watched, watched_count + 1, sizeof *watched));
	if (id > 0)
		check(asprintf(&watched[id], "%s", path));
	return 0;
}

static void watch(const char *path, int goes_below)
{
	static _Alignas(struct inotify_event) char events[1 << 14];
	watcher = check(inotify_init1(0));
	char *top = need(realpath(path, NULL)), name[PATH_MAX];
	watch_folder(top, NULL, FTW_D, NULL);
	if (goes_below)
		nftw(top, watch_folder, 64, FTW_PHYS);
	for (printf("0 %c", 0); check(fflush(stdout)) == 0;) {
		const struct inotify_event *event;
		for (long at = 0, size = check(read(watcher, events, sizeof events)); at < size; at += sizeof *event + event->len) {
			event = (const void *)(events + at);
			if (event->mask & IN_IGNORED && event->wd == 1)
				return;
			if (event->mask & IN_IGNORED || snprintf(name, sizeof name, "%s/%s", event->wd > 0 ? watched[event->wd] : top, event->len ? event->name : "") >= PATH_MAX)
				continue;
			if (goes_below && event->mask & IN_ISDIR && event->mask & (IN_CREATE | IN_MOVED_TO))
				nftw(name, watch_folder, 64, FTW_PHYS);
			if (event->len || event->wd <= 1)
				printf("%u %s%c", event->mask, name + strlen(top) + strspn(name + strlen(top), "/"), 0);
		}
	}
}

// The calls below are the box's side of a copy. workspace/transfer/record.go describes the stream.

// earlier_name returns the name under which a file with several hard links was sent, or "".
static const char *earlier_name(const struct stat *s, const char *name)
{
	static void *seen;
	char *key;
	check(asprintf(&key, "%jx %jx%c%s", (uintmax_t)s->st_dev, (uintmax_t)s->st_ino, 0, name));
	char *first = *(char **)need(tsearch(key, &seen, (int (*)(const void *, const void *))strcmp));
	return first == key ? "" : first + strlen(first) + 1;
}

static int send_entry(const char *path, const struct stat *s, int kind, struct FTW *at)
{
	static size_t top;
	char target[PATH_MAX] = "";
	struct statfs volume;
	subject = path;
	if (at->level == 0)
		top = strlen(path);
	if (kind == FTW_NS && errno == ENOENT)
		return FTW_CONTINUE;
	if (kind == FTW_NS || kind == FTW_DNR)
		fail(EACCES);
	if (kind == FTW_SL)
		check(readlink(path, target, sizeof target - 1));
	const char *link = S_ISREG(s->st_mode) && s->st_nlink > 1 ? earlier_name(s, path + top) : target;
	check(print_record(s, path + top, link, 0));
	if (S_ISREG(s->st_mode) && !*link && copy_file(path, O_RDONLY, 0, s->st_size) > 0)
		fail(ENODATA);
	subject = "";
	int is_kernels = kind == FTW_D && statfs(path, &volume) == 0 && (volume.f_type == PROC_SUPER_MAGIC || volume.f_type == SYSFS_MAGIC);
	return is_kernels ? FTW_SKIP_SUBTREE : FTW_CONTINUE;
}

// A part is a new file or tree. It lies beside its destination, under a numbered name, until the whole copy has come.
static char **destinations;
static unsigned part_count;
static const char *part_prefix;
// These are -1 unless the call runs as an image's root, for another of its users.
static int part_uid = -1, part_gid = -1;

static char *part_path(const char *destination, unsigned number, const char *below)
{
	char *path;
	check(asprintf(&path, "%.*s/%s%u%s", (int)(strrchr(destination, '/') - destination), destination, part_prefix, number, below));
	return path;
}

// in_parts returns where a destination is for now, or NULL. It looks in so many of the latest parts.
static char *in_parts(const char *destination, unsigned most)
{
	for (unsigned i = part_count; i-- > 0 && most-- > 0;) {
		size_t length = strlen(destinations[i]);
		if (strncmp(destination, destinations[i], length) == 0 && strchr("/", destination[length]))
			return part_path(destinations[i], i, destination + length);
	}
	return NULL;
}

// add_part prints the destination at once, so that the caller has the whole list even after a kill.
static char *add_part(const char *destination)
{
	destinations = need(reallocarray(destinations, part_count + 1, sizeof *destinations));
	check(asprintf(&destinations[part_count], "%s", destination));
	check(dprintf(STDOUT_FILENO, "%s%c", destination, 0));
	return part_path(destination, part_count++, "");
}

// read_field returns the text up to the next NUL, which lasts for three calls.
static char *read_field(void)
{
	static char *fields[3];
	static size_t rooms[3], next;
	next = (next + 1) % 3;
	if (getdelim(&fields[next], &rooms[next], 0, stdin) < 0 || feof(stdin))
		fail(ENODATA);
	return fields[next];
}

static void make_entry(const char *path, unsigned mode, long long size, const struct timespec *times, const char *top, char *target)
{
	if (S_ISDIR(mode) && size >= 0) {
		check(mkdir(path, 0700));
		return;
	} else if (S_ISLNK(mode)) {
		check(symlink(target, path));
	} else if (*target) {
		check(asprintf(&target, "%s%s", top, target));
		check(link(need(in_parts(target, UINT_MAX)), path));
	} else if (S_ISREG(mode) && copy_file(path, O_WRONLY | O_CREAT | O_EXCL, 0, size) > 0) {
		fail(ENODATA);
	}
	if (part_uid >= 0)
		check(lchown(path, part_uid, part_gid));
	if (!S_ISLNK(mode))
		check(chmod(path, mode));
	check(utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW));
}

// receive_entry returns 0 at the end of the stream.
static int receive_entry(const char *top)
{
	unsigned mode;
	long long size;
	struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}};
	if (sscanf(read_field(), "%u %lld %*u %*u %ld %ld", &mode, &size, &times[1].tv_sec, &times[1].tv_nsec) < 4 || !mode)
		return 0;
	char *destination, *path, *name = read_field(), *target = read_field();
	check(asprintf(&destination, "%s%s", top, name));
	subject = destination;
	struct stat old;
	int is_folder = S_ISDIR(mode);
	if (!(path = in_parts(destination, 1))) {
		// A link to a folder, such as /bin, counts as that folder.
		int exists = (is_folder && stat(destination, &old) == 0) || lstat(destination, &old) == 0;
		if (exists && S_ISDIR(old.st_mode) != is_folder)
			fail(is_folder ? ENOTDIR : EISDIR);
		if (!exists || !is_folder)
			path = add_part(destination);
	}
	if (path)
		make_entry(path, mode, size, times, top, target);
	subject = "";
	free(path);
	free(destination);
	return 1;
}

// receive makes the parts of a tree that is to be at a path, or under a name in it if that is a folder.
static void receive(const char *path, const char *name)
{
	struct stat s;
	char real[PATH_MAX], *inside;
	if (realpath(path, real) && stat(path = real, &s) == 0 && S_ISDIR(s.st_mode) && check(asprintf(&inside, "%s/%s", real, name)))
		path = inside;
	while (receive_entry(path))
		continue;
}

static int remove_entry(const char *path, const struct stat *s, int kind, struct FTW *at)
{
	(void)s, (void)at;
	kind == FTW_D || kind == FTW_DNR ? chmod(path, 0700) : remove(path);
	return 0;
}

// finish_parts reads the list that add_part printed, and renames or removes each part.
static void finish_parts(int keeps)
{
	for (unsigned i = 0; *(subject = read_field()); i++) {
		char *path = part_path(subject, i, "");
		if (keeps)
			check(rename(path, subject));
		else if (nftw(path, remove_entry, 64, FTW_PHYS) == 0) // the first walk opens the folders up
			nftw(path, remove_entry, 64, FTW_PHYS | FTW_DEPTH);
		free(path);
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
	static char buffers[2][1 << 16];
	setvbuf(stdin, buffers[0], _IOFBF, sizeof *buffers);
	setvbuf(stdout, buffers[1], _IOFBF, sizeof *buffers);
	const char *call = args[0] + strlen("box:"), *path = args[1];
	if (strcmp(call, "read") == 0 && count == 4) {
		copy_file(path, O_RDONLY, atoll(args[2]), atoll(args[3]));
	} else if (strcmp(call, "write") == 0) {
		copy_file(make_parents(path), O_WRONLY | O_CREAT | O_TRUNC, 0, ULLONG_MAX);
	} else if (strcmp(call, "mkdir") == 0) {
		check(mkdir(make_parents(path), 0777));
	} else if (strcmp(call, "move") == 0 && count == 3) {
		check(lstat(path, &(struct stat){0}));
		check(rename(path, make_parents(args[2])));
	} else if (strcmp(call, "remove") == 0) {
		check(nftw(path, delete_entry, 64, FTW_PHYS | FTW_DEPTH));
	} else if (strcmp(call, "stat") == 0) {
		check(describe(AT_FDCWD, path));
	} else if (strcmp(call, "list") == 0) {
		list(path);
	} else if (strcmp(call, "watch") == 0) {
		watch(path, count > 2);
	} else if (strcmp(call, "get") == 0) {
		char real[PATH_MAX];
		check(nftw(count > 2 ? need(realpath(path, real)) : path, send_entry, 64, FTW_PHYS | FTW_ACTIONRETVAL));
		check(print_record(&(struct stat){0}, "", "", 0));
	} else if (strcmp(call, "put") == 0 && count == 5) {
		part_prefix = args[2];
		sscanf(args[4], "%d:%d", &part_uid, &part_gid);
		receive(path, args[3]);
	} else if ((strcmp(call, "keep") == 0 || strcmp(call, "drop") == 0) && count == 3) {
		part_prefix = args[2];
		finish_parts(strcmp(call, "keep") == 0);
	} else {
		_exit(ENOSYS);
	}
	_exit(check(fflush(stdout)));
}
