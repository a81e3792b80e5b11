/* What a guest answers to the queries of a file's diff, with NUL between the answers. */
#include "base/text.h"
#include "data/dbfile_diff.h"
#include "tests/fuzz/check_changes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct answers {
	const char *at, *end;
};

static int query(void *ctx, const char *sql, struct records *records, struct err *e)
{
	struct answers *a = ctx;
	const char *start = a->at;
	const size_t len = strnlen(start, (size_t)(a->end - start));

	(void)sql;
	a->at += len + (start + len < a->end);
	return records_feed(records, start, len, e);
}

/* A schema of one table, since chance would not find one. */
#define CATALOG "O t7461626C65 t74 t74 t74 t t t t t52\nC t74 t6B t6B t t31 t\nC t74 t76 t76 t t t\n"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char start[] = CATALOG "\0" CATALOG "\0B t32\nR t2D31 i31 n\n";

	for (size_t i = 0; i < 2; i++) {
		struct changes *c = changes_new();
		AUTO_BUF struct buf text = { 0 };
		struct answers answers;
		struct err e;

		buf_add(&text, start, i ? sizeof(start) - 1 : 0);
		buf_add(&text, size ? (const char *)data : "", size);
		answers = (struct answers){ buf_str(&text), buf_str(&text) + text.len };
		changes_service(c, "file", "sqlite");
		changes_database(c, "app.db", CHANGE_ALTERED);
		dbfile_compare(size % 2 ? &dialect_sqlite : &dialect_duckdb, true, query, &answers, c, &e);
		check_changes(c);
	}
	return 0;
}
