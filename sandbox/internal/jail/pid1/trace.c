// Debian 12's gVisor has two gaps, which a reaper fills by tracing its command and all that this starts:
//  - stat fails with AT_NO_AUTOMOUNT, which ls and stat always pass. The reaper clears that flag.
//  - There is no PR_SET_CHILD_SUBREAPER. A traced orphan can still be waited for, and /proc names its tracer.
#define _GNU_SOURCE
#include "pid1.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__x86_64__)
#define FLAGS_OF(r) *((r).orig_rax == SYS_statx ? &(r).rdx : &(r).r10)
#elif defined(__aarch64__)
#define FLAGS_OF(r) (r).regs[(r).regs[8] == SYS_statx ? 2 : 3]
#endif

static int is_tracing;

#define TRACE_IF_SET(call, argument) \
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)), \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3), \
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[argument])), \
	BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, AT_NO_AUTOMOUNT, 0, 1), \
	BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE)

int box_fork_traced(int must_trace)
{
	struct stat info;
	is_tracing = must_trace || (fstatat(AT_FDCWD, "/", &info, AT_NO_AUTOMOUNT) < 0 && errno == EINVAL);
	if (!is_tracing)
		return fork();
	// The child waits until the parent closes this pipe.
	int attached[2];
	int command = pipe2(attached, O_CLOEXEC) < 0 ? -1 : fork();
	if (command < 0)
		return command;
	if (command > 0 && ptrace(PTRACE_SEIZE, command, 0, PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE) < 0) {
		kill(command, SIGKILL);
		box_fail("trace the command");
	}
	close(attached[1]);
	struct sock_filter code[] = {TRACE_IF_SET(SYS_statx, 2), TRACE_IF_SET(SYS_newfstatat, 3), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
	struct sock_fprog filter = {sizeof code / sizeof *code, code};
	if (command == 0 && (read(attached[0], &info, 1) < 0 || syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter) < 0))
		box_fail("ask to be traced");
	close(attached[0]);
	return command;
}

static void clear_flag(int task)
{
	struct user_regs_struct registers;
	struct iovec place = {&registers, sizeof registers};
	if (ptrace(PTRACE_GETREGSET, task, NT_PRSTATUS, &place) == 0) {
		FLAGS_OF(registers) &= ~AT_NO_AUTOMOUNT;
		ptrace(PTRACE_SETREGSET, task, NT_PRSTATUS, &place);
	}
}

int box_resume_traced(int task, int status)
{
	if (!is_tracing || !WIFSTOPPED(status))
		return 0;
	int event = status >> 16;
	if (event == PTRACE_EVENT_STOP && WSTOPSIG(status) != SIGTRAP) {
		ptrace(PTRACE_LISTEN, task, 0, 0);
		return 0;
	}
	if (event == PTRACE_EVENT_SECCOMP)
		clear_flag(task);
	ptrace(PTRACE_CONT, task, 0, event ? 0 : WSTOPSIG(status));
	return 1;
}
