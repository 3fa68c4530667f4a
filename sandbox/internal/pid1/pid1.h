// The protocol between the keeper and the jail's PID 1.
#ifndef BOX_PID1_H
#define BOX_PID1_H

#include <stdint.h>

#define BOX_STAGE_VARIABLE "_BOX_STAGE"
#define BOX_STAGE_KEEPER "keeper"
#define BOX_STAGE_PID1 "pid1"
#define BOX_STAGE_EXIT "exit"

// A SOCK_SEQPACKET socket that carries one box_message per packet.
#define BOX_CONTROL_FD 3

enum box_kind {
	// From the keeper.
	BOX_LAUNCH = 1,   // descriptors: see box_launch_fd
	BOX_SIGNAL_GROUP, // value: a signal for the command's process group
	BOX_SIGNAL_ALL,   // value: a signal for every process
	BOX_FINISH,       // kill what is left, answer BOX_FINISHED and exit

	// To the keeper.
	BOX_FILTERED, // value: the command's pid; descriptor: the seccomp listener, if any
	BOX_FAILED,   // value: errno; text: the step
	BOX_STOPPED,  // value: the wait status of the suspended command
	BOX_EXITED,   // value: the wait status
	BOX_FINISHED, // cpu_us and max_rss_kb, over all processes
};

struct box_message {
	int32_t kind;
	int32_t value;
	int64_t cpu_us;
	int64_t max_rss_kb;
	char text[40];
};

enum box_launch_fd {
	BOX_FD_SPEC,
	BOX_FD_STDIN,
	BOX_FD_STDOUT,
	BOX_FD_STDERR,
	BOX_FD_CGROUPS, // the first of the cgroup files to join
	BOX_FD_MAX = 16,
};

// The spec file holds this header, the filter, and then the directory, the
// arguments and the environment, each ended by a NUL.
struct box_spec {
	uint32_t uid, gid;
	uint32_t argc, envc;
	uint32_t filter_bytes;
	uint32_t max_tasks; // RLIMIT_NPROC, or 0 to leave it
	uint32_t timer_slack;
};

#define BOX_STEP_EXEC "exec"

extern int box_keeper_error;
extern uint32_t box_callers_timer_slack;

// box_unshare_as enters a new user namespace in which the process has these ids.
int box_unshare_as(int flags, uint32_t uid, uint32_t gid);
_Noreturn void box_run_pid1(void);
void box_send(struct box_message message, int fd);
void box_drop_capabilities(void);
_Noreturn void box_fail(const char *step);
_Noreturn void box_become_command(const int *fds, int count, int terminal);

#endif
