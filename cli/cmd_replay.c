#include "base/text.h"
#include "cli/replay.h"

static const struct flag flags[] = {
	{ "speed", 0, "X", "Play this many times as fast, such as 4 or 0.5" },
	{ "idle-limit", 0, "TIME", "Cut each silence down to this, such as 2s" },
	{ "rerun", 0, NULL, "Run it again on the recorded model replies, and tell where it differs" },
	{ "env", 'e', "NAME[=VALUE]", "With --rerun: a value for a variable (may be repeated)" },
	{ "json", 0, NULL, "With --rerun: print the verdict as JSON" },
	{ "quiet", 'q', NULL, "Leave out wks's own remarks" },
	{ 0 },
};

static bool parse_speed(const char *text, double *out)
{
	char *end;

	*out = strtod(text, &end);
	return (!*end || text_is(end, "x")) && *out >= SPEED_MIN && *out <= SPEED_MAX;
}

static int replay(const struct args *args, struct err *e)
{
	const char *speed = args_value(args, "speed"), *idle = args_value(args, "idle-limit");
	const bool again = args_has(args, "rerun");
	struct pace pace = { .speed = 1, .idle_limit_ms = INT64_MAX };
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };

	if (again && (speed || idle))
		return args_refuse(args, "--speed and --idle-limit do not go with --rerun");
	if (!again && (args_has(args, "json") || args_has(args, "env")))
		return args_refuse(args,
				   "--json and --env go with --rerun; 'wks trace --json' exports a run");
	if (speed && !parse_speed(speed, &pace.speed))
		return args_refuse(args, "--speed: '%.40s' is not a number from 0.02 to 1024", speed);
	if (idle && !parse_duration(idle, &pace.idle_limit_ms))
		return args_refuse(args, "--idle-limit: '%.40s' is not a time such as 2s or 500ms", idle);
	cli_set_quiet(args_has(args, "quiet"));
	if (open_run(strv_items(&args->words)[0], &store, &run, e) < 0)
		return e->code;
	return again ? replay_rerun(args, store, &run, e) : replay_play(store, &run, pace, e);
}

const struct command cmd_replay = {
	.name = "replay",
	.usage = "[RUN]",
	.summary = "Play a run's output back, or run it again and compare",
	.flags = flags,
	.max_words = 1,
	.run = replay,
};
