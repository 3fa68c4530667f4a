// The protocol between the client and a runner, on a SOCK_SEQPACKET socket:
//
//	runner  a byte, as a greeting
//	client  the count of arguments, then they and the variables, each ended by a NUL; descriptors: box_client_fd
//	runner  BOX_TAKEN
//	client  a byte for each signal that it gets
//	runner  BOX_EXIT or BOX_DECLINED
//
// If the socket ends before BOX_TAKEN, nothing was done.
#ifndef BOX_CLIENT_H
#define BOX_CLIENT_H

#include <sys/resource.h>

// The dispatcher's folder is in box's state folder.
#define BOX_FOLDER "warm"
#define BOX_SOCKET "socket"

#define BOX_DISPATCHER_NAME "box-dispatcher"

#define BOX_READ_PERSONALITY 0xffffffff
#define BOX_LONGEST_REQUEST (128 * 1024)

// The three standard streams come first.
enum box_client_fd { BOX_CLIENT_FOLDER = 3, BOX_CLIENT_FDS };

// An answer is one of these, and then an exit code.
enum box_answer {
	BOX_TAKEN = 't',    // the code is for the case that the runner dies
	BOX_EXIT = 'x',
	BOX_DECLINED = 'd', // nothing was done, so the client goes on as a normal box
};

// The limit as this process got it, before Go raised it.
extern struct rlimit box_inherited_files;

#endif
