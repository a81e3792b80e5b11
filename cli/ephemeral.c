#include "cli/ephemeral.h"

#include <signal.h>

#include "cli/apply.h"
#include "pool/upkeep.h"

static int finish(const char *id, struct err *e)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	AUTO_UPKEEP struct upkeep upkeep = { 0 };
	const int r = open_run(id, &store, &run, e) < 0 ? e->code : apply_last_time(&run, e);

	if (r) {
		say("run %s is kept in spite of --rm, since its changes are not applied", id);
		return r;
	}
	return upkeep_remove_run(&upkeep, store, &run, e) < 0
		       ? err_wrap(e, "the changes are applied, but run %s cannot be removed", id)
		       : 0;
}

int ephemeral_finish(const char *id, struct err *e)
{
	sigset_t held, before;
	int r;

	sigemptyset(&held);
	sigaddset(&held, SIGINT);
	sigaddset(&held, SIGTERM);
	sigaddset(&held, SIGHUP);
	sigprocmask(SIG_BLOCK, &held, &before);
	r = finish(id, e);
	sigprocmask(SIG_SETMASK, &before, NULL);
	return r;
}
