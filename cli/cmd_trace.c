/* cmd_trace.c: wks trace. */
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "cli/live.h"
#include "cli/trace_format.h"
#include "trace/selection.h"

/* With the recorder's own wait, this keeps an event's way to the screen under 50 ms. */
enum { FOLLOW_MS = 15 };

static int print_as_json(struct printer *p, const struct event *event)
{
	AUTO_JSON struct json_object *json = event_json(p->run->id, event, p->readers);

	print_json(json);
	return 0;
}

static const struct format format_json = { .name = "json", .event = print_as_json };
const struct format *const trace_formats[] = { &format_text, &format_json, &format_asciicast, &format_otlp,
					       NULL };

struct job {
	const struct format *format;
	struct printer printer;
	struct event_query query;
	bool follow;
};

static int print_event(void *ctx, const struct event *event)
{
	struct job *job = ctx;
	const int r = job->format->event(&job->printer, event);

	return stdout_failed() ? -EPIPE : r;
}

/* The state is always read before the events, so the last pass misses none. */
static int print_events(struct store *store, struct run *run, struct job *job, struct err *e)
{
	for (bool as_tree = job->format->is_tree;; as_tree = false) {
		int r = store_select(store, run->id, &job->query, job->printer.grep, as_tree, print_event,
				     job, e);

		if (stdout_failed())
			return 0;
		if (r < 0 || !job->follow || !run_is_live(run))
			return r;
		/* With no event asked for, the wait ends early only if the reader has gone. */
		if (!stdout_flush() || fd_wait(STDOUT_FILENO, 0, FOLLOW_MS) != 0)
			return 0;
		if (run_reload(store, run, e) < 0)
			return e->code;
	}
}

static int refuse_choice(const struct args *args, const char *what, const char *word,
			 const struct strv *choices)
{
	AUTO_FREE char *list = strv_join(choices, ", ");
	const char *nearest = text_nearest(word, strv_items(choices));

	if (nearest)
		return args_refuse(args, "unknown %s '%.80s'; did you mean '%s'?", what, word, nearest);
	return args_refuse(args, "unknown %s '%.80s'; choose from %s", what, word, list);
}

/* These return 0, or the status to exit with. */
static int choose_format(const struct args *args, const struct format **out)
{
	const char *name = args_value(args, "format");
	AUTO_STRV struct strv names = { 0 };

	if (!name)
		name = args_has(args, "json") ? "json" : "text";
	else if (args_has(args, "json") && !text_is(name, "json"))
		return args_refuse(args, "--json and --format %.80s do not go together", name);
	for (size_t i = 0; trace_formats[i]; i++) {
		*out = trace_formats[i];
		if (text_is(trace_formats[i]->name, name))
			return 0;
		strv_add(&names, trace_formats[i]->name);
	}
	return refuse_choice(args, "format", name, &names);
}

static int choose_kinds(const struct args *args, struct strv *kinds)
{
	AUTO_STRV struct strv values = { 0 }, known = { 0 };

	strv_add_all(&known, event_kind_names);
	args_values(args, "kind", &values);
	for (size_t i = 0; i < values.n; i++)
		strv_split(kinds, values.v[i], strlen(values.v[i]), ',');
	if (values.n && !kinds->n)
		return refuse_choice(args, "kind", values.v[0], &known);
	for (size_t i = 0; i < kinds->n; i++)
		if (!strv_has(&known, kinds->v[i]))
			return refuse_choice(args, "kind", kinds->v[i], &known);
	return 0;
}

static int choose_last(const struct args *args, size_t *out)
{
	const char *name = args_has(args, "last") ? "last" : "tail", *value = args_value(args, name);
	uint64_t count = 0;

	if (value && (!parse_count(value, INT32_MAX, &count) || count == 0))
		return args_refuse(args, "--%s needs a number from 1 to %d, not '%.80s'", name, INT32_MAX,
				   value);
	*out = (size_t)count;
	return 0;
}

