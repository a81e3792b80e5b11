#include "cli/live.h"

#include "base/fs.h"
#include "cli/agent.h"
#include "cli/apply.h"
#include "cli/launch.h"
#include "cli/run_flags.h"
#include "client/kept.h"
#include "run/rescue.h"

bool run_is_shelved(const struct run *run)
{
	AUTO_FREE char *path = kept_path(run->id, NULL);

	return !run_is_live(run) && file_exists(AT_FDCWD, path);
}

int run_reload(struct store *store, struct run *run, struct err *e)
{
	struct run fresh;

	if (store_find(store, run->id, NULL, &fresh, e) < 0)
		return e->code;
	run_free(run);
	*run = fresh;
	return 0;
}

int run_wake(const struct args *args, struct store *store, struct run *run, struct err *e)
{
	struct run_request request = { 0 };
	char id[RUN_ID_LEN + 1];
	int r;

	if (run_is_live(run))
		return 0;
	if (!run_is_shelved(run))
		return err_msg(e, -ESRCH,
			       "run %s has no sandbox any more (--keep keeps one); 'wks continue %s' starts "
			       "a new one with its code",
			       run->id, run->id);
	r = read_visit_request(args, run, &request, e);
	r = r < 0 ? r : agent_hold_back(&run->command, &request, e);
	request.purpose = PURPOSE_RESUME;
	request.earlier = xstrdup(run->id);
	request.origin = kept_path(run->id, NULL);
	r = r < 0 ? r : launch_detached(&request, id, e);
	run_request_free(&request);
	return r < 0 ? err_wrap(e, "cannot resume run %s", run->id) : run_reload(store, run, e);
}

int run_order(const struct run *run, const char *op, const char *name, struct message *answer, struct err *e)
{
	struct json_object *request = message_new(op);
	AUTO_MESSAGE struct message unread = { 0 };
	int r;

	json_set_text(request, "name", name);
	r = control_call(run->id, request, CONTROL_SLOW, answer ? answer : &unread, e);
	return r < 0 && r != -ESRCH ? err_wrap(e, "run %s", run->id) : r;
}

static int recover(struct store *store, struct run *run, struct err *e)
{
	if (!rescue_is_due(run))
		return 0;
	if (rescue_run(run->id, cli_progress(), e) == 0) {
		note("run %s went down, and its changes are recovered; a file that it had not synced may be "
		     "incomplete",
		     run->id);
		return run_reload(store, run, e);
	}
	if (!run_has_changes(run))
		return e->code;
	say("%s; going on with those that it saved earlier", e->msg);
	return 0;
}

int run_collect(struct store *store, struct run *run, struct err *e)
{
	if (!run_is_live(run))
		return recover(store, run, e);
	/* One that ends just now saves them anyway. */
	if (run_order(run, "collect", NULL, NULL, e) < 0 && e->code != -ESRCH)
		return e->code;
	return run_reload(store, run, e) < 0 ? e->code : recover(store, run, e);
}
