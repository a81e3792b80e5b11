/* replay_rerun.c: runs a recorded run again, and tells where the two part. */
#include "agent/replay_diff.h"
#include "base/fs.h"
#include "base/text.h"
#include "cli/launch.h"
#include "cli/replay.h"
#include "cli/run_flags.h"
#include "run/rerun.h"

struct verdict {
	const struct run *was;
	struct run now;
	struct difference difference;
	size_t requests;
	bool recipe_changed, image_changed;
};

static void verdict_free(struct verdict *v)
{
	run_free(&v->now);
	difference_free(&v->difference);
}

/* The command's output makes way for the JSON. */
static int launch(const struct args *args, struct run_request *request, char id[RUN_ID_LEN + 1],
		  struct err *e)
{
	AUTO_FD int out = args_has(args, "json") ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3) : -1;
	int r;

	if (out >= 0)
		dup2(STDERR_FILENO, STDOUT_FILENO);
	r = launch_to_end(request, id, e);
	if (out >= 0)
		dup2(out, STDOUT_FILENO);
	return r;
}

static void compare_status(const struct run *was, const struct run *now, struct difference *out)
{
	if (was->exit_code == now->exit_code)
		return;
	out->kind = "exit_status";
	out->text.was = xformat("%d", was->exit_code);
	out->text.now = xformat("%d", now->exit_code);
}

static int judge(struct store *store, const struct kept_inputs *inputs, struct verdict *v, struct err *e)
{
	AUTO_TRANSCRIPT struct transcript was = { 0 }, now = { 0 };
	AUTO_KEPT_INPUTS struct kept_inputs today = { 0 };

	if (kept_inputs_read(v->now.id, &today, e) < 0 || transcript_read(store, v->was->id, &was, e) < 0 ||
	    transcript_read(store, v->now.id, &now, e) < 0)
		return e->code;
	v->recipe_changed = !text_is(inputs->recipe.hex, today.recipe.hex);
	v->image_changed = !text_is(inputs->image.hex, today.image.hex);
	v->requests = now.count;
	transcript_compare(&was, &now, &v->difference);
	if (!v->difference.kind)
		compare_status(v->was, &v->now, &v->difference);
	return v->difference.kind ? 0 : replay_compare_changes(v->was, &v->now, &v->difference, e);
}

static void print_as_json(const struct verdict *v)
{
	AUTO_JSON struct json_object *json = json_object_new_object();
	const struct difference *d = &v->difference;
	struct json_object *first = d->kind ? json_object_new_object() : NULL;

	json_set_text(json, "run", v->was->id);
	json_set_text(json, "rerun", v->now.id);
	json_set_bool(json, "same", !d->kind);
	json_set_int(json, "requests", (int64_t)v->requests);
	json_set_bool(json, "recipe_changed", v->recipe_changed);
	json_set_bool(json, "image_changed", v->image_changed);
	if (first) {
		json_set_text(first, "kind", d->kind);
		json_set(first, "turn", d->turn ? json_object_new_int64(d->turn) : NULL);
		json_set_text(first, "subject", d->subject);
		json_set(first, "line", d->text.line ? json_object_new_uint64(d->text.line) : NULL);
		json_set_text(first, "was", d->text.was);
		json_set_text(first, "now", d->text.now);
	}
	json_set(json, "difference", first);
	print_json(json);
}

static void add_shown(struct buf *out, const char *before, const char *text)
{
	if (!text)
		return;
	buf_puts(out, before);
	text_clean(out, text, strlen(text), TEXT_ONE_LINE);
}

static void print_as_text(const struct verdict *v)
{
	static const char *const phrases[][2] = {
		{ "tool_result", "the result of" },    { "prompt", "the prompt for" },
		{ "new_request", "a new request to" }, { "missing_request", "a missing request to" },
		{ "exit_status", "the exit status" },  { "diff", "the final change to" },
	};
	const struct difference *d = &v->difference;
	AUTO_BUF struct buf out = { 0 };

	if (v->recipe_changed)
		say("the recipe has changed since run %s", v->was->id);
	if (v->image_changed)
		say("the image has changed since run %s", v->was->id);
	buf_printf(&out, "Rerun %s %s run %s", v->now.id, d->kind ? "differs from" : "is the same as",
		   v->was->id);
	if (!d->kind)
		buf_printf(&out, " (%zu model request%s)", v->requests, PLURAL(v->requests));
	if (d->turn)
		buf_printf(&out, " at turn %u", d->turn);
	for (size_t i = 0; i < COUNT(phrases); i++)
		if (text_is(d->kind, phrases[i][0]))
			buf_printf(&out, " in %s", phrases[i][1]);
	add_shown(&out, " ", d->subject);
	if (d->text.line)
		buf_printf(&out, ", line %zu", d->text.line);
	add_shown(&out, "\n  was: ", d->text.was);
	add_shown(&out, "\n  now: ", d->text.now);
	buf_putc(&out, '\n');
	print_buf(&out);
}

int replay_rerun(const struct args *args, struct store *store, const struct run *run, struct err *e)
{
	__attribute__((cleanup(verdict_free))) struct verdict v = { .was = run };
	AUTO_KEPT_INPUTS struct kept_inputs inputs = { 0 };
	struct run_request *request = &inputs.request;
	char id[RUN_ID_LEN + 1];

	if (run->state == RUN_RUNNING || run->exit_code < 0)
		return err_msg(e, -EBUSY,
			       "run %s has not come to an end, so there is nothing to compare with", run->id);
	if (kept_inputs_read(run->id, &inputs, e) < 0)
		return e->code;
	if (request->stdio.raw)
		note("what was typed in run %s is not recorded; type it again if its command waits", run->id);
	if (read_rerun_request(args, run, request, e) < 0 || launch(args, request, id, e) < 0 ||
	    store_find(store, id, NULL, &v.now, e) < 0 || judge(store, &inputs, &v, e) < 0)
		return e->code;
	if (args_has(args, "json"))
		print_as_json(&v);
	else
		print_as_text(&v);
	return v.difference.kind != NULL;
}
