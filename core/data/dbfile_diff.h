/* dbfile_diff.h: the comparison of two database files, by queries that run in the guest.
 *
 * They print records: a line with a letter, and fields that each follow a space. A field is a letter for its
 * type (null, integer, real, text or blob), then its bytes in hex; a number's are its digits.
 *   E a                     the letter a, which shows how text is encoded
 *   O kind name ident bare shown create drop needs flags     an object; see struct object
 *   C table name ident shown key textual                     a column; one that is generated has no ident
 *   M                       the dialect's `more` is needed
 *   B count                 the next table begins; the reference has this many rows
 *   R change value...       the branch has this row so many times more. Ordered by key, then by change
 */
#pragma once

#include "data/dbfile.h"

enum { RECORD_MAX = 160 << 20, RECORD_FIELDS_MAX = 40000, CATALOG_BYTES_MAX = 64 << 20, CATALOG_MAX = 10000 };

struct field {
	char type;
	const char *hex; /* as it came */
	size_t hex_len;
	struct buf text; /* UTF-8, unless it is a blob or was broken */
};

struct records {
	int (*take)(void *ctx, char tag, const struct field *fields, size_t n, struct err *e);
	void *ctx;
	enum { ENCODING_UTF8, ENCODING_UTF16LE, ENCODING_UTF16BE } encoding;
	struct buf line;
};
int records_feed(void *records, const char *data, size_t len, struct err *e);
void records_free(struct records *r);

struct column {
	char *name, *ident, *shown;
	bool is_key, textual;
};

enum object_flag {
	OBJECT_ALWAYS = 'A', /* made anew by any script: a trigger, or a counter that inserts would move */
	OBJECT_UNIQUE = 'U', /* an UPDATE may clash with another row, so it is a DELETE and an INSERT */
	OBJECT_REFERENCED = 'P', /* rows can be added, and no more, while other tables refer to it */
	OBJECT_INEXACT = 'X', /* a script cannot fill it */
	OBJECT_ROWID = 'R', /* its rows can be found quickly by their rowid */
	OBJECT_VIRTUAL = 'V', /* its rows lie in other tables, which a client may guard */
};

struct object {
	char *kind, *name; /* for people; together they tell it from all others */
	char *ident; /* in SQL */
	char *bare; /* the word by which others' `needs` name it; empty if none can */
	char *shown, *create, *drop;
	char *needs; /* text that names what must be there first */
	char *flags;
	struct column *columns;
	size_t width;

	struct object *twin; /* on the other side */
	bool remade, done;
	/* Of a table of the branch: the statements that change its rows, with a NUL for its name. */
	struct buf deletes, updates, inserts;
};

struct catalog {
	struct object *v;
	size_t n;
};

static inline bool object_is(const struct object *o, enum object_flag flag)
{
	return __builtin_strchr(o->flags, (int)flag);
}
bool object_is_table(const struct object *o);
const struct column *object_column(const struct object *o, const char *name); /* o may be NULL */
const char *object_rowid(const struct object *o); /* a name for it that no column has, or NULL */

/* Runs SQL in the guest, and feeds its output to records. */
typedef int query_fn(void *ctx, const char *sql, struct records *records, struct err *e);
/* A branch without a file counts as empty. */
int dbfile_compare(const struct dialect *dialect, bool has_file, query_fn *query, void *ctx,
		   struct changes *out, struct err *e);

/* dbfile_rows.c. Reports the rows of every table that differ, and notes the statements for them. */
int dbfile_rows(const struct dialect *dialect, struct catalog sides[2], query_fn *query, void *ctx,
		struct changes *out, struct err *e);
/* dbfile_script.c */
void script_row(const struct dialect *dialect, struct object *table, const struct field *old,
		const struct field *new, uint64_t times, bool by_key);
void script_write(const struct dialect *dialect, struct catalog sides[2], struct changes *out);
bool field_same(const struct field *a, const struct field *b);
