/* replay.h: a run's exchanges with models as its record has them: for answering a rerun, and for judging it.
 */
#pragma once

#include "agent/replay_text.h"
#include "trace/event.h"

struct words {
	uint64_t *v; /* hashes, sorted and distinct */
	size_t n;
};

struct exchange {
	unsigned turn;
	char *api, *host, *path, *model, *prompt; /* the last two may be NULL */
	struct words words; /* of its new input */
	bool has_results, calls_tools;
	struct buf reply; /* empty if it got none */
	bool used; /* see transcript_match() */
};

struct tool_use {
	unsigned turn; /* whose reply called it */
	size_t position; /* how many exchanges came before its result */
	char *id, *name, *summary;
	char *output; /* NULL until its result comes */
	bool error;
};

struct transcript {
	struct exchange *exchanges;
	size_t count;
	struct tool_use *tools;
	size_t tool_count;
};

int transcript_read(struct store *store, const char *run_id, struct transcript *out, struct err *e);
void transcript_free(struct transcript *t);
#define AUTO_TRANSCRIPT __attribute__((cleanup(transcript_free)))

/* Takes the exchange that a request stands for, or gives NULL. Agents make side calls, as for a title, at no
 * fixed point; so this is the unused one that is most like it, and of equals the first. */
struct exchange *transcript_match(struct transcript *t, const char *api, const char *path, const char *model,
				  struct json_object *input);

struct difference {
	/* "tool_result", "prompt", "new_request", "missing_request", "exit_status" or "diff"; NULL: none */
	const char *kind;
	unsigned turn; /* in the recorded run, or for a new request in the rerun; or 0 */
	char *subject; /* for people; hostile */
	struct text_difference text; /* its parts may be 0 and NULL */
};
void difference_free(struct difference *d);

/* Finds the first point at which a rerun's exchanges differ. Marks was's exchanges as used. */
void transcript_compare(struct transcript *was, const struct transcript *now, struct difference *out);
