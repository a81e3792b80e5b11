/* cmd_why.c: wks why. */
#include <inttypes.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/text.h"
#include "cli/cli.h"
#include "trace/export.h"
#include "trace/why.h"
#include "tui/term.h"

enum { LABEL_WIDTH = 9, CHANGES_SHOWN = 20 };

/* What a path may mean in the sandbox, the likeliest first: from here, and from the top of the repo. */
static int read_meanings(struct store *store, const struct run *run, const char *path, struct strv *out,
			 struct err *e)
{
	AUTO_EVENT struct event start = { 0 };
	AUTO_JSON struct json_object *fields = NULL;
	AUTO_FREE char *here = getcwd(NULL, 0), *on_host = path_absolute(here ? here : "/", path),
		       *workspace = NULL;
	const char *rest = path_within(on_host, run->repo);

	if (store_event(store, run->id, 1, &start, e) < 0)
		return e->code;
	fields = event_fields(&start);
	workspace = json_get_text(fields, "workspace") ? xstrdup(json_get_text(fields, "workspace"))
						       : xformat("/workspaces/%s", path_base(run->repo));
	if (rest)
		strv_own(out, path_absolute(workspace, rest));
	strv_own(out, path_absolute(workspace, path));
	return 0;
}

static void add_line(struct buf *out, const struct term *term, const char *label, const char *text)
{
	AUTO_FREE char *padded = xformat("  %-*s", LABEL_WIDTH, label);

	term_styled(out, term, STYLE_DIM, padded);
	text_clean(out, text, strlen(text), TEXT_ONE_LINE);
	buf_putc(out, '\n');
}

static void add_event(struct buf *out, const struct term *term, const char *label, const struct event *event,
		      const char *remark)
{
	AUTO_BUF struct buf text = { 0 };

	if (!event->seq)
		return;
	event_describe(&text, event);
	buf_puts(&text, remark);
	add_line(out, term, label, buf_str(&text));
}

static void describe_cause(struct buf *out, const struct term *term, const struct cause *c)
{
	AUTO_JSON struct json_object *turn = event_fields(&c->turn), *asked = event_fields(&c->prompt);
	AUTO_BUF struct buf remark = { 0 }, prompt = { 0 };

	if (turn)
		buf_printf(&remark, "  [turn %" PRId64 "]", json_get_int(turn, "turn"));
	if (c->by_time)
		buf_puts(&remark, "  (the only call open at the time)");
	if (!c->process.seq)
		add_line(out, term, "process", "not known");
	add_event(out, term, "process", &c->process, "");
	add_event(out, term, "tool", &c->call, buf_str(&remark));
	if (json_get_text(asked, "prompt")) {
		text_excerpt(&prompt, json_get_text(asked, "prompt"));
		add_line(out, term, "prompt", buf_str(&prompt));
	}
}

/* Changes in a row that have one cause share its lines. */
static int print_text(struct store *store, const struct run *run, const struct changes_found *found,
		      struct err *e)
{
	const struct term term = term_of(STDOUT_FILENO);
	AUTO_BUF struct buf out = { 0 }, pending = { 0 };

	for (size_t i = 0; i < min_size(found->count, CHANGES_SHOWN); i++) {
		AUTO_CAUSE struct cause c = { 0 };
		AUTO_BUF struct buf lines = { 0 }, change = { 0 };

		if (why_cause(store, run->id, found->seqs[i], &c, e) < 0)
			return e->code;
		describe_cause(&lines, &term, &c);
		if (i && !text_is(lines.data, pending.data))
			buf_printf(&out, "%s\n", buf_str(&pending));
		buf_cut(&pending, 0);
		buf_puts(&pending, buf_str(&lines));
		event_describe(&change, &c.change);
		term_styled(&out, &term, STYLE_BOLD, buf_str(&change));
		buf_printf(&out, "  at %.3fs\n", ((double)c.change.time - (double)run->started) / 1e9);
	}
	print_buf(&out);
	print_buf(&pending);
	if (found->count > CHANGES_SHOWN && stdout_flush())
		say("these are the latest %d changes; --json has up to %d", CHANGES_SHOWN, WHY_CHANGES_MAX);
	return 0;
}

static void set_event(struct json_object *json, const char *key, const struct run *run,
		      const struct event *event)
{
	struct output_reader readers[OUTPUT_STREAM_COUNT] = { 0 };

	json_set(json, key, event->seq ? event_json(run->id, event, readers) : NULL);
}

static int print_as_json(struct store *store, const struct run *run, const char *path,
			 const struct changes_found *found, bool more, struct err *e)
{
	AUTO_JSON struct json_object *json = json_object_new_object();
	struct json_object *list = json_object_new_array();

	json_set_text(json, "run", run->id);
	json_set_text(json, "path", path);
	json_set(json, "changes", list);
	json_set_bool(json, "more", more);
	for (size_t i = 0; i < found->count; i++) {
		AUTO_CAUSE struct cause c = { 0 };
		AUTO_JSON struct json_object *asked = NULL;
		struct json_object *item;

		if (why_cause(store, run->id, found->seqs[i], &c, e) < 0)
			return e->code;
		asked = event_fields(&c.prompt);
		item = json_object_new_object();
		set_event(item, "file", run, &c.change);
		set_event(item, "process", run, &c.process);
		set_event(item, "call", run, &c.call);
		json_set_bool(item, "by_time", c.by_time);
		json_set_text(item, "prompt", json_get_text(asked, "prompt"));
		json_object_array_add(list, item);
	}
	print_json(json);
	return 0;
}

static int run_why(const struct args *args, struct err *e)
{
	const char *path = args->words.v[args->words.n - 1];
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	AUTO_STRV struct strv meanings = { 0 };
	struct changes_found found;

	if (!*path)
		return args_refuse(args, "the path is empty; name a file or a folder");
	if (open_run(args->words.n > 1 ? args->words.v[0] : NULL, &store, &run, e) < 0 ||
	    read_meanings(store, &run, path, &meanings, e) < 0)
		return e->code;
	for (size_t i = 0; i < meanings.n; i++) {
		const int more = why_changes(store, run.id, meanings.v[i], &found, e);

		if (more < 0)
			return more;
		if (found.count)
			return args_has(args, "json")
				       ? print_as_json(store, &run, meanings.v[i], &found, more, e)
				       : print_text(store, &run, &found, e);
	}
	return err_msg(e, -ENOENT,
		       "the trace of run %s has no change to %.200s; 'wks trace %s --kind file,run' lists "
		       "what it has, and what it lost",
		       run.id, strv_items(&meanings)[0], run.id);
}

static const struct flag flags[] = {
	{ "json", 0, NULL, "Print a JSON object" },
	{ 0 },
};

const struct command cmd_why = {
	.name = "why",
	.usage = "[RUN] PATH",
	.summary = "Name the process, tool call and prompt that changed a file",
	.flags = flags,
	.min_words = 1,
	.max_words = 2,
	.run = run_why,
};
