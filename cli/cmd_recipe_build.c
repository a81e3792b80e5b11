#include "base/fs.h"
#include "base/text.h"
#include "cli/follow.h"
#include "cli/run_flags.h"

static int build(struct run_request *request, struct err *e)
{
	AUTO_FD int sock = supervisor_spawn(e);
	struct json_object *order;
	struct followed f = { 0 };
	const char *error;
	int r;

	if (sock < 0)
		return sock;
	request->stdio = (struct stdio_shape){ 0 };
	order = run_request_to_json(request);
	json_set_text(order, "op", "build");
	json_set_bool(order, "awaited", true);
	r = message_send(sock, order, NULL, 0);
	r = r < 0 ? err_set(e, r, "reach the builder") : follow_run(sock, &request->stdio, NULL, &f, e);
	error = f.done.json ? json_get_text(f.done.json, "error") : "interrupted";
	if (r == 0 && error)
		r = err_msg(e, -EIO, "%s", error);
	message_free(&f.done);
	return r;
}

static int run(const struct args *args, struct err *e)
{
	struct run_request request = { .refresh = args_has(args, "refresh") };
	int r = read_run_request(args, ".", &request, e) < 0 ? e->code : build(&request, e);

	if (r == 0)
		note("the template for %s is built", request.root);
	run_request_free(&request);
	return r;
}

const struct command cmd_recipe_build = {
	.name = "recipe build",
	.usage = "",
	.summary = "Build this repo's image and template ahead of a run",
	.flags =
		(const struct flag[]){
			{ "recipe", 0, "NAME|PATH",
			  "Use this dev container configuration, or this built-in recipe" },
			{ "tool", 0, "PROGRAM", "Carry a program in from our PATH (may be repeated)" },
			{ "isolation", 0, "TIER", "auto, vm, kvm, emulated or ns" },
			{ "refresh", 0, NULL, "Ask registries what tags mean now, and run the set-up again" },
			{ "quiet", 'q', NULL, "Say nothing but errors" },
			{ 0 },
		},
	.run = run,
};
