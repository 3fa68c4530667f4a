// Guesses, before Go starts, whether a command line will need a supervisor. A wrong
// guess costs only time.
#include <string.h>
#include <unistd.h>

static int is(const char *word, const char *wanted) { return word && strcmp(word, wanted) == 0; }

int box_expects_supervisor(char **args)
{
	// Inside a jail, which has this marker, a hook starts none, and the attempt would be listed as a denial.
	if (is(args[0], "hook"))
		return (is(args[1], "exec") || is(args[1], "shell")) && access("/dev/.box", F_OK) != 0;
	if (!is(args[0], "run"))
		return 0;
	for (; *args && !is(*args, "--"); args++)
		if (is(*args, "--in") || strncmp(*args, "--in=", strlen("--in=")) == 0)
			return 0;
	return 1;
}
