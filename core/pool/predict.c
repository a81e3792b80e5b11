/* A repo's score is the sum of a few signs, each of which fades with a half-life. The largest is the reason.
 */
#include "pool/predict.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/fs.h"
#include "base/text.h"

enum {
	SECOND = 1000,
	MINUTE = 60 * SECOND,
	DAY = 24 * 60 * MINUTE,

	RECENCY_HALF_LIFE = 20 * MINUTE,
	PRESENCE_HALF_LIFE = 5 * MINUTE,
	HABIT_HALF_LIFE = 3 * DAY,
	TYPING_LASTS = 30 * SECOND,
	COMMAND_LASTS = 5 * MINUTE, /* a run this long after the typing is still that command's */
	SEQUEL_WITHIN = 30 * SECOND, /* a run this soon after a program's end follows from it */
	BURST_GAP = 2 * SECOND, /* runs closer than this outpace a refill */

	PROGRAMS_MAX = 32,
	USES_MAX = 32, /* counts are halved here, so that habits can change */
	RUN_WEIGHT = 1000,
	COUNT_MAX = 1 << 30,
};

static const double WORTH_MEMORY = 0.05;

struct program {
	char name[ACTIVITY_NAME_MAX + 1];
	unsigned uses; /* how often it has finished here, or started a run */
	unsigned starts; /* of those, how often it started a run itself */
	unsigned sequels; /* and how often a run came soon after it */
	unsigned burst; /* how many runs it started at once, the last time */
	int64_t used_at;
};

struct habits {
	char *root;
	int64_t run_at, seen_at, typed_at, done_at, burst_at;
	unsigned runs; /* RUN_WEIGHT for each, faded as of run_at */
	unsigned streak, burst; /* runs in the latest burst, and in the largest of late */
	char typed[ACTIVITY_NAME_MAX + 1], done[ACTIVITY_NAME_MAX + 1]; /* or empty */
	bool typed_has_run;
	struct program programs[PROGRAMS_MAX]; /* unused ones have no name */
};

struct predictor {
	struct habits repos[PREDICT_REPOS_MAX];
	size_t count;
};

/* From 1 down to 0, straight between the halvings. A clock that was set back counts as time passing. */
static double fade(int64_t then, int64_t now, int64_t half_life)
{
	int64_t age = llabs(now - then), halvings = age / half_life;

	if (!then || halvings > 30)
		return 0;
	return (1 - (double)(age % half_life) / (double)half_life / 2) / (1 << halvings);
}

static bool within(int64_t then, int64_t now, int64_t span)
{
	return then && now >= then && now - then < span;
}

/* These two give the count when there is no such entry. */
static size_t repo_index(const struct predictor *p, const char *root)
{
	size_t i = 0;

	while (i < p->count && !text_is(p->repos[i].root, root))
		i++;
	return i;
}

static size_t program_index(const struct habits *h, const char *name)
{
	size_t i = *name ? 0 : PROGRAMS_MAX;

	while (i < PROGRAMS_MAX && !text_is(h->programs[i].name, name))
		i++;
	return i;
}

static bool starts_runs(const struct program *program)
{
	return program->starts && 3 * program->starts >= program->uses;
}

static bool precedes_runs(const struct program *program)
{
	return program->sequels >= 2 && 2 * program->sequels >= program->uses;
}

static bool matters_less(const struct program *a, const struct program *b)
{
	return starts_runs(a) != starts_runs(b) ? starts_runs(b) : a->used_at < b->used_at;
}

static struct program *program_entry(struct habits *h, const char *name)
{
	size_t i = program_index(h, name);
	struct program *spare = h->programs;

	if (i < PROGRAMS_MAX)
		return &h->programs[i];
	for (i = 1; i < PROGRAMS_MAX; i++)
		if (matters_less(&h->programs[i], spare))
			spare = &h->programs[i];
	*spare = (struct program){ 0 };
	snprintf(spare->name, sizeof(spare->name), "%s", name);
	return spare;
}

static void count_use(struct program *program, int64_t now)
{
	if (program->uses >= USES_MAX) {
		program->uses /= 2;
		program->starts /= 2;
		program->sequels /= 2;
	}
	program->uses++;
	program->used_at = now;
}

void predict_forget(struct predictor *p, const char *root)
{
	size_t i = repo_index(p, root);

	if (i == p->count)
		return;
	free(p->repos[i].root);
	p->repos[i] = p->repos[--p->count];
}

static struct habits *repo_entry(struct predictor *p, const char *root)
{
	size_t i = repo_index(p, root);
	struct habits *spare = p->repos;

