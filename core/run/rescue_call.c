#include "run/rescue.h"

#include "base/fs.h"
#include "base/proc.h"
#include "base/text.h"
#include "client/kept.h"
#include "client/request.h"
#include "sandbox/scratch.h"

bool rescue_has_remains(const char *run_id)
{
	AUTO_FREE char *name = kept_remains(run_id);

	return scratch_is_left_to(name);
}

bool rescue_is_due(const struct run *run)
{
	return run_has_failed(run) && rescue_has_remains(run->id);
}

static int await_rescue(int sock, const struct progress *progress, struct err *e)
{
	for (;;) {
		AUTO_MESSAGE struct message m = { 0 };
		const char *text, *error;

		if (message_receive(sock, &m) < 0)
			return err_msg(e, -EPIPE, "the rescue's supervisor has died; try again");
		text = json_get_text(m.json, "text");
		error = json_get_text(m.json, "error");
		if (message_is(&m, "done"))
			return error ? err_msg(e, -EIO, "%s", error) : 0;
		if (message_is(&m, "step"))
			progress_step(progress, text, 0, 0);
		else if (text)
			progress_note(progress, text);
	}
}

int rescue_run(const char *run_id, const struct progress *progress, struct err *e)
{
	pid_t pid;
	AUTO_FD int sock = supervisor_start(&pid, e);
	struct json_object *order;
	int r;

	if (sock < 0)
		return sock;
	order = message_new("rescue");
	json_set_text(order, "id", run_id);
	r = message_send(sock, order, NULL, 0);
	r = r < 0 ? err_set(e, r, "reach a supervisor") : await_rescue(sock, progress, e);
	fd_drop(&sock);
	proc_wait(pid);
	progress_step(progress, NULL, 0, 0);
	return r < 0 ? err_wrap(e, "cannot recover the changes of run %s", run_id) : 0;
}
