// The protocol between the supervisor and the jail's PID 1.
#ifndef BOX_PID1_H
#define BOX_PID1_H

#include <poll.h>
#include <setjmp.h>
#include <stddef.h>
#include <stdint.h>

#define BOX_STAGE_VARIABLE "_BOX_STAGE"
#define BOX_STAGE_SUPERVISOR "supervisor"
#define BOX_STAGE_HELPER "helper"
#define BOX_STAGE_PID1 "pid1"
#define BOX_STAGE_GUEST "guest"
#define BOX_STAGE_MACHINE "machine"
#define BOX_STAGE_EXIT "exit"

#define BOX_SUPERVISOR_NAME "box-supervisor"
#define BOX_SUPERVISOR_THREADS "GOMAXPROCS=2"

// A SOCK_SEQPACKET socket that carries one box_message per packet.
#define BOX_CONTROL_FD 3

// With an image or a guest kernel, PID 1 starts in an outer root, and the command's root is mounted here.
#define BOX_PRIVATE_DIR "/.box"
#define BOX_INNER_ROOT BOX_PRIVATE_DIR "/root"
// A guest's relay connects to its supervisor here.
#define BOX_GUEST_SOCKET BOX_PRIVATE_DIR "/socket"

enum box_kind {
	// From the supervisor. The first message decides what a PID 1 does.
	BOX_LAUNCH = 1,   // run one command; value: box_launch_flag; descriptors: see box_launch_fd
	BOX_MAKE_JAIL,    // build the walls, and answer BOX_READY; value: box_launch_flag; descriptors: see box_jail_fd
	BOX_SHARE,        // become a named box's PID 1; descriptors: a spec, then the cgroup files
	BOX_REAPER,       // start a reaper for one of its commands; descriptor: its socket
	BOX_SIGNAL_GROUP, // value: a signal for the command's process group
	BOX_SIGNAL_ALL,   // value: a signal for every process
	BOX_SIGNAL_FOREGROUND, // in a guest; value: a signal for the terminal's foreground group
	BOX_KILL,         // in a guest's named box; kill the pids, up to the first 0
	BOX_FINISH,       // kill what is left, answer BOX_FINISHED and exit

	// To the supervisor.
	BOX_READY,    // value: the sender's pid; descriptor, after BOX_MAKE_JAIL: its pidfd
	BOX_FILTERED, // value: the command's pid; descriptor: the seccomp listener, if any
	BOX_FAILED,   // value: errno; text: the step
	BOX_STOPPED,  // value: the wait status of the suspended command
	BOX_EXITED,   // value: the wait status; cpu_us and max_rss_kb so far
	BOX_FINISHED, // cpu_us and max_rss_kb, over all processes
	BOX_TERMINAL_SIGNAL, // value: a signal from a guest kernel's console
};

enum box_launch_flag {
	BOX_STARTS_KERNEL = 1, // the program is a guest kernel, which keeps its capabilities
	BOX_MANY_USERS = 2,    // the jail has a multi-user image's ids
	BOX_CLONES = 4,        // the steps are for a new PID 1 in new namespaces
	BOX_IS_RUNTIME = 8,    // the command is WebAssembly's runtime, which is box's own Go code
	BOX_SERVES_FILES = 16, // the arguments are a file server's, BOX_THEN, and a virtual machine monitor's
};

#define BOX_THEN "--"

// In a virtual machine, what the guest's cgroup has counted for the commands.
struct box_counts {
	int32_t memory_kills, refused_forks, peak_tasks;
};

struct box_message {
	int32_t kind;
	int32_t value;
	int64_t cpu_us;
	int64_t max_rss_kb;
	int64_t input_offset; // with those two: how far a file on stdin was read, or -1
	struct box_counts counts;
	int32_t is_last; // with BOX_EXITED: the sender has no other child
	int32_t pids[32];
	char text[308];
};

enum box_launch_fd {
	BOX_FD_SPEC,
	BOX_FD_STDIN,
	BOX_FD_STDOUT,
	BOX_FD_STDERR,
	BOX_FD_FURTHER, // the first of the spec's further descriptors; the cgroup files to join follow them
	BOX_FD_MAX = 128,
};

enum box_jail_fd {
	BOX_FD_STEPS,
	BOX_FD_TREES,                 // the first of the detached mounts
	BOX_FD_SOCKET = BOX_FD_TREES, // with BOX_CLONES, the new PID 1's socket instead
};

// The steps file is a list of these letters, each followed by a path and a NUL.
enum box_step {
	BOX_ATTACH = 'a',     // the next tree goes here
	BOX_PROC = 'p',       // mount a new proc
	BOX_PTS = 't',        // mount a new devpts
	BOX_SET_ONE = '1',    // write 1 to this sysctl
	BOX_MASK = 'm',       // cover with something empty
	BOX_READ_ONLY = 'r',  // make read-only
	BOX_LOOPBACK = 'n',   // make a network namespace
	BOX_KEYRING = 'k',    // join a new session keyring
	BOX_ENTER_IMAGE = 'e', // make BOX_INNER_ROOT the root
};

#define BOX_PTS_OPTIONS "newinstance,ptmxmode=0666,mode=0620,max=256"

