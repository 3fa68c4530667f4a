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

int box_is_guest, box_is_gvisor;
int box_report_fd = BOX_CONTROL_FD;
int (*box_poll)(struct pollfd *, nfds_t, int) = poll;

void box_exit(int code)
{
	// A guest's PID 1 still has its last message and the command's output to relay. The supervisor then ends it.
	if (box_is_guest && getpid() == 1 && close(BOX_CONTROL_FD) == 0)
		box_poll(NULL, 0, -1);
	_exit(code);
}

int box_send_packet(int socket, void *bytes, size_t length, const int *fds, int count)
{
	struct iovec data = {bytes, length};
	struct msghdr packet = {.msg_iov = &data, .msg_iovlen = 1};
	union descriptors attached = {0};
	if (count > 0) {
		attached.header.cmsg_len = CMSG_LEN(count * sizeof *fds);
		attached.header.cmsg_level = SOL_SOCKET;
		attached.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&attached.header), fds, count * sizeof *fds);
		packet.msg_control = &attached;
		packet.msg_controllen = CMSG_SPACE(count * sizeof *fds);
	}
	return sendmsg(socket, &packet, MSG_NOSIGNAL);
}

void box_send(struct box_message message, int fd)
{
	// No command may start unreported. Other failures show at the next read, and a reaper outlives its socket.
	if (box_send_packet(box_report_fd, &message, sizeof message, &fd, fd >= 0) < 0 && message.kind == BOX_FILTERED)
		_exit(1);
}

void box_fail(const char *step)
{
	struct box_message message = {.kind = BOX_FAILED, .value = errno};
	strncpy(message.text, step, sizeof message.text - 1);
	box_send(message, -1);
	box_exit(1);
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
