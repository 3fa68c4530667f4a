// What a re-executed box does before the Go runtime starts, while it still has
// one thread.
#define _GNU_SOURCE
#include "pid1.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int box_supervisor_error;
uint32_t box_callers_timer_slack;

// A busy Go runtime wakes itself every 20 microseconds, and coarser timers save a tenth of a start.
// The value is odd, so that a process can tell that it came from box, in place of the usual one.
#define COARSE_TIMER_SLACK_NS 999983
#define USUAL_TIMER_SLACK_NS 50000

void box_coarsen_timers(void)
{
	if (prctl(PR_GET_TIMERSLACK) == USUAL_TIMER_SLACK_NS)
		prctl(PR_SET_TIMERSLACK, COARSE_TIMER_SLACK_NS);
}

// Asking for the supervisor's namespaces at its fork instead would copy the caller's
// address space, which takes milliseconds. A root that may mount needs no user
// namespace, and would lose its ID-mapped mounts in one. One byte tells the parent
// whether it has ids to map, which only it knows by then; see helper.MapIDs.
static void prepare_supervisor(void)
{
	prctl(PR_SET_NAME, BOX_SUPERVISOR_NAME);
	box_callers_timer_slack = prctl(PR_GET_TIMERSLACK);
	if (box_callers_timer_slack == COARSE_TIMER_SLACK_NS)
		box_callers_timer_slack = USUAL_TIMER_SLACK_NS;
	prctl(PR_SET_TIMERSLACK, COARSE_TIMER_SLACK_NS);
	char needs_ids = geteuid() != 0 || unshare(CLONE_NEWNS) < 0;
	if (needs_ids && unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
		box_supervisor_error = errno, needs_ids = 0;
	if (write(BOX_CONTROL_FD, &needs_ids, 1) < 0)
		_exit(1);
}

__attribute__((constructor)) static void enter_stage(int count, char **args)
{
	const char *stage = getenv(BOX_STAGE_VARIABLE);
	if (!stage) {
		if (count > 1)
			box_start_early_supervisor(args + 1);
		return;
	}
	// What box's caller left open, such as a folder or a socket, must not reach a helper.
	if (strcmp(stage, BOX_STAGE_SUPERVISOR) == 0 || strcmp(stage, BOX_STAGE_HELPER) == 0)
		syscall(SYS_close_range, BOX_CONTROL_FD + 1, ~0U, 0);
	if (strcmp(stage, BOX_STAGE_SUPERVISOR) == 0)
		prepare_supervisor();
	if (strcmp(stage, BOX_STAGE_PID1) == 0 && getpid() == 1) {
		if (setjmp(box_before_go))
			return;
		box_run_pid1();
	}
	if (strcmp(stage, BOX_STAGE_GUEST) == 0 && getpid() == 1) {
		box_boot_guest();
		box_run_pid1();
	}
	if (strcmp(stage, BOX_STAGE_MACHINE) == 0 && getpid() == 1) {
		box_boot_machine();
		box_run_pid1();
	}
	if (strcmp(stage, BOX_STAGE_EXIT) == 0)
		_exit(1);
}