	if (i < p->count)
		return &p->repos[i];
	if (p->count < PREDICT_REPOS_MAX) {
		spare += p->count++;
	} else {
		for (i = 1; i < p->count; i++)
			if (p->repos[i].run_at < spare->run_at)
				spare = &p->repos[i];
		free(spare->root);
	}
	*spare = (struct habits){ .root = xstrdup(root) };
	return spare;
}

static unsigned usual_burst(const struct habits *h, int64_t now)
{
	return (unsigned)(h->burst * fade(h->burst_at, now, DAY) + 0.5);
}

void predict_run(struct predictor *p, const char *root, int64_t now)
{
	struct habits *h = repo_entry(p, root);
	double runs = h->runs * fade(h->run_at, now, HABIT_HALF_LIFE) + RUN_WEIGHT;

	h->streak =
		within(h->run_at, now, BURST_GAP) ? (unsigned)min_size(h->streak + 1, PREDICT_POOL_MAX) : 1;
	if (h->streak >= usual_burst(h, now)) {
		h->burst = h->streak;
		h->burst_at = now;
	}
	h->runs = runs < COUNT_MAX ? (unsigned)runs : COUNT_MAX;
	h->run_at = now;

	if (*h->done && within(h->done_at, now, SEQUEL_WITHIN))
		program_entry(h, h->done)->sequels++;
	*h->done = 0;
	if (*h->typed && within(h->typed_at, now, COMMAND_LASTS)) {
		struct program *program = program_entry(h, h->typed);

		if (!h->typed_has_run) {
			count_use(program, now);
			program->starts++;
			program->burst = 0;
		}
		if (h->streak > program->burst)
			program->burst = h->streak;
		h->typed_has_run = true;
	}
}

/* The innermost known repo around a folder. */
static struct habits *repo_around(struct predictor *p, const char *folder)
{
	struct habits *best = NULL;

	for (size_t i = 0; i < p->count; i++) {
		if (path_below(folder, p->repos[i].root) &&
		    (!best || strlen(p->repos[i].root) > strlen(best->root)))
			best = &p->repos[i];
	}
	return best;
}

const char *predict_activity(struct predictor *p, const struct activity_event *event, int64_t now)
{
	struct habits *h = repo_around(p, event->folder);

	if (!h)
		return NULL;
	h->seen_at = now;
	if (event->kind == ACTIVITY_TYPING) {
		memcpy(h->typed, event->program, sizeof(h->typed));
		h->typed_at = now;
		h->typed_has_run = false;
	} else if (event->kind == ACTIVITY_DONE) {
		bool same = text_is(h->typed, event->program);

		if (!same || !h->typed_has_run)
			count_use(program_entry(h, event->program), now);
		if (same)
			*h->typed = 0;
		memcpy(h->done, event->program, sizeof(h->done));
		h->done_at = now;
	}
	return h->root;
}

static void add_sign(struct forecast *f, double *largest, double weight, const char *fmt, ...)
	PRINTF_LIKE(4, 5);
static void add_sign(struct forecast *f, double *largest, double weight, const char *fmt, ...)
{
	va_list args;

	f->score += weight;
	if (weight <= *largest)
		return;
	*largest = weight;
	va_start(args, fmt);
	vsnprintf(f->reason, sizeof(f->reason), fmt, args);
	va_end(args);
}

static struct forecast forecast_of(const struct habits *h, int64_t now)
{
	static const struct program unknown;
	size_t t = program_index(h, h->typed), d = program_index(h, h->done);
	const struct program *typed = t < PROGRAMS_MAX ? &h->programs[t] : &unknown;
	const struct program *done = d < PROGRAMS_MAX ? &h->programs[d] : &unknown;
	double runs = h->runs * fade(h->run_at, now, HABIT_HALF_LIFE) / RUN_WEIGHT, largest = -1;
	struct forecast f = { .root = h->root };
	unsigned burst = usual_burst(h, now);

	add_sign(&f, &largest, fade(h->run_at, now, RECENCY_HALF_LIFE), "the last run was %s ago",
		 text_duration(llabs(now - h->run_at)).s);
	add_sign(&f, &largest, 0.3 * runs / (runs + 20), "about %.0f runs in the last few days", runs);
	add_sign(&f, &largest, fade(h->seen_at, now, PRESENCE_HALF_LIFE), "a shell is at work in it");
	if (within(h->done_at, now, SEQUEL_WITHIN) && precedes_runs(done)) {
		add_sign(&f, &largest, 3, "a run tends to follow `%s`", h->done);
		f.imminent = true;
	}
	if (within(h->typed_at, now, TYPING_LASTS) && !h->typed_has_run &&
	    (text_is(h->typed, ACTIVITY_WKS_RUN) || starts_runs(typed))) {
		add_sign(&f, &largest, 10, "`%s` is being typed", h->typed);
		f.imminent = true;
		if (typed->burst > burst)
			burst = typed->burst;
	}

