/* roll.h: cheap questions about all the runs in a store, for a reader that asks them again and again. */
#pragma once

#include "trace/store.h"

/* The ids of runs, oldest first. Starts as { 0 }. */
struct roll {
	struct roll_entry {
		int64_t number;
		char id[RUN_ID_LEN + 1];
	} * v;
	size_t n, cap;
};

/* Brings it up to date. Unless a run was removed, it reads only the new ones. */
int roll_update(struct roll *roll, struct store *s, struct err *e);
/* Fills it with the runs whose id, name, command, repo, tier or outcome has the text, in either case. */
int roll_search(struct roll *roll, struct store *s, const char *text, struct err *e);
size_t roll_place(const struct roll *roll, const char *id); /* roll->n if it is not there */
void roll_free(struct roll *roll);

/* The ids of the runs that may be live; store_find() tells. */
void store_live_ids(struct strv *out);
int64_t store_last_seq(struct store *s, const char *run_id); /* 0 if it has no event */

/* A sum of input and output tokens, as far as it has come. Starts as { 0 }. */
struct token_count {
	int64_t tokens, seq;
};
/* Goes on for a few hundred events. Returns 1 if there may be more, or 0. */
int store_count_tokens(struct store *s, const char *run_id, struct token_count *count, struct err *e);

enum { STARTUPS_MAX = 100 };
struct startups {
	struct startup {
		int64_t us;
		enum run_start start;
	} v[STARTUPS_MAX]; /* of the latest runs, newest first */
	size_t n;
	char tier[16]; /* of the latest run, or "" */
};
int store_startups(struct store *s, struct startups *out, struct err *e);
