// What a virtual machine's init and the host agree on, before the relay's frames begin.
#ifndef BOX_MACHINE_H
#define BOX_MACHINE_H

#include <stdint.h>

// The guest writes the first, reads a box_machine, and writes the second once it can take a command.
#define BOX_MACHINE_ASKS '?'
#define BOX_MACHINE_READY '!'

// The initramfs has a folder of modules for each need. They load in the order of their names.
#define BOX_MODULES_BASE "/base"
#define BOX_MODULES_NETWORK "/network"
#define BOX_MODULES_WHOLE "/whole"

#define BOX_FILES_TAG "box"
#define BOX_OWN_FILES "/dev/box"

// The guest's network. A connection to the host's address arrives on the jail's loopback.
#define BOX_NETWORK "192.0.0.0/24"
#define BOX_HOST_ADDRESS "192.0.0.2"
#define BOX_GUEST_ADDRESS "192.0.0.15"
// A client at this port of the guest sends a port number, big-endian. If a server on the guest's
// loopback has that port, the client gets one byte, and is then connected to it.
#define BOX_INBOUND_PORT 1
#define BOX_MOST_HOST_PORTS 64

// The monitor's descriptors.
enum { BOX_FD_FILE_SERVER = 3, BOX_FD_FILE_CLIENT, BOX_FD_STREAM };

struct box_machine {
	int64_t seconds, nanoseconds;
	int64_t memory, tasks; // the commands' limits, or -1
	uint8_t entropy[32];
	char hostname[64];
	uint32_t is_whole, has_network;
	uint16_t host_ports[BOX_MOST_HOST_PORTS]; // those that rules allow on the host's loopback, up to the first 0
};

#endif
