/* changes.h: what a run did to its databases. An engine reports it piece by piece; the result is JSON, as
 * `wks db diff --json` prints it and the trace keeps it. All text in it came from the guest, and is hostile.
 */
#pragma once

#include "config/json.h"

/* Counts are exact whatever these leave out. */
enum {
	CHANGES_ROWS_MAX = 1000, /* kept of one table */
	CHANGES_VALUE_MAX = 64 << 10, /* kept of one value */
	CHANGES_BYTES_MAX = 16 << 20, /* of all rows and definitions together */
	CHANGES_SCRIPT_MAX = 64 << 20, /* of all scripts together; one that is cut short is not offered */
	CHANGES_ITEMS_MAX = 10000, /* databases and tables listed; and as many parts of schemas */
	CHANGES_NAME_MAX = 1024, /* kept of one name */
};

enum change { CHANGE_ALTERED, CHANGE_CREATED, CHANGE_DROPPED };

struct datum {
	const char *data; /* NULL is SQL's NULL. Text as the engine prints it; need not be UTF-8 */
	size_t len;
};

struct changes;
struct changes *changes_new(void) NEVER_NULL;

/* Each of these three begins what the later calls are about. One that stays empty, and is only "altered", is
 * left out. */
void changes_service(struct changes *c, const char *name, const char *engine);
void changes_database(struct changes *c, const char *name, enum change change);
/* `columns` covers both sides; `key` names some of them, or none for a multiset. `before` is how many rows
 * the reference has, or a negative number if that is not known. */
void changes_table(struct changes *c, const char *name, enum change change, const struct strv *columns,
		   const struct strv *key, int64_t before);
/* One cell for each column. `old` is NULL for an insert, and `new` for a delete. Of an update, the key and
 * the columns that differ are kept. */
void changes_row(struct changes *c, const struct datum *old, const struct datum *new);
/* For rows that need not be read, since changes_wants_rows() is false. */
bool changes_wants_rows(const struct changes *c);
void changes_count(struct changes *c, uint64_t inserted, uint64_t updated, uint64_t deleted);

/* A part of the database's schema. kind is "table", "column", "index" and so on. `old` and `new` are
 * definitions for people, and one of them is NULL if it was created or dropped. */
void changes_schema(struct changes *c, const char *kind, const char *name, const char *old, const char *new);

/* Appends to the service's script, which its native client runs to turn the reference into the branch. */
void changes_script(struct changes *c, const char *text, size_t len);
bool changes_wants_script(const struct changes *c); /* false once it is past its limit, or spoiled */
void changes_spoil_script(struct changes *c, const char *why); /* it cannot be made exact */
/* The service's diff is not whole, for this reason. Never silent: every form of output shows it. */
void changes_problem(struct changes *c, const char *text);

/* From any thread: nobody will read the result, so it wants no more rows or script. */
void changes_abandon(struct changes *c);
bool changes_abandoned(const struct changes *c);

/* Frees c. The result (wks-trace(5)) has "services", which is empty if nothing changed, and "scripts". */
struct json_object *changes_end(struct changes *c) NEVER_NULL;

/* From such a result, which may have been stored by any release: lines for the run's end, with counts,
 * dropped tables and columns, and mass deletes (none if nothing changed); and the small fields of its event
 * in the trace.
 */
void changes_summary(struct json_object *result, struct strv *lines);
struct json_object *changes_brief(struct json_object *result) NEVER_NULL;
/* Leaves out rows and definitions, from all tables alike, until about `bytes` of JSON remain. Names of tables
 * may take half of that. What is left out is counted. */
void changes_limit(struct json_object *result, size_t bytes);

/* The length of a list in a result, or 0 if there is none; and one of its items. */
size_t changes_length(struct json_object *object, const char *list);
struct json_object *changes_item(struct json_object *object, const char *list, size_t i);
/* Appends "2 rows inserted, 1 deleted" for a table or a service, or nothing. `unit` is "row" or "key". */
void changes_counts_text(struct json_object *counted, const char *unit, struct buf *out);
char *changes_service_line(struct json_object *service) NEVER_NULL; /* clean for a terminal */
const char *changes_unit(struct json_object *service);
/* The script of the service so named, or of the only one that changed if name is NULL. */
int changes_get_script(struct json_object *result, const char *name, struct buf *out, struct err *e);
