/* dbfile.h: what the engines share whose database is one file in the workspace. That file is the branch.
 * Whatever opens it runs in the guest (dbfile.sh). */
#pragma once

#include "data/engine.h"

/* An engine's SQL. Queries print records (dbfile_diff.h), and run in a folder with the files `reference`
 * and `db`, which is a copy of the branch. */
struct dialect {
	const char *extension; /* of the file, where the settings name none */
	const char *const *suffixes; /* of its files: "", then its log's, then any others */
	const char *finish; /* checks a file, and leaves all of it in the main one */
	const char *open[2]; /* make the reference, or the copy, the database that the catalog is about */
	const char *catalog, *more; /* `more` runs if the catalog has printed an M */
	const char *attach[2]; /* attach them as wks_old and wks_new */
	const char *begin, *begin_unguarded, *end; /* of the script */
	/* Appends an expression that gives a value as a field of a record. */
	void (*field)(struct buf *sql, const char *value);
	bool typed_values; /* values have types of their own, as in SQLite. Otherwise all travel as text */
};

extern const struct dialect dialect_sqlite, dialect_duckdb;

/* Whether the repo's own file is its reference. */
bool dbfile_is_repos_own(const struct service *s);
/* Whether its file has the reference's bytes. */
bool dbfile_is_untouched(const struct data_site *d, const struct service *s);
/* Puts the reference back in the workspace, if something else is there. */
int dbfile_restore(const struct data_site *d, const struct service *s, struct err *e);

void dbfile_variables(const struct service *s, const char *workspace, struct strv *env);
void dbfile_own_files(const struct service *s, struct strv *paths);
void dbfile_inputs(const struct service *s, struct strv *globs);
int dbfile_create(const struct data_site *d, struct service *s, struct err *e);
int dbfile_catch_up(const struct data_site *d, struct service *s, struct err *e);
int dbfile_settle(const struct data_site *d, struct service *s, struct err *e);
int dbfile_diff(const struct data_site *d, struct service *s, bool live, struct changes *out, struct err *e);
int dbfile_shell(const struct service *s, const char *workspace, const char *database, struct strv *argv,
		 struct err *e);

#define DBFILE_ENGINE \
	.variables = dbfile_variables, .own_files = dbfile_own_files, .inputs = dbfile_inputs, \
	.create = dbfile_create, .catch_up = dbfile_catch_up, .settle = dbfile_settle, .diff = dbfile_diff, \
	.shell = dbfile_shell
