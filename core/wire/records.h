/* records.h: the buffered stream that both sides of the file service speak. The peer may be hostile.
 *
 * A record is: type (1 byte), kind (1), mode (2), text length (4), mtime (8), size (8), text. Numbers are
 * little-endian. A body is a row of chunks, each a length (4) and its bytes, and ends with the length 0, or
 * with all ones if its source failed.
 *
 *   STORE root, ENTRY (with body) or TIME..., END  ->  verdict
 *   MARK_ALL                                 ->  verdict
 *   MARK, WORD..., END                       ->  verdict
 *   CHANGES                                  ->  ENTRY..., verdict
 *   LIST root, WORD..., END                  ->  ENTRY..., verdict
 *   TREE root, WORD..., END                  ->  ENTRY..., verdict
 *   FETCH root, WORD..., END                 ->  ENTRY (with body)..., verdict
 *
 * The guest reads a request to its end before it answers, so neither side can wait for the other to read.
 * CANCEL asks it to cut an answer short, and is ignored when it comes too late. */
#pragma once

#include <stdatomic.h>

#include "wire/files.h"

enum record_type {
	RECORD_STORE = 1,
	RECORD_MARK_ALL,
	RECORD_MARK,
	RECORD_CHANGES,
	RECORD_LIST,
	RECORD_FETCH,
	RECORD_CANCEL,
	RECORD_WORD, /* a path or a glob */
	RECORD_ENTRY,
	RECORD_END,
	RECORD_BUSY, /* a sign of life during a long walk */
	RECORD_VERDICT, /* size is 0 or an errno, which the text explains */
	RECORD_TREE,
	RECORD_TIME,
	RECORD_STORE_AS, /* a STORE whose size is a user id, shifted by 32 bits, and a group id */
};

enum { RECORD_HEAD = 24, RECORD_BUFFER = 256 * 1024 };
/* A peer that falls behind RECORD_BYTES_PER_MS by this many time-outs, in one answer, gives -ETIME. */
enum { RECORD_BYTES_PER_MS = 64, RECORD_TIMEOUTS_BEHIND = 10 };

struct record {
	enum record_type type;
	struct entry entry; /* its path is the record's text: shorter than PATH_MAX, with no NUL */
};

struct records {
	int fd, timeout_ms;
	int broken; /* the stream's first failure, which every later call returns */
	bool in_body; /* the reader sets this when a record announces a body; the body's end clears it */
	uint32_t chunk_left;
	size_t in_at, in_end, out_len;
	uint64_t flushes;
	int64_t behind_ms;
	atomic_uint *waiters; /* if not NULL, counts this stream while it waits for the peer */
	char *in, *out;
	char text[PATH_MAX];
};

/* Borrows fd. timeout_ms is how long the peer may stall, or -1. Results are bare negative errnos. */
void records_open(struct records *s, int fd, int timeout_ms);
void records_close(struct records *s);
/* Gives the stream up, and returns its first failure. */
int records_break(struct records *s, int code);

int records_put(struct records *s, enum record_type type, const struct entry *entry);
int records_put_text(struct records *s, enum record_type type, const char *text);
int records_put_body(struct records *s, const void *data, size_t len); /* a whole one */
/* One chunk of at most `most` bytes from fd. Returns its length, or 0 at the end of fd. */
ssize_t records_put_chunk(struct records *s, int fd, uint64_t most);
int records_end_body(struct records *s, bool whole);
int records_flush(struct records *s);

/* The text lives until the next record is read. */
int records_get(struct records *s, struct record *out);
/* The next piece of a body, which lives until the next call. Returns its length, 0 at the end, or
 * -ECANCELED for a body that its sender gave up, which leaves the stream sound. */
ssize_t records_get_piece(struct records *s, const char **data);
/* Whether the peer has sent something that we have not read. */
bool records_waiting(const struct records *s);

static inline bool entry_has_body(const struct entry *entry)
{
	return entry->kind == ENTRY_FILE || entry->kind == ENTRY_LINK;
}
