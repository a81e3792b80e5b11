/* predict.h: which repos will see a run soon. It does no I/O and reads no clock: each `now` is milliseconds
 * since 1970. It knows only the repos that predict_run() has named. */
#pragma once

#include "config/json.h"
#include "pool/activity.h"

enum {
	PREDICT_REPOS_MAX = 64, /* past this, the one that has gone longest without a run is forgotten */
	PREDICT_POOL_MAX = 4,
};

struct forecast {
	const char *root; /* lives until the next predict_run(), predict_forget() or predict_free() */
	unsigned wanted; /* sandboxes to keep ready, up to PREDICT_POOL_MAX; 0 if none is worth its memory */
	double score; /* the rank for the memory budget: evict the lowest first */
	bool imminent; /* a run looks seconds away: restore and sync now */
	char reason[160]; /* "`git-commit` is being typed" */
};

struct predictor;

/* From what predict_save() gave. NULL or damaged input gives a model that knows less, or nothing. */
struct predictor *predict_load(struct json_object *saved) NEVER_NULL;
struct json_object *predict_save(const struct predictor *p) NEVER_NULL;
void predict_free(struct predictor *p); /* accepts NULL */

/* A run has started in the working tree at root. */
void predict_run(struct predictor *p, const char *root, int64_t now);
/* Returns the root of the known repo that the event was in, or NULL. Symlinks in the folder are resolved by
 * activity_next(). */
const char *predict_activity(struct predictor *p, const struct activity_event *event, int64_t now);
void predict_forget(struct predictor *p, const char *root);

/* One forecast for each known repo, highest score first. Returns how many. */
size_t predict_all(const struct predictor *p, int64_t now, struct forecast out[PREDICT_REPOS_MAX]);
/* False, with *out zeroed, for a repo that is not known. */
bool predict_one(const struct predictor *p, const char *root, int64_t now, struct forecast *out);
/* The programs whose typing makes a run imminent in some repo, for activity_set_leads(). */
void predict_leads(const struct predictor *p, struct strv *out);
