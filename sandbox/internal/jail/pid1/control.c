// The jail's end of a control socket.
#define _GNU_SOURCE
#include "pid1.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

union descriptors {
	struct cmsghdr header;
	char space[CMSG_SPACE(BOX_FD_MAX * sizeof(int))];
};

void box_send(struct box_message message, int fd)
{
	struct iovec data = {&message, sizeof message};
	struct msghdr packet = {.msg_iov = &data, .msg_iovlen = 1};
	union descriptors attached = {0};
	if (fd >= 0) {
		attached.header.cmsg_len = CMSG_LEN(sizeof fd);
		attached.header.cmsg_level = SOL_SOCKET;
		attached.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&attached.header), &fd, sizeof fd);
		packet.msg_control = &attached;
		packet.msg_controllen = CMSG_SPACE(sizeof fd);
	}
	// A reaper outlives its socket. Any other process sees the end when it reads.
	if (sendmsg(BOX_CONTROL_FD, &packet, MSG_NOSIGNAL) < 0 && message.kind == BOX_FILTERED)
		_exit(1);
}

void box_fail(const char *step)
{
	struct box_message message = {.kind = BOX_FAILED, .value = errno};
	strncpy(message.text, step, sizeof message.text - 1);
	box_send(message, -1);
	_exit(1);
}

int box_receive(struct box_message *message, int fds[BOX_FD_MAX])
{
	struct iovec data = {message, sizeof *message};
	union descriptors attached = {0};
	struct msghdr packet = {
		.msg_iov = &data, .msg_iovlen = 1,
		.msg_control = &attached, .msg_controllen = sizeof attached,
	};
	if (recvmsg(BOX_CONTROL_FD, &packet, MSG_CMSG_CLOEXEC) != sizeof *message || packet.msg_flags & MSG_CTRUNC)
		return -1;
	if (packet.msg_controllen == 0)
		return 0;
	size_t bytes = attached.header.cmsg_len - CMSG_LEN(0);
	memcpy(fds, CMSG_DATA(&attached.header), bytes);
	return bytes / sizeof(int);
}

void *box_map(int fd, size_t *size)
{
	struct stat info;
	void *content = fstat(fd, &info) < 0 ? MAP_FAILED : mmap(NULL, info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (content == MAP_FAILED)
		box_fail("read the supervisor's spec");
	if (size)
		*size = info.st_size;
	return content;
}

void box_close_all(const int *fds, int count)
{
	for (int i = 0; i < count; i++)
		close(fds[i]);
}
