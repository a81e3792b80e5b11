#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/fs.h"
#include "cli/cli.h"
#include "run/supervisor.h"

enum { CLIENT_FD = 3 };

static int run(const struct args *args, struct err *e)
{
	struct rlimit files;

	(void)args;
	(void)e;
	prctl(PR_SET_NAME, "wks"); /* started through /proc/self/exe, it would be "exe" */
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	supervise(fcntl(CLIENT_FD, F_SETFD, FD_CLOEXEC) == 0 ? CLIENT_FD : -1);
	return 0;
}

const struct command cmd_supervise = {
	.name = "supervise",
	.usage = "",
	.summary = "Own one sandbox",
	.hidden = true,
	.run = run,
};
