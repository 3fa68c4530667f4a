// The guest's end of the byte stream to the supervisor; backend/guest is the other, and describes the protocol.
// For each descriptor that the supervisor sends, the relay makes one of the same kind and copies the bytes.
// It runs in PID 1, whenever that waits. Paths here are relative to the commands' root.
#define _GNU_SOURCE
#include "pid1.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <termios.h>
#include <unistd.h>

// These are as in backend/guest/frame.go.
enum frame_kind { OPEN = 1, DATA, ACK, CLOSE, FLUSH, RESIZE, PROCESSES, DNS };
enum channel_kind { PACKETS = 1, INPUT, OUTPUT, TERMINAL, CONSOLE, NULL_DEVICE, CONTENT, DUPLICATE };
struct header { uint32_t kind, channel, value, length; };
#define MAX_DATA (64 << 10)
#define MAX_LIST (1 << 20)

#define MAX_CHANNELS 4096
// A flush ends after this many reads, which empty any pipe or pty that nobody is still filling.
#define FLUSH_READS 64
#define SHORTEST_PAUSE_NS 50000
#define LONGEST_PAUSE_NS 50000000

static struct channel {
	uint32_t id, kind, owner; // owner is the channel of the packet that it was attached to
	int fd;
	int awaits_ack, flush_reads, closes_when_flushed;
	int unacknowledged; // bytes that were written to an INPUT
} channels[MAX_CHANNELS];
static int channel_count, stream, resolver = -1;
// attached holds the far ends of new channels, for the next packet.
static int attached[BOX_FD_MAX], attached_count;
static struct { struct header header; char payload[MAX_LIST]; } out;

// When the stream ends, so does PID 1, and the guest with it.
static void transfer(void *bytes, size_t length, int writes)
{
	for (ssize_t done; length > 0; bytes = (char *)bytes + done, length -= done)
		if ((done = writes ? write(stream, bytes, length) : read(stream, bytes, length)) <= 0)
			_exit(1);
}

static void send_frame(enum frame_kind kind, uint32_t channel, uint32_t value, size_t length)
{
	out.header = (struct header){kind, channel, value, length};
	transfer(&out, sizeof out.header + length, 1);
}

static struct channel *find(uint32_t id)
{
	for (int i = 0; i < channel_count; i++)
		if (channels[i].id == id && channels[i].fd >= 0)
			return &channels[i];
	return NULL;
}

static void close_channel(struct channel *c)
{
	close(c->fd);
	c->fd = -1;
	send_frame(CLOSE, c->id, 0, 0);
	// gVisor's pty never hangs up, so it ends with its reaper.
	for (int i = 0; i < channel_count; i++)
		if (channels[i].kind == TERMINAL && channels[i].owner == c->id)
			channels[i].flush_reads = FLUSH_READS, channels[i].closes_when_flushed = 1;
}