	if (f.score < WORTH_MEMORY)
		return f;
	f.wanted = 1;
	if (burst > 1 && f.score >= 0.5) {
		size_t len = strlen(f.reason);

		f.wanted = burst;
		snprintf(f.reason + len, sizeof(f.reason) - len, "; runs come %u at a time", burst);
	}
	return f;
}

static int by_score(const void *left, const void *right)
{
	const struct forecast *a = left, *b = right;

	return a->score > b->score ? -1 : a->score < b->score ? 1 : strcmp(a->root, b->root);
}

size_t predict_all(const struct predictor *p, int64_t now, struct forecast out[PREDICT_REPOS_MAX])
{
	for (size_t i = 0; i < p->count; i++)
		out[i] = forecast_of(&p->repos[i], now);
	qsort(out, p->count, sizeof(*out), by_score);
	return p->count;
}

bool predict_one(const struct predictor *p, const char *root, int64_t now, struct forecast *out)
{
	size_t i = repo_index(p, root);

	*out = i < p->count ? forecast_of(&p->repos[i], now) : (struct forecast){ 0 };
	return i < p->count;
}

void predict_leads(const struct predictor *p, struct strv *out)
{
	for (size_t i = 0; i < p->count; i++)
		for (size_t k = 0; k < PROGRAMS_MAX; k++)
			if (starts_runs(&p->repos[i].programs[k]))
				strv_add(out, p->repos[i].programs[k].name);
	strv_sort(out);
}

static struct json_object *save_programs(const struct habits *h)
{
	struct json_object *list = json_object_new_array();

	for (const struct program *program = h->programs; program < h->programs + PROGRAMS_MAX; program++) {
		struct json_object *json;

		if (!*program->name)
			continue;
		json = json_object_new_object();
		json_set_text(json, "name", program->name);
		json_set_int(json, "uses", program->uses);
		json_set_int(json, "starts", program->starts);
		json_set_int(json, "sequels", program->sequels);
		json_set_int(json, "burst", program->burst);
		json_set_int(json, "used_at", program->used_at);
		json_object_array_add(list, json);
	}
	return list;
}

struct json_object *predict_save(const struct predictor *p)
{
	struct json_object *saved = json_object_new_object(), *list = json_object_new_array();

	for (const struct habits *h = p->repos; h < p->repos + p->count; h++) {
		struct json_object *json = json_object_new_object();

		json_set_text(json, "root", h->root);
		json_set_int(json, "run_at", h->run_at);
		json_set_int(json, "runs", h->runs);
		json_set_int(json, "burst", h->burst);
		json_set_int(json, "burst_at", h->burst_at);
		json_set(json, "programs", save_programs(h));
		json_object_array_add(list, json);
	}
	json_set(saved, "repos", list);
	return saved;
}

static int64_t load_time(struct json_object *json, const char *key)
{
	int64_t value = json_get_int(json, key);

	return value < 0 || value > INT64_MAX / 4 ? 0 : value;
}

static unsigned load_count(struct json_object *json, const char *key, unsigned max)
{
	int64_t value = json_get_int(json, key);

	return value < 0 ? 0 : value > max ? max : (unsigned)value;
}

static struct json_object *item_of(struct json_object *json, const char *key, size_t index)
{
	return json_item(json_get(json, key), index);
}

static void load_program(struct habits *h, struct json_object *json)
{
	const char *name = json_get_text(json, "name");
	struct program *program;

	if (!name || !activity_is_name(name, strlen(name)))
		return;
	program = program_entry(h, name);
	program->uses = load_count(json, "uses", USES_MAX);
	program->starts = load_count(json, "starts", USES_MAX);
	program->sequels = load_count(json, "sequels", USES_MAX);
	program->burst = load_count(json, "burst", PREDICT_POOL_MAX);
	program->used_at = load_time(json, "used_at");
}

struct predictor *predict_load(struct json_object *saved)
{
	struct predictor *p = xalloc(sizeof(*p));

	for (size_t i = 0; i < PREDICT_REPOS_MAX; i++) {
		struct json_object *json = item_of(saved, "repos", i);
		const char *root = json_get_text(json, "root");
		struct habits *h;

		if (!root || *root != '/')
			continue;
		h = repo_entry(p, root);
		h->run_at = load_time(json, "run_at");
		h->runs = load_count(json, "runs", COUNT_MAX);
		h->burst = load_count(json, "burst", PREDICT_POOL_MAX);
		h->burst_at = load_time(json, "burst_at");
		for (size_t k = 0; k < PROGRAMS_MAX; k++)
			load_program(h, item_of(json, "programs", k));
	}
	return p;
}

void predict_free(struct predictor *p)
{
	for (size_t i = 0; p && i < p->count; i++)
		free(p->repos[i].root);
	free(p);
}
