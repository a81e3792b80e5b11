#include "data/pg_touched.h"

#include <errno.h>

#include "base/text.h"

/* Past WAL_WORTH_READING, comparing in full is quicker for all but huge databases. */
enum { LINE_MAX_BYTES = 1 << 20, READ_MS = 120 * 1000, WAL_WORTH_READING = 256 << 20 };

struct place {
	uint32_t database, filenode, block;
};

struct pg_touched {
	struct place *places;
	uint32_t *blocks; /* of each place */
	size_t n, cap;
	struct buf line;
};

static int by_place(const void *left, const void *right)
{
	const struct place *a = left, *b = right;

	if (a->database != b->database)
		return a->database < b->database ? -1 : 1;
	if (a->filenode != b->filenode)
		return a->filenode < b->filenode ? -1 : 1;
	return (a->block > b->block) - (a->block < b->block);
}

static void compact(struct pg_touched *t)
{
	size_t kept = 0;

	if (t->n)
		qsort(t->places, t->n, sizeof(*t->places), by_place);
	for (size_t i = 0; i < t->n; i++)
		if (!kept || by_place(&t->places[kept - 1], &t->places[i]) != 0)
			t->places[kept++] = t->places[i];
	t->n = kept;
}

static bool note(struct pg_touched *t, struct place p)
{
	if (t->n && by_place(&t->places[t->n - 1], &p) == 0)
		return true;
	if (t->n == t->cap) {
		compact(t);
		if (t->n > PG_TOUCHED_MAX)
			return false;
		t->cap = 2 * t->n + 1024;
		t->places = xresize(t->places, t->cap, sizeof(*t->places));
	}
	t->places[t->n++] = p;
	return true;
}

/* Reads `before` and a number, and moves past them. */
static bool take(const char **at, const char *before, uint32_t *out)
{
	const char *digits = text_after(*at, before);
	char *end;

	if (!digits || *digits < '0' || *digits > '9')
		return false;
	*out = (uint32_t)strtoull(digits, &end, 10);
	*at = end;
	return true;
}

/* A record ends in ", blkref #0: rel 1663/5/16384 blk 7" for each block, with " fork vm" or the like before
 * "blk" unless it is the main fork's. */
static bool read_line(struct pg_touched *t, const char *at)
{
	if (!text_after(at, "rmgr: Heap") && !text_after(at, "rmgr: Sequence") &&
	    !text_after(at, "rmgr: XLOG"))
		return true;
	while ((at = strstr(at, ": rel "))) {
		struct place p;
		uint32_t tablespace;

		at++;
		if (take(&at, " rel ", &tablespace) && take(&at, "/", &p.database) &&
		    take(&at, "/", &p.filenode) &&
		    (take(&at, " blk ", &p.block) || take(&at, " fork main blk ", &p.block)) && !note(t, p))
			return false;
	}
	return true;
}

struct pg_touched *pg_touched_new(void)
{
	return xalloc(sizeof(struct pg_touched));
}

int pg_touched_add(void *ctx, const char *text, size_t len, struct err *e)
{
	struct pg_touched *t = ctx;

	while (len) {
		const char *end = memchr(text, '\n', len);
		const size_t part = end ? (size_t)(end - text) + 1 : len;

		buf_add(&t->line, text, part);
		if (t->line.len > LINE_MAX_BYTES || (end && !read_line(t, buf_str(&t->line))))
			return err_msg(e, -EFBIG, "the WAL names too many blocks");
		if (end)
			buf_cut(&t->line, 0);
		text += part;
		len -= part;
	}
	return 0;
}

void pg_touched_end(struct pg_touched *t)
{
	compact(t);
	t->blocks = xresize(t->blocks, t->n + 1, sizeof(*t->blocks));
	for (size_t i = 0; i < t->n; i++)
		t->blocks[i] = t->places[i].block;
}

/* The index of the first place that is not below p. */
static size_t find(const struct pg_touched *t, struct place p)
{
	size_t low = 0, high = t->n;

	while (low < high) {
		const size_t middle = low + (high - low) / 2;

		if (by_place(&t->places[middle], &p) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

size_t pg_touched_blocks(const struct pg_touched *t, uint32_t database, uint32_t filenode,
			 const uint32_t **blocks)
{
	const size_t first = find(t, (struct place){ database, filenode, 0 });

	*blocks = t->blocks + first;
	return find(t, (struct place){ database, filenode, UINT32_MAX }) - first;
}

void pg_touched_free(struct pg_touched *t)
{
	if (!t)
		return;
	free(t->places);
	free(t->blocks);
	buf_free(&t->line);
	free(t);
}

/* Gives the start, the end and the size of the branch's WAL. An asynchronous commit may be in memory still;
 * committing a message of our own writes out all before it. */
static int written_range(const struct data_site *d, struct service *s, struct strv *range, struct err *e)
{
	AUTO_PG struct pg_conn *c = pg_open(d, s, PG_BRANCH, NULL, e);

	if (!c || pg_exec(c,
			  "SELECT pg_logical_emit_message(true, 'wks', '') "
			  "WHERE pg_current_wal_insert_lsn() > pg_current_wal_lsn()",
			  NULL, e) < 0)
		return e->code;
	return pg_one_row(c,
			  "SELECT a, b, b - a FROM CAST(current_setting('wks.reference') AS pg_lsn) a, "
			  "pg_current_wal_lsn() b",
			  NULL, 3, range, e);
}

struct pg_touched *pg_touched_read(const struct data_site *d, struct service *s)
{
	AUTO_PG_TOUCHED struct pg_touched *t = pg_touched_new();
	AUTO_STRV struct strv range = { 0 };
	uint64_t size;
	struct err e;

	if (written_range(d, s, &range, &e) < 0 || range.n < 3 ||
	    !parse_count(range.v[2], WAL_WORTH_READING, &size))
		return NULL;
	if (size && pg_control(d, s,
			       (struct task){ .argv = ARGV("wal", range.v[0], range.v[1]),
					      .input = -1,
					      .limit_ms = READ_MS,
					      .output = pg_touched_add,
					      .ctx = t },
			       &e) < 0)
		return NULL;
	pg_touched_end(t);
	return TAKE(t);
}
