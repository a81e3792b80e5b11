/* dpkg_db.h: the records that dpkg would leave after unpacking packages onto an empty system. Writing them
 * on the host saves an emulated builder minutes. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"

struct db_file {
	char *name;
	mode_t mode;
	struct buf text;
};

/* Starts as { 0 }. */
struct db_files {
	struct db_file *v;
	size_t n;
};

/* The text of the named file, which is added if it is new. Valid until the next call. */
struct buf *db_file(struct db_files *files, const char *name, mode_t mode) NEVER_NULL;
void db_files_free(struct db_files *files);

/* Starts as { 0 }. */
struct db_package {
	struct db_files control; /* the members of control.tar */
	struct buf list, hashes;
};

/* Paths have no leading slash. */
bool db_is_conffile(const struct db_package *p, const char *path);
/* content is NULL unless the path is a conffile. */
void db_add_path(struct db_package *p, const char *path, const struct buf *content);
/* Adds the package, as unpacked, to `db`, whose names are relative to /var/lib/dpkg. */
int db_record(struct db_files *db, const struct db_package *p, struct err *e);
void db_package_free(struct db_package *p);