/* In local time, or with a Z or an offset. */
static bool parse_date(const char *text, int64_t *out)
{
	static const char *const forms[] = { "%F %T", "%FT%T", "%F %R", "%FT%R", "%F" };

	for (size_t i = 0; i < COUNT(forms); i++) {
		struct tm date = { .tm_isdst = -1 };
		const char *rest = strptime(text, forms[i], &date),
			   *end = rest && *rest ? strptime(rest, "%z", &date) : rest;
		const long offset = date.tm_gmtoff;

		if (!end || *end || date.tm_year < 71 || date.tm_year > 300)
			continue;
		*out = (*rest ? timegm(&date) - offset : mktime(&date)) * (int64_t)1000000000;
		return true;
	}
	return false;
}

static int choose_time(const struct args *args, const char *name, const struct run *run, int64_t *out)
{
	const char *value = args_value(args, name);
	const int64_t ms_max = (int64_t)30 * 365 * 86400 * 1000;
	int64_t ms;

	if (!value || parse_date(value, out))
		return 0;
	if (!parse_duration(value + (*value == '-'), &ms) || ms > ms_max)
		return args_refuse(args,
				   "--%s needs a time from the start (90s), before the end (-5m), or a date "
				   "(2030-01-31 14:00), not '%.80s'",
				   name, value);
	*out = *value == '-' ? (run->ended ? run->ended : clock_now()) - ms * 1000000
			     : run->started + ms * 1000000;
	return 0;
}

static int run_trace(const struct args *args, struct err *e)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	AUTO_STRV struct strv kinds = { 0 };
	struct job job = { .format = &format_text,
			   .query.kinds = &kinds,
			   .follow = args_has(args, "follow") };
	int r;

	if (choose_format(args, &job.format) || choose_kinds(args, &kinds) ||
	    choose_last(args, &job.query.last))
		return EXIT_USAGE;
	if (args_has(args, "content") && job.format != &format_otlp)
		return args_refuse(args, "--content goes with --format otlp");
	if (open_run(strv_items(&args->words)[0], &store, &run, e) < 0)
		return e->code;
	if (choose_time(args, "since", &run, &job.query.since) ||
	    choose_time(args, "until", &run, &job.query.until))
		return EXIT_USAGE;
	job.printer = (struct printer){ .store = store,
					.run = &run,
					.kinds = &kinds,
					.grep = args_value(args, "grep"),
					.content = args_has(args, "content"),
					.e = e };
	if (job.format->begin && job.format->begin(&job.printer) < 0)
		return e->code;
	r = print_events(store, &run, &job, e);
	if (job.format->end)
		job.format->end(&job.printer);
	if (r == 0 && run.state == RUN_INTERRUPTED && stdout_flush())
		say("run %s was interrupted, so its trace stops short", run.id);
	return r;
}

static const struct flag flags[] = {
	{ "follow", 'f', NULL, "Go on printing events until the run ends" },
	{ "kind", 0, "KIND", "Only events of this kind, such as tool or net; may be repeated" },
	{ "grep", 0, "TEXT", "Only events that hold this text, in either case" },
	{ "since", 0, "TIME", "Only from this time: 90s into the run, -5m from its end, or a date" },
	{ "until", 0, "TIME", "Only up to this time" },
	{ "last", 0, "N", "Start at the last N events" },
	{ "tail", 0, "N", "The same as --last" },
	{ "format", 0, "FORMAT", "text (the default), json, asciicast or otlp" },
	{ "content", 0, NULL, "Put prompts, replies and tools' texts into otlp" },
	{ "json", 0, NULL, "The same as --format json: an object a line" },
	{ 0 },
};

const struct command cmd_trace = {
	.name = "trace",
	.usage = "[RUN]",
	.summary = "Show a run's turns, tool calls, processes, files and output",
	.flags = flags,
	.max_words = 1,
	.run = run_trace,
};
