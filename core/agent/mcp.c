#include "agent/mcp.h"

#include <pthread.h>

#include "base/text.h"
#include "config/mcp.h"
#include "config/url.h"
#include "sandbox/task.h"
#include "wire/layout.h"
#include "wire/mcp.h"

enum { COMPLAINT_MAX = 2000, START_LIMIT_MS = 2 * MCP_START_MS };

struct start {
	const struct mcp_site *site;
	const char *item;
	char *name;
	struct buf complaint;
	pthread_t thread;
	bool threaded;
};

static int take_complaint(void *ctx, const char *data, size_t len, struct err *e)
{
	struct buf *complaint = ctx;

	(void)e;
	buf_add(complaint, data, min_size(len, COMPLAINT_MAX - complaint->len));
	return 0;
}

static void add_variables(struct json_object *object, struct strv *env)
{
	if (!object)
		return;
	json_object_object_foreach (object, name, value)
		strv_setenv(env, name, json_object_get_string(value));
}

static void *start_one(void *ctx)
{
	struct start *s = ctx;
	AUTO_JSON struct json_object *server = mcp_item(s->item, &s->name);
	AUTO_STRV struct strv argv = { 0 }, env = { 0 };
	const char *address = json_get_text(server, "url");
	struct url url;
	struct err e;

	STRV_ADD(&argv, MCP_BRIDGE, MCP_START, s->name);
	strv_addf(&argv, "%u", address && url_parse(address, &url, &e) == 0 ? url.port : 0U);
	strv_add(&argv, json_get_text(server, "command"));
	json_get_list(server, "args", &argv);
	strv_merge_env(&env, s->site->env);
	add_variables(json_get(server, "env"), &env);
	if (task_run(s->site->sandbox,
		     &(struct task){ .argv = strv_items(&argv),
				     .env = strv_items(&env),
				     .user = s->site->user,
				     .cwd = s->site->folder,
				     .input = -1,
				     .limit_ms = START_LIMIT_MS,
				     .output = take_complaint,
				     .ctx = &s->complaint },
		     &e) < 0)
		buf_puts(&s->complaint, e.msg);
	return NULL;
}

int mcp_start(const struct strv *servers, const struct mcp_site *site, struct err *e)
{
	AUTO_FREE struct start *all = xalloc((servers->n + 1) * sizeof(*all));

	if (task_run(site->sandbox, &(struct task){ .argv = ARGV(GUEST_SELF, MCP_INSTALL), .input = -1 }, e) <
	    0)
		return err_wrap(e, "cannot prepare for the MCP servers");
	for (size_t i = 0; i < servers->n; i++) {
		all[i] = (struct start){ .site = site, .item = servers->v[i] };
		all[i].threaded = pthread_create(&all[i].thread, NULL, start_one, &all[i]) == 0;
		if (!all[i].threaded)
			start_one(&all[i]);
	}
	for (size_t i = 0; i < servers->n; i++)
		if (all[i].threaded)
			pthread_join(all[i].thread, NULL);
	for (size_t i = 0; i < servers->n; i++) {
		if (all[i].complaint.len)
			strv_addf(&site->sandbox->warnings, "the MCP server '%s' did not start: %s",
				  all[i].name, all[i].complaint.data);
		buf_free(&all[i].complaint);
		free(all[i].name);
	}
	return link_check(site->sandbox->link, e);
}
