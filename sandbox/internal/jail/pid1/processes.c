// Lists the commands' processes for the supervisor, which cannot read a guest's /proc.
#define _GNU_SOURCE
#include "pid1.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TEXT_BYTES 512

// A process may end at any time. Its file then reads as empty.
static char *read_text(DIR *proc, const char *pid, const char *file, char text[TEXT_BYTES])
{
	snprintf(text, TEXT_BYTES, "%s/%s", pid, file);
	int fd = openat(dirfd(proc), text, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? 0 : read(fd, text, TEXT_BYTES - 1);
	close(fd);
	text[length > 0 ? length : 0] = 0;
	return text;
}

size_t box_list_processes(char *list, size_t room)
{
	size_t used = 0;
	DIR *proc = opendir("proc");
	if (!proc)
		return 0;
	for (struct dirent *entry; room - used > 2 * TEXT_BYTES && (entry = readdir(proc));) {
		char stat[TEXT_BYTES], status[TEXT_BYTES];
		// The process chooses its name, which may hold spaces and brackets.
		char *fields = atoi(entry->d_name) > 1 ? strrchr(read_text(proc, entry->d_name, "stat", stat), ')') : NULL;
		int parent, tracer = 0;
		if (!fields || sscanf(fields, ") %*c %d", &parent) != 1)
			continue;
		// Where a reaper cannot adopt orphans it traces them; see trace.c. A name may imitate this line, so the last one counts.
		for (char *line = parent == 1 ? read_text(proc, entry->d_name, "status", status) : ""; (line = strstr(line, "\nTracerPid:")); line++)
			sscanf(line, "\nTracerPid: %d", &tracer);
		used += sprintf(list + used, "%d %s", tracer ? tracer : parent, stat) + 1;
	}
	closedir(proc);
	return used;
}
