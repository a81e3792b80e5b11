#include "cli/agent.h"
#include "cli/fan.h"
#include "cli/launch.h"
#include "cli/run_flags.h"

static int run(const struct args *args, struct err *e)
{
	struct run_request request = { 0 };
	unsigned clones;
	int r = fan_read_count(args, &clones, e) < 0 ? e->code : read_run_request(args, ".", &request, e);

	if (clones)
		request.stdio = (struct stdio_shape){ 0 };
	strv_add_all(&request.argv, strv_items(&args->words));
	r = r < 0 ? r : agent_prepare(&request, true, e);
	if (r >= 0)
		r = clones ? fan_run(args, &request, clones, e) : launch_run(args, &request, e);
	run_request_free(&request);
	return r;
}

const struct command cmd_run = {
	.name = "run",
	.usage = "[--] CMD...",
	.summary = "Run a command in a sandbox that holds this repo",
	.flags = run_flags,
	.min_words = 1,
	.max_words = SIZE_MAX,
	.runs_command = true,
	.run = run,
};
