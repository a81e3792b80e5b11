/* changes_read.h: a run's changed files and their diffs, within limits. It runs git, so it is for a job. */
#pragma once

#include "repo/oid.h"
#include "trace/store.h"

enum { LISTED_FILES_MAX = 5000, PATCH_BYTES_MAX = 1 << 20, PATCH_LINES_MAX = 20000 };

enum line_kind { LINE_SAME, LINE_ADDED, LINE_REMOVED, LINE_HUNK, LINE_REMARK };

struct patch_line {
	enum line_kind kind;
	uint32_t at; /* in the patch's text */
	uint32_t number; /* in the new file; in the old one, if it was removed */
};

struct patch {
	struct buf text; /* a NUL ends each line */
	struct patch_line *lines;
	size_t count;
	bool read;
	bool crlf; /* every line ended so, and has lost its CR */
};

struct changed_file {
	char *path, *from; /* from is NULL unless it was renamed */
	char status; /* git's letter */
	uint64_t insertions, deletions;
	bool binary, applied;
	struct patch patch;
	/* The view's own. */
	bool open, chosen;
	size_t row;
};

struct listing {
	struct oid_text version; /* see diff_version(); "" if the run has no changes */
	struct changed_file *files;
	size_t count;
	bool cut; /* there are more files */
};

struct listing_request {
	char run[RUN_ID_LEN + 1];
	char *repo;
	bool collect; /* has a live run save its changes first */
	bool failed; /* it may have remains, which are read first */
	bool expected; /* the record says that there are changes */
	/* The caller has this version. If it is still the latest, no diffs are read but those that are
	 * wanted. */
	struct oid_text known;
	struct strv wanted; /* paths; other diffs are read while they are few and small */
};

int listing_read(const struct listing_request *q, struct listing *out, struct err *e);
void listing_free(struct listing *l);
/* Reads git's diff of one file, and spoils the text. Returns false if it stopped at PATCH_LINES_MAX. */
bool patch_parse(struct buf *text, struct patch *p);
size_t patch_bytes(const struct patch *p);
void patch_free(struct patch *p); /* it is unread again */