// settings holds a winsize, and then the kernel's termios.
static void open_pty(int ends[2], const char *settings)
{
	char name[64];
	int number, locked = 0;
	ends[0] = open("dev/pts/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (ioctl(ends[0], TIOCSPTLCK, &locked) < 0 || ioctl(ends[0], TIOCGPTN, &number) < 0)
		return;
	snprintf(name, sizeof name, "dev/pts/%d", number);
	ends[1] = open(name, O_RDWR | O_NOCTTY);
	ioctl(ends[0], TIOCSWINSZ, settings);
	ioctl(ends[1], TCSETS, settings + sizeof(struct winsize));
}

static int open_content(struct header h, const char *payload)
{
	int fd = memfd_create("box-file", 0);
	if (write(fd, payload, h.length) == h.length && lseek(fd, h.channel, SEEK_SET) >= 0)
		return fd;
	close(fd);
	return -1;
}

// After a failure, the far end is -1, and the packet cannot be sent.
static void open_channel(struct header h, const char *payload)
{
	int ends[2] = {-1, -1}, near = h.value == INPUT;
	if (h.value == PACKETS)
		socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
	else if ((h.value == INPUT || h.value == OUTPUT) && pipe2(ends, O_CLOEXEC) < 0)
		ends[0] = ends[1] = -1;
	else if (h.value == TERMINAL)
		open_pty(ends, payload);
	else if (h.value == CONSOLE || h.value == DUPLICATE)
		ends[1] = dup(h.value == CONSOLE ? STDIN_FILENO : attached[h.channel]);
	else if (h.value == NULL_DEVICE)
		ends[1] = open("dev/null", O_RDONLY);
	else if (h.value == CONTENT)
		ends[1] = open_content(h, payload);
	attached[attached_count++] = ends[!near];
	if (h.value > TERMINAL)
		return;
	if (channel_count == MAX_CHANNELS || fcntl(ends[near], F_SETFL, O_NONBLOCK) < 0)
		close_channel(&(struct channel){.id = h.channel, .fd = ends[near]});
	else
		channels[channel_count++] = (struct channel){.id = h.channel, .kind = h.value, .fd = ends[near]};
}

// As on the host, a signal for a process that has stalled is dropped. A launch that is lost closes the channel.
static void pass_packet(struct channel *c, uint32_t id, char *payload, size_t length)
{
	if (c && box_send_packet(c->fd, payload, length, attached, attached_count) < 0 && attached_count > 0)
		close_channel(c);
	for (int i = 0; i < channel_count; i++)
		channels[i].owner = channels[i].owner ? channels[i].owner : id;
	box_close_all(attached, attached_count);
	attached_count = 0;
}

// Debian 12's gVisor sends no signal for a key or a resize, so the reaper does.
static void signal_foreground(const struct channel *terminal, int signal)
{
	struct box_message message = {.kind = BOX_SIGNAL_FOREGROUND, .value = signal};
	struct channel *reaper = find(terminal->owner);
	if (reaper && box_is_gvisor)
		box_send_packet(reaper->fd, &message, sizeof message, NULL, 0);
}

// type_keys returns how many it took. It stops before a key that means a signal, unless that is the first.
static int type_keys(const struct channel *terminal, const unsigned char *keys, int count)
{
	struct termios modes = {0};
	tcgetattr(terminal->fd, &modes);
	for (int i = 0; i < count && box_is_gvisor && modes.c_lflag & ISIG; i++) {
		int signal = keys[i] == modes.c_cc[VINTR] ? SIGINT : keys[i] == modes.c_cc[VQUIT] ? SIGQUIT : keys[i] == modes.c_cc[VSUSP] ? SIGTSTP : 0;
		if (!signal || keys[i] == _POSIX_VDISABLE)
			continue;
		if (i == 0)
			return signal_foreground(terminal, signal), 1;
		count = i;
	}
	count = write(terminal->fd, keys, count);
	return count < 0 ? 0 : count;
}

// The first DNS frame starts the resolver. Each later one is a reply for the client at a port.
static void pass_reply(struct header h, const char *payload)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(h.value), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	if (resolver >= 0)
		sendto(resolver, payload, h.length, 0, (struct sockaddr *)&address, sizeof address);
	else if ((resolver = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) < 0 || bind(resolver, (struct sockaddr *)&address, sizeof address) < 0)
		box_fail("start the resolver");
}

static void pass_query(void)
{
	struct sockaddr_in from = {0};
	socklen_t size = sizeof from;
	ssize_t length = recvfrom(resolver, out.payload, MAX_DATA, 0, (struct sockaddr *)&from, &size);
	if (length > 0)
		send_frame(DNS, 0, ntohs(from.sin_port), length);
}

static void handle_frame(struct header h, char *payload)
{
	struct channel *c = find(h.channel);
	struct winsize size;
	if (h.kind == OPEN)
		open_channel(h, payload);
	else if (h.kind == PROCESSES)
		send_frame(PROCESSES, 0, 0, box_list_processes(out.payload, MAX_LIST));
	else if (h.kind == DNS)
		pass_reply(h, payload);
	else if (h.kind == DATA && h.value == PACKETS)
		pass_packet(c, h.channel, payload, h.length);
	else if (!c)
		return;
	else if (h.kind == DATA && c->kind == TERMINAL)
		send_frame(ACK, c->id, type_keys(c, (unsigned char *)payload, h.length), 0);
	else if (h.kind == CLOSE || (h.kind == DATA && (c->unacknowledged = write(c->fd, payload, h.length)) < 0))
		close_channel(c);
	else if (h.kind == ACK)
		c->awaits_ack = 0;
	else if (h.kind == FLUSH)
		c->flush_reads = FLUSH_READS;
	else if (h.kind == RESIZE && ioctl(c->fd, TIOCGWINSZ, &size) == 0 && memcmp(&size, payload, sizeof size) != 0)
		ioctl(c->fd, TIOCSWINSZ, payload), signal_foreground(c, SIGWINCH);
}

static void receive_frame(void)
{
	struct header h;
	transfer(&h, sizeof h, 0);
	char *payload = calloc(1, h.length + 1);
	if (!payload)
		_exit(1);
	transfer(payload, h.length, 0);
	handle_frame(h, payload);
	free(payload);
}

