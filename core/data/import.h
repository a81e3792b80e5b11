/* import.h: copies of the user's own databases, kept on the host as the references of a repo's services. */
#pragma once

#include "data/service.h"

enum { IMPORT_URL_MAX = 8192 };

/* A connection URL, apart from its password. */
struct import_url {
	const struct engine *engine;
	char *bare; /* for Postgres: the URL without it */
	char *password, *user; /* decoded; or NULL */
	char *host, *port, *path; /* for Redis; each may be "" */
	bool tls;
};
/* No error quotes the text. Free `out` also after a failure. */
int import_url_parse(const char *text, struct import_url *out, struct err *e);
void import_url_free(struct import_url *url);
#define AUTO_IMPORT_URL __attribute__((cleanup(import_url_free)))

enum import_format { IMPORT_SQL, IMPORT_ARCHIVE, IMPORT_RDB, IMPORT_SQLITE, IMPORT_DUCKDB };
/* Tells a file's format by its content, and its engine, which stays NULL for SQL that may be anyone's. */
int import_identify(const char *path, enum import_format *format, const struct engine **engine,
		    struct err *e);

/* Both make the file `dest`, and write nothing to the source. */
int import_copy_server(const struct import_url *url, const char *dest, struct err *e);
int import_copy_file(const char *path, enum import_format format, const char *dest, struct err *e);

/* Copies a file. If it is SQL that pg_dump wrote, it leaves out owners, grants, logins for other servers, and
 * what only a newer server or psql knows, and what names the database. A dump of several is refused. */
int import_make_portable(int from, int to, struct err *e);

/* The service that a copy is for, which need not exist yet. `wanted` and *engine may be NULL. */
int import_choose(const struct services *all, const char *wanted, const struct engine **engine, char **name,
		  struct err *e);
/* Whether the copy that a new one would replace was masked. */
bool import_is_masked(const struct services *all, const char *service, const char *database);
/* Puts a copy in the place of the one before. Returns its size. */
int64_t import_store(const char *root, const struct services *all, const char *service,
		     const struct engine *engine, const char *database, const char *copy, bool masked,
		     struct err *e);
/* Those of a service and a database, of which NULL means any. Lists their services in `removed`. */
int import_remove(const char *root, const struct services *all, const char *service, const char *database,
		  struct strv *removed, struct err *e);
