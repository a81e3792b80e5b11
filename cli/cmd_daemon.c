#include <sys/prctl.h>

#include "base/fs.h"
#include "cli/cli.h"
#include "client/daemon.h"
#include "daemon/server.h"

enum { STARTER_FD = 3 };

static int run_serve(const struct args *args, struct err *e)
{
	(void)args;
	prctl(PR_SET_NAME, "wks"); /* started through /proc, it would be "exe" or a number */
	return daemon_serve(fcntl(STARTER_FD, F_SETFD, FD_CLOEXEC) == 0 ? STARTER_FD : -1, e);
}

static int run_stop(const struct args *args, struct err *e)
{
	AUTO_MESSAGE struct message answer = { 0 };
	const int r = daemon_call("stop", &answer, e);

	(void)args;
	if (r < 0 && r != -ESRCH)
		return r;
	note(r < 0 ? "the daemon is not running" : "stopped the daemon; the next run starts it again");
	return 0;
}

const struct command cmd_serve = {
	.name = "serve",
	.usage = "",
	.summary = "Be the daemon",
	.hidden = true,
	.run = run_serve,
};

const struct command cmd_daemon_stop = {
	.name = "daemon stop",
	.usage = "",
	.summary = "End the daemon and its warm sandboxes; runs go on",
	.run = run_stop,
};
