/* cmd_net_log.c: wks net log, which is wks trace for the proxy's decisions alone. */
#include "cli/cli.h"

extern const struct command cmd_trace;

static int run(const struct args *args, struct err *e)
{
	AUTO_STRV struct strv names = { 0 }, values = { 0 };
	struct args narrowed = *args;

	strv_add_all(&names, strv_items(&args->names));
	strv_add_all(&values, strv_items(&args->values));
	strv_add(&names, "kind");
	strv_add(&values, "net");
	narrowed.names = names;
	narrowed.values = values;
	return cmd_trace.run(&narrowed, e);
}

static const struct flag flags[] = {
	{ "follow", 'f', NULL, "Go on printing until the run ends" },
	{ "json", 0, NULL, "Print an object a line" },
	{ 0 },
};

const struct command cmd_net_log = {
	.name = "net log",
	.usage = "[RUN]",
	.summary = "Print what a run was allowed and denied",
	.flags = flags,
	.max_words = 1,
	.run = run,
};
