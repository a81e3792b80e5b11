/* path_match.h: matching a request's path when servers disagree about what it means. A path has one reading
 * for each way in which servers decode it, cut it and resolve it, in any order. */
#pragma once

#include "base/buf.h"

enum { PATH_BYTES_MAX = 16384, PATH_READINGS_MAX = 64 };

struct readings {
	struct strv paths;
	bool unclear; /* past a limit, or in an encoding that is not standard: it could mean anything */
};

/* `sent` is a request's path, query and all. */
void readings_find(const char *sent, struct readings *out);
void readings_free(struct readings *r);

/* Turns a rule's path, in which `*` is any text, into the patterns that the next two take. */
void path_patterns(const char *written, struct strv *out);
/* For allow rules: whether every reading matches. */
bool path_surely_matches(const struct strv *patterns, const struct readings *r);
/* For deny rules: whether any reading does, in either case, with or without a final slash. */
bool path_may_match(const struct strv *patterns, const struct readings *r);

bool wildcard_matches(const char *pattern, const char *text);
