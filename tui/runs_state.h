/* runs_state.h: the list of runs, shared by the files that make it up.
 *   runs.c           which runs there are, their order, and the selection
 *   runs_live.c      what the supervisors of live runs say
 *   runs_rows.c      rows, the heading and the page of facts
 *   runs_actions.c   shell, pause, fork, stop and remove */
#pragma once

#include "trace/roll.h"
#include "tui/runs.h"

/* A run as it was last read. */
struct listed {
	struct run run;
	unsigned read, counted; /* the list's edition when the run was read, and when its tokens were */
	struct token_count count;
	int64_t tokens; /* the latest whole count */
	struct live *live; /* or NULL */
};

struct live {
	struct listed listed;
	size_t place; /* in the roll */
	int64_t seq; /* its latest event */

	bool asking, has_news;
	bool silent, outdated; /* its supervisor is late with an answer; or too old to know "status" */
	int sock; /* on which that answer will come, or -1 */
	int64_t asked, weighed; /* clock_ms() of the last question, and of the last about its load */

	struct ask {
		char *target;
		uint64_t order;
	} * asks;
	size_t ask_count;
	bool blocked, keeps;
	uint64_t memory; /* 0 until it is known */
	int64_t cpu_ms, cpu_at; /* cpu_at is 0 until it is known */
	int64_t idle_since; /* clock_ms(), or 0 while a command runs */
	int cpu_percent; /* of one processor, or -1 */
};

enum { LISTED_MAX = 512 };

struct runs {
	struct roll roll;
	struct live **live; /* newest first */
	size_t live_count;
	struct listed past[LISTED_MAX]; /* those in sight, by their place in the roll */
	unsigned edition;
	bool stale;
	int64_t read_at;
	struct err failure; /* of the last reading */

	struct waiting *waiting;
	size_t waiting_count;
	uint64_t asks_seen;
	bool asks_changed;
};

/* runs.c. NULL if there is no such row, or its run has just been removed. */
struct listed *runs_at(const struct pane *p, size_t index);
struct live *runs_find_live(const struct runs *r, const char *id);

/* runs_live.c */
struct live *live_new(void) NEVER_NULL;
void live_free(struct live *live);
void live_attend(struct pane *p); /* asks what is due, and publishes who waits */
void live_forget_waiting(struct runs *r);

/* runs_rows.c */
void runs_row(struct pane *p, size_t index, struct row *out);
void runs_heading(struct pane *p, struct row *out);
void runs_show_facts(struct pane *p);

static inline const char *run_label(const struct run *run)
{
	return run->name ? run->name : run->id;
}
