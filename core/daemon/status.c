#include <inttypes.h>

#include "base/paths.h"
#include "base/text.h"
#include "daemon/server.h"
#include "daemon/state.h"

void status_read_limits(struct daemon *d)
{
	const struct machine_memory machine = machine_memory_read("/proc");
	struct settings settings = { 0 };
	struct err ignored;

	/* While the user's file is broken, the limits stay as they were. */
	if (settings_load(NULL, NULL, &settings, NULL, NULL, &ignored) == 0 || !d->limits.idle)
		d->limits = pool_limits_of(&settings, &machine);
	settings_free(&settings);
	d->budget =
		pool_budget(&d->limits, &machine, workers_cost(d, NULL, "memory"), wall_ms(), &d->ceiling);
}

static char *explain(const struct daemon *d, const struct variant *v)
{
	const char *why = v->why ? v->why : "";

	if (d->lock < 0)
		return xstrdup("the daemon is not running");
	if (!d->limits.size)
		return xstrdup("pool.size is 0");
	if (v->share.cut == CUT_IDLE && !v->drained)
		return xformat("not used for %s", text_duration(wall_ms() - v->share.used).s);
	if (v->share.cut == CUT_SIZE)
		return xformat("%s; held back by pool.size", why);
	if (v->share.cut == CUT_MEMORY)
		return xformat("%s; held back by %s", why,
			       d->budget < d->limits.memory ? "the machine's lack of memory" : "pool.memory");
	return xstrdup(why);
}

static struct json_object *build_report(const struct worker *w)
{
	struct json_object *json = json_object_new_object();

	json_set_text(json, "step", json_get_text(w->step, "text"));
	json_set_int(json, "done", json_get_int(w->step, "done"));
	json_set_int(json, "total", json_get_int(w->step, "total"));
	json_set_int(json, "seconds", (clock_ms() - w->since) / 1000);
	return json;
}

static struct json_object *variant_report(const struct daemon *d, const struct variant *v)
{
	struct json_object *json = json_object_new_object(), *build = NULL;
	AUTO_FREE char *why = explain(d, v);
	const char *tier = NULL;

	EACH (w, d->workers) {
		if (w->variant == v && w->ready)
			tier = json_get_text(w->ready, "tier");
		if (w->variant == v && w->state == WORKER_BUILDING && !build)
			build = build_report(w);
	}
	json_set_text(json, "repo", v->request.root);
	json_set(json, "flags", settings_to_json(&v->request.flags));
	json_set_text(json, "tier", tier);
	json_set_int(json, "ready", workers_count(d, v, WORKER_READY));
	json_set_int(json, "starting", workers_count(d, v, WORKER_STARTING));
	json_set_int(json, "wanted", v->share.granted);
	json_set_int(json, "memory", (int64_t)workers_cost(d, v, "memory"));
	json_set_int(json, "disk", (int64_t)workers_cost(d, v, "disk"));
	json_set(json, "used", json_seconds(v->used * 1000000));
	json_set_text(json, "why", why);
	json_set(json, "build", build);
	json_set_text(json, "error", v->error);
	json_set_int(json, "retry_seconds", v->error ? (clock_left(v->start_at) + 999) / 1000 : 0);
	return json;
}

static int most_recent_first(const void *a, const void *b)
{
	const int64_t x = (*(struct variant *const *)a)->used, y = (*(struct variant *const *)b)->used;

	return (x < y) - (x > y);
}

struct json_object *status_report(const struct daemon *d)
{
	struct json_object *json = json_object_new_object(), *repos = json_object_new_array();
	struct json_object *runs = json_object_new_object();
	struct variant *order[VARIANTS_MAX];
	uint64_t all = 0;

	memcpy(order, d->variants, sizeof(order));
	qsort(order, d->variant_count, sizeof(struct variant *), most_recent_first);
	for (size_t i = 0; i < d->variant_count; i++)
		json_object_array_add(repos, variant_report(d, order[i]));
	for (enum run_start start = 0; start <= START_WARM; start++) {
		json_set_int(runs, run_start_name(start), (int64_t)d->starts[start]);
		all += d->starts[start];
	}
	json_set(json, "pid", d->lock < 0 ? NULL : json_object_new_int(getpid()));
	json_set_int(json, "ready", workers_count(d, NULL, WORKER_READY));
	json_set_int(json, "memory", (int64_t)workers_cost(d, NULL, "memory"));
	json_set_int(json, "disk", (int64_t)workers_cost(d, NULL, "disk"));
	json_set_int(json, "budget", (int64_t)d->budget);
	json_set(json, "runs", runs);
	json_set(json, "hit_rate",
		 all ? json_object_new_double((double)d->starts[START_WARM] / (double)all) : NULL);
	json_set(json, "repos", repos);
	return json;
}

/* Its numbers are mostly ages. */
static void add_without_numbers(struct buf *out, const char *why)
{
	for (; why && *why; why++)
		if (!strchr("0123456789.", *why))
			buf_putc(out, *why);
}

void status_announce(struct daemon *d)
{
	AUTO_FREE char *path = place_path(PLACE_STATE, "daemon/news");
	AUTO_BUF struct buf gist = { 0 };
	struct digest_text now;

	buf_printf(&gist, "%" PRIu64, workers_cost(d, NULL, "memory"));
	for (size_t i = 0; i < d->variant_count; i++) {
		const struct variant *v = d->variants[i];

		buf_printf(&gist, " %" PRId64 " %u %d %u %u %u %s", v->used, v->share.granted,
			   (int)v->share.cut, workers_count(d, v, WORKER_READY),
			   workers_count(d, v, WORKER_STARTING), workers_count(d, v, WORKER_BUILDING),
			   v->error ? v->error : "");
		add_without_numbers(&gist, v->why);
	}
	now = digest_of(gist.data, gist.len);
	if (!text_is(now.hex, d->announced.hex))
		file_put(AT_FDCWD, path, now.hex);
	d->announced = now;
}

struct json_object *daemon_status_at_rest(void)
{
	AUTO_FREE struct daemon *d = xalloc(sizeof(*d));
	struct json_object *json;

	d->lock = -1;
	variants_load(d);
	variants_forget_gone(d);
	status_read_limits(d);
	json = status_report(d);
	variants_free(d);
	return json;
}
