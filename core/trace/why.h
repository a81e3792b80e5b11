/* why.h: from a path back to what changed it. */
#pragma once

#include "trace/event.h"

enum { WHY_CHANGES_MAX = 1000 };

/* The seqs of the file events that touched an absolute path in the sandbox, or anything in
 * it, under this name or an earlier one. The newest is first. */
struct changes_found {
	int64_t seqs[WHY_CHANGES_MAX];
	size_t count;
};
/* Returns 1 if there are more than fit. */
int why_changes(struct store *s, const char *run_id, const char *path, struct changes_found *out,
		struct err *e);

/* What is not known has a seq of 0. */
struct cause {
	struct event change, process, call;
	struct event turn; /* the request that brought the call */
	struct event prompt; /* the latest request up to that one which has a prompt */
	bool by_time; /* nothing ties the change to the call, except that no other was open */
};
int why_cause(struct store *s, const char *run_id, int64_t change, struct cause *out, struct err *e);
void cause_free(struct cause *c);
#define AUTO_CAUSE __attribute__((cleanup(cause_free)))
