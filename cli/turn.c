#include "cli/turn.h"

#include <errno.h>
#include <limits.h>

#include "base/text.h"
#include "trace/event.h"

int turn_find(const struct args *args, struct store *store, const struct run *run, struct turn *out,
	      struct err *e)
{
	const char *word = args_value(args, "turn");
	AUTO_JSON struct json_object *latest = NULL;
	uint64_t number;

	if (!parse_count(word, UINT_MAX, &number))
		return err_msg(e, -EINVAL,
			       "--turn: '%.40s' is not a turn's number; 'wks trace %s' shows them", word,
			       run->id);
	out->number = (unsigned)number;
	if (run_refs_find_turn(run->repo, run->id, out->number, &out->saved, e) < 0 ||
	    store_last_event(store, run->id, EVENT_MODEL, &latest, NULL, e) < 0)
		return e->code;
	out->taken = (unsigned)json_get_int(latest, "turn");
	if (out->taken < out->saved.last)
		out->taken = out->saved.last;
	if (out->saved.found)
		return 0;
	if (!out->taken)
		return err_msg(e, -ENOENT, "run %s has no turns: it has made no request to a model", run->id);
	if (!number || number > out->taken)
		return err_msg(e, -ENOENT, "run %s has no turn %u; its turns are 1 to %u", run->id,
			       out->number, out->taken);
	return err_msg(
		e, -ENOENT,
		"the working tree at turn %u is not saved; 'wks trace %s --kind checkpoint' shows which are",
		out->number, run->id);
}