// A multi-user jail's clone has the same ids as its template; see idmap.Count.
#define BOX_ALL_IDS "0 0 1\n1 1 65535"
#define BOX_MOST_GROUPS 256

// With the spec and the streams, these fill one message to a guest's channel; see wire.MostFiles.
#define BOX_MOST_FURTHER 12

// The spec file holds this header, the filter, and then the uid map, the gid map, the
// directory, the arguments and the environment, each ended by a NUL.
struct box_spec {
	uint32_t argc, envc;
	uint32_t filter_bytes;
	uint32_t max_tasks; // RLIMIT_NPROC, or 0 to leave it
	uint32_t timer_slack, umask;
	uint32_t further_count;
	int32_t further[BOX_MOST_FURTHER]; // the numbers at which the command gets its further descriptors
	// The rest is 0 unless the maps have many ids. The command has the capabilities only as root.
	uint32_t capabilities, uid, gid, group_count, groups[BOX_MOST_GROUPS];
};

#define BOX_STEP_EXEC "exec"
#define BOX_STEP_CHDIR "enter the working directory"

// Each file calls only those that are listed before it.

// control.c
// A guest is gVisor or a virtual machine.
extern int box_is_guest, box_is_gvisor;
// box_send uses this. It is BOX_CONTROL_FD, unless a command needs that number.
extern int box_report_fd;
// box_poll is poll, except in a guest's PID 1, which runs the relay while it waits.
extern int (*box_poll)(struct pollfd *watched, nfds_t count, int timeout);
_Noreturn void box_exit(int code);
int box_send_packet(int socket, void *bytes, size_t length, const int *fds, int count);
void box_send(struct box_message message, int fd);
// box_receive returns how many descriptors came with the message, or -1 at the socket's end.
int box_receive(struct box_message *message, int fds[BOX_FD_MAX]);
_Noreturn void box_fail(const char *step);
void *box_map(int fd, size_t *size);
void box_close_all(const int *fds, int count);

// trace.c
// box_fork_traced is fork for a guest's reaper.
int box_fork_traced(int must_trace);
// box_resume_traced returns 1 if a stop was only the tracing's.
int box_resume_traced(int task, int status);

// processes.c: each entry is the pid of a process's parent or reaper, a space, its stat file and a NUL.
size_t box_list_processes(char *list, size_t room);

// relay.c
void box_start_relay(int supervisor, int control);
// box_leave_relay is for a child of PID 1 that does not exec.
void box_leave_relay(void);

// guest.c
void box_boot_guest(void);

// forward.c
struct box_machine;
int box_start_network(const struct box_machine *machine);
// box_flush_network waits for what the commands have sent to leave a virtual machine, which is about to be killed.
void box_flush_network(void);

// machine.c
// In a whole machine, an image's root is the guest's. Commands join box_machine_cgroup, unless it is -1.
extern int box_machine_is_whole, box_machine_cgroup;
void box_boot_machine(void);
struct box_counts box_count_in_machine(void);
// box_forget_files has the guest drop the files that nobody has open, so that the file server closes them.
int box_forget_files(void);

// monitor.c: it forks, and returns to each process its arguments.
char **box_start_file_server(char **args);

// ids.c
// box_map_ids maps a child's ids, or with a pid of 0 the process's own. Those can only be one uid and one gid.
int box_map_ids(int pid, const char *uid_map, const char *gid_map);
// box_unshare_many is unshare for a namespace with more ids. A child stays behind to map them.
int box_unshare_many(int flags, const char *uid_map, const char *gid_map);

// files.c: it returns only if the arguments name no file call.
void box_try_file_call(char **args, int count);

// runtime.c
// The runtime's only further descriptor.
#define BOX_RUNTIME_SOCKET 3
// box_before_go is where PID 1 began. box_is_runtime is 1 in a process that went back there.
extern jmp_buf box_before_go;
extern int box_is_runtime;
_Noreturn void box_become_runtime(char **own_environment);
void box_default_signals(void);

// command.c
// The namespaces that a named box's commands join, or -1.
extern int box_shared_user, box_shared_cgroup;
void box_drop_capabilities(void);
void box_enter_new_namespaces(const struct box_spec *spec, const int *cgroups, int count);
void box_confine_guest(const struct box_spec *spec);
_Noreturn void box_become_command(const int *fds, int count, int terminal, int flags);

// reaper.c
int box_watch_children(int flags);
void box_lock_down(void);
_Noreturn void box_finish(void);
_Noreturn void box_run_reaper(const int *fds, int count, int flags);

// shared.c
_Noreturn void box_share(const int *fds, int count);

// walls.c: for a clone it returns twice, the second time in the new jail's PID 1.
void box_make_jail(const int *fds, int count, int flags);

// pid1.c
_Noreturn void box_run_pid1(void);

// early.c
extern int box_early_supervisor, box_early_socket;
void box_start_early_supervisor(char **args);

// stages.c
extern int box_supervisor_error;
extern uint32_t box_callers_timer_slack;
// box_coarsen_timers is for a process that runs commands only through a supervisor, which gives them the usual timers.
void box_coarsen_timers(void);

#endif