// Only what the command has read is acknowledged, so that the caller keeps the rest.
static void check_input(struct channel *c, int ends)
{
	int unread = 0;
	if (c->unacknowledged > 0 && ioctl(c->fd, FIONREAD, &unread) == 0 && (unread == 0 || ends)) {
		send_frame(ACK, c->id, unread < c->unacknowledged ? c->unacknowledged - unread : 0, 0);
		c->unacknowledged = 0;
	}
	if (ends)
		close_channel(c);
}

static void pass_output(struct channel *c)
{
	struct termios modes = {0};
	ssize_t length = read(c->fd, out.payload, MAX_DATA);
	// A socket whose peer left a message unread reports that once, and may still hold the peer's last message.
	int has_ended = length == 0 || (length < 0 && errno != EAGAIN && errno != ECONNRESET);
	if (length > 0 && c->kind == TERMINAL)
		tcgetattr(c->fd, &modes);
	if ((c->awaits_ack = length > 0))
		send_frame(DATA, c->id, modes.c_lflag & ICANON, length);
	int is_flushed = c->flush_reads > 0 && (c->flush_reads = length > 0 ? c->flush_reads - 1 : 0) == 0;
	if (has_ended || (is_flushed && c->closes_when_flushed))
		close_channel(c);
	else if (is_flushed)
		send_frame(FLUSH, c->id, 0, 0);
}

// watch_channels drops the closed channels, lists the others, and returns how long poll may wait.
static struct timespec *watch_channels(struct pollfd *watched, struct timespec *pause)
{
	int count = 0, has_input = 0, has_flush = 0;
	for (struct channel *c = channels; c < channels + channel_count; c++) {
		if (c->fd < 0)
			continue;
		has_input |= c->unacknowledged > 0;
		has_flush |= c->flush_reads > 0 && !c->awaits_ack;
		watched[count] = (struct pollfd){c->awaits_ack ? -1 : c->fd, c->kind == INPUT ? 0 : POLLIN, 0};
		channels[count++] = *c;
	}
	channel_count = count;
	// No event says that a pipe has become empty, so unread input is checked after pauses that double.
	if (has_flush || pause->tv_nsec < LONGEST_PAUSE_NS)
		pause->tv_nsec = has_flush ? 0 : 2 * pause->tv_nsec + SHORTEST_PAUSE_NS;
	return has_input || has_flush ? pause : NULL;
}

// relay_until_ready is a poll without a timeout, for at most two descriptors.
static int relay_until_ready(struct pollfd *awaited, nfds_t count, int no_timeout __attribute__((unused)))
{
	static struct { struct pollfd awaited[2], stream, resolver, channels[MAX_CHANNELS]; } watched;
	static struct timespec pause;
	do {
		for (nfds_t i = 0; i < 2; i++)
			watched.awaited[i] = i < count ? awaited[i] : (struct pollfd){.fd = -1};
		watched.stream = (struct pollfd){stream, POLLIN, 0};
		watched.resolver = (struct pollfd){resolver, POLLIN, 0};
		struct timespec *timeout = watch_channels(watched.channels, &pause);
		if (ppoll((struct pollfd *)&watched, 4 + channel_count, timeout, NULL) < 0)
			continue;
		for (int i = 0; i < channel_count; i++) {
			int is_due = watched.channels[i].revents || (channels[i].flush_reads > 0 && !channels[i].awaits_ack);
			if (channels[i].kind == INPUT)
				check_input(&channels[i], is_due);
			else if (is_due)
				pass_output(&channels[i]);
		}
		if (watched.resolver.revents)
			pass_query();
		if (watched.stream.revents)
			receive_frame(), pause.tv_nsec = 0;
		// PID 1 must not fork between the frames of a packet, or the child would hold their descriptors.
	} while (attached_count > 0 || !(watched.awaited[0].revents || watched.awaited[1].revents));
	for (nfds_t i = 0; i < count; i++)
		awaited[i] = watched.awaited[i];
	return 1;
}

void box_start_relay(int supervisor, int control)
{
	stream = supervisor;
	fcntl(control, F_SETFL, O_NONBLOCK);
	channels[channel_count++] = (struct channel){.id = 1, .owner = 1, .kind = PACKETS, .fd = control};
	box_poll = relay_until_ready;
}

void box_leave_relay(void)
{
	for (int i = 0; i < channel_count; i++)
		close(channels[i].fd);
	box_close_all((int[]){stream, resolver}, 2);
	box_poll = poll;
}
