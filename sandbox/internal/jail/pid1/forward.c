// A virtual machine's network. The monitor turns the guest's connections into the jail's, but cannot see those
// on the guest's loopback. So a process in the guest forwards them: out for localhost rules, and in for published ports.
#define _GNU_SOURCE
#include "machine.h"
#include "pid1.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <net/route.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

// The supervisor waits two seconds for PID 1 to finish.
#define LONGEST_FLUSH_MS 1500

static int has_network;

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static union address address_of(const char *ip, int port)
{
	union address address = {.v6 = {.sin6_family = strchr(ip, ':') ? AF_INET6 : AF_INET, .sin6_port = htons(port)}};
	inet_pton(address.any.sa_family, ip, address.any.sa_family == AF_INET ? (void *)&address.v4.sin_addr : &address.v6.sin6_addr);
	return address;
}

static int open_socket(const char *ip, int port, int listens)
{
	union address address = address_of(ip, port);
	int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	if (listens ? bind(fd, &address.any, sizeof address) == 0 && listen(fd, SOMAXCONN) == 0 : connect(fd, &address.any, sizeof address) == 0)
		return fd;
	close(fd);
	return -1;
}

// copy passes on the end of one direction, and after an error ends both.
static void copy(int from, int to)
{
	static char bytes[64 << 10];
	ssize_t length;
	while ((length = read(from, bytes, sizeof bytes)) > 0 && send(to, bytes, length, MSG_NOSIGNAL) == length)
		continue;
	shutdown(to, length == 0 ? SHUT_WR : SHUT_RDWR);
}

static int dial_inside(int client)
{
	uint16_t port;
	if (recv(client, &port, sizeof port, MSG_WAITALL) != sizeof port)
		return -1;
	int server = open_socket("127.0.0.1", ntohs(port), 0);
	server = server < 0 ? open_socket("::1", ntohs(port), 0) : server;
	return server >= 0 && write(client, "", 1) == 1 ? server : -1;
}

// A host_port of 0 is for a client from outside.
static _Noreturn void forward(int client, int host_port)
{
	int server = host_port ? open_socket(BOX_HOST_ADDRESS, host_port, 0) : dial_inside(client);
	pid_t other = server < 0 ? -1 : fork();
	if (other >= 0)
		copy(other ? client : server, other ? server : client);
	_exit(0);
}

static int start_forwarding(const uint16_t *host_ports)
{
	struct pollfd listeners[1 + 2 * BOX_MOST_HOST_PORTS] = {{open_socket(BOX_GUEST_ADDRESS, BOX_INBOUND_PORT, 1), POLLIN, 0}};
	int count = 1;
	for (int i = 0; i < BOX_MOST_HOST_PORTS && host_ports[i]; i++) {
		listeners[count++] = (struct pollfd){open_socket("127.0.0.1", host_ports[i], 1), POLLIN, 0};
		listeners[count++] = (struct pollfd){open_socket("::1", host_ports[i], 1), POLLIN, 0};
	}
	pid_t forwarder = listeners[0].fd < 0 ? -1 : fork();
	if (forwarder != 0) {
		for (int i = 0; i < count; i++)
			close(listeners[i].fd);
		return forwarder;
	}
	// The relay must see PID 1's socket close.
	close(BOX_CONTROL_FD);
	signal(SIGCHLD, SIG_IGN);
	for (;;) {
		poll(listeners, count, -1);
		for (int i = 0; i < count; i++) {
			int client = listeners[i].revents ? accept(listeners[i].fd, NULL, NULL) : -1;
			if (client >= 0 && fork() == 0)
				forward(client, i == 0 ? 0 : host_ports[(i - 1) / 2]);
			close(client);
		}
	}
}

int box_start_network(const struct box_machine *machine)
{
	struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP}, up = {.ifr_name = "eth0", .ifr_flags = IFF_UP};
	struct ifreq own = {.ifr_name = "eth0", .ifr_addr = address_of(BOX_GUEST_ADDRESS, 0).any};
	struct rtentry everywhere = {
		.rt_dst.sa_family = AF_INET, .rt_genmask.sa_family = AF_INET,
		.rt_gateway = address_of(BOX_HOST_ADDRESS, 0).any, .rt_flags = RTF_UP | RTF_GATEWAY,
	};
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), failed = ioctl(fd, SIOCSIFFLAGS, &loopback);
	if ((has_network = machine->has_network))
		failed = failed || ioctl(fd, SIOCSIFADDR, &own) || ioctl(fd, SIOCSIFFLAGS, &up) || ioctl(fd, SIOCADDRT, &everywhere);
	if (failed || close(fd) < 0)
		return -1;
	return has_network ? start_forwarding(machine->host_ports) : 0;
}

static int has_queued_bytes(const char *table)
{
	char line[256];
	unsigned long unsent, unread;
	int found = 0;
	FILE *file = fopen(table, "re");
	if (!file)
		return 0;
	while (!found && fgets(line, sizeof line, file))
		found = sscanf(line, "%*s %*s %*s %*s %lx:%lx", &unsent, &unread) == 2 && (unsent || unread);
	fclose(file);
	return found;
}

static int64_t milliseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void box_flush_network(void)
{
	for (int64_t began = milliseconds(); has_network && milliseconds() - began < LONGEST_FLUSH_MS; usleep(2000))
		if (!has_queued_bytes("/proc/net/tcp") && !has_queued_bytes("/proc/net/tcp6"))
			return;
}
