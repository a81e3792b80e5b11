#include <math.h>

#include "base/paths.h"
#include "base/text.h"
#include "daemon/state.h"
#include "pool/predict.h"

enum {
	JUST_NOW_MS = 60 * 1000, /* a use as recent as this counts for more than any forecast */
	LATELY_MS = 10 * 60 * 1000, /* and one as recent as this is worth a sandbox */
	MODEL_MAX = 8 << 20,
};

static struct variant *latest_of(const struct daemon *d, const char *root)
{
	struct variant *latest = NULL;

	for (size_t i = 0; i < d->variant_count; i++)
		if (text_is(d->variants[i]->request.root, root) &&
		    (!latest || d->variants[i]->used > latest->used))
			latest = d->variants[i];
	return latest;
}

void demand_open(struct daemon *d)
{
	AUTO_FREE char *path = place_path(PLACE_STATE, "daemon/model.json");
	AUTO_JSON struct json_object *saved = NULL;
	AUTO_BUF struct buf text = { 0 };
	struct err ignored;

	if (file_read(AT_FDCWD, path, MODEL_MAX, &text, &ignored) == 0)
		saved = json_read_own(buf_str(&text), text.len);
	d->model = predict_load(saved);
	/* Without the hooks' reports, the model goes by runs alone. */
	if (activity_open(&d->activity, &ignored) < 0)
		d->activity = NULL;
	demand_hear(d);
}

void demand_save(const struct daemon *d)
{
	AUTO_FREE char *path = place_path(PLACE_STATE, "daemon/model.json");
	AUTO_JSON struct json_object *json = predict_save(d->model);
	AUTO_STRV struct strv leads = { 0 };
	const char *text = json_text(json);
	struct err ignored;

	file_replace(AT_FDCWD, path, text, strlen(text), 0600, &ignored);
	predict_leads(d->model, &leads);
	activity_set_leads(&leads);
}

void demand_close(struct daemon *d)
{
	activity_close(TAKE(d->activity));
	predict_free(TAKE(d->model));
}

void demand_hear(struct daemon *d)
{
	struct activity_event event;

	while (d->activity && activity_next(d->activity, &event)) {
		struct variant *v = latest_of(d, predict_activity(d->model, &event, wall_ms()));
		struct forecast forecast;

		d->active = wall_ms();
		if (!v)
			continue;
		v->seen = wall_ms();
		variants_changed(d);
		if (!predict_one(d->model, v->request.root, wall_ms(), &forecast) || !forecast.imminent)
			continue;
		v->drained &= event.kind != ACTIVITY_TYPING;
		workers_sync(d, v);
	}
}

/* The model's forecast is for the repo, and goes to the way in which it was last run. */
static void update(const struct daemon *d, struct variant *v, int64_t now)
{
	const bool latest = latest_of(d, v->request.root) == v;
	struct forecast forecast = { 0 };
	struct pool_share *share = &v->share;
	const char *why;

	if (latest)
		predict_one(d->model, v->request.root, now, &forecast);
	*share = (struct pool_share){
		.repo = v->request.root,
		.used = latest && v->seen > v->used ? v->seen : v->used,
		.rank = forecast.imminent || now - v->used < JUST_NOW_MS ? HUGE_VAL : forecast.score,
		.wanted = forecast.wanted,
		.cost = v->cost,
	};
	why = *forecast.reason ? forecast.reason : "no run is expected";
	if (!share->wanted && (v->asked || now - v->used < LATELY_MS)) {
		share->wanted = 1;
		why = v->asked ? "`wks pool warm` asked for it" : "it was used in the last ten minutes";
	}
	if (callers_wait_for(d, v))
		share->used = v->used = now;
	if (v->drained) {
		share->wanted = 0;
		why = "drained, until it is used again";
	}
	free(v->why);
	v->why = xstrdup(why);
}

void demand_update(struct daemon *d)
{
	const int64_t now = wall_ms();

	for (size_t i = 0; i < d->variant_count; i++)
		update(d, d->variants[i], now);
}
