/* schema.c: the tables, as a list of steps. A released step never changes; a change is a new step.
 * A step only adds, since the runs that an older wks has started go on writing. */
#include <sys/file.h>

#include "base/clock.h"
#include "base/fs.h"
#include "trace/db.h"

enum { APPLICATION_ID = 0x776b7374 /* "wkst" */, WAL_TRIES = 500 };

/* States, kinds and the like are words without a CHECK, so that a new one needs no step. Events have a rowid
 * and an index, since a table without one is slow with rows as large as theirs. */
static const char *const migrations[] = {
	"CREATE TABLE migration (\n"
	" version INTEGER PRIMARY KEY, time INTEGER NOT NULL, program TEXT NOT NULL);\n"
	"CREATE TABLE run (\n"
	" number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, name TEXT,\n"
	" repo TEXT NOT NULL, cwd TEXT NOT NULL, branch TEXT NOT NULL, head TEXT NOT NULL,\n"
	" command TEXT NOT NULL, tier TEXT NOT NULL, start TEXT NOT NULL, state TEXT NOT NULL,\n"
	" started INTEGER NOT NULL, ended INTEGER, exit_code INTEGER, reason TEXT,\n"
	" files INTEGER NOT NULL DEFAULT 0, insertions INTEGER NOT NULL DEFAULT 0,\n"
	" deletions INTEGER NOT NULL DEFAULT 0, commits INTEGER NOT NULL DEFAULT 0,\n"
	" artifacts INTEGER NOT NULL DEFAULT 0, applied INTEGER NOT NULL DEFAULT 0);\n"
	"CREATE INDEX run_by_repo ON run (repo);\n"
	"CREATE INDEX run_by_name ON run (name) WHERE name IS NOT NULL;\n"
	"CREATE TABLE event (\n"
	" run INTEGER NOT NULL REFERENCES run (number) ON DELETE CASCADE, seq INTEGER NOT NULL,\n"
	" parent INTEGER, time INTEGER NOT NULL, kind TEXT NOT NULL, source TEXT NOT NULL,\n"
	" fields TEXT NOT NULL, data BLOB);\n"
	"CREATE UNIQUE INDEX event_by_run ON event (run, seq);\n",

	/* The index holds only the rare kinds, so it costs a flood of events nothing. */
	"CREATE INDEX event_by_kind ON event (run, kind, seq)\n"
	" WHERE kind = 'model' OR kind = 'tool' OR kind = 'db' OR kind = 'checkpoint';\n"
	"CREATE VIEW tokens AS SELECT r.id AS run,\n"
	" sum(json_extract(e.fields, '$.event') = 'request') AS turns,\n"
	" CAST(total(json_extract(e.fields, '$.input_tokens')) AS INTEGER) AS input_tokens,\n"
	" CAST(total(json_extract(e.fields, '$.output_tokens')) AS INTEGER) AS output_tokens,\n"
	" CAST(total(json_extract(e.fields, '$.cached_tokens')) AS INTEGER) AS cached_tokens\n"
	" FROM run r JOIN event e ON e.run = r.number WHERE e.kind = 'model' GROUP BY r.id;\n"
	"CREATE VIEW tool_calls AS SELECT r.id AS run, e.seq, e.parent, e.time,\n"
	" json_extract(e.fields, '$.turn') AS turn,\n"
	" json_extract(e.fields, '$.id') AS id,\n"
	" json_extract(e.fields, '$.name') AS name,\n"
	" json_extract(e.fields, '$.summary') AS summary,\n"
	" json_extract(e.fields, '$.input') AS input,\n"
	" json_extract(x.fields, '$.output') AS output,\n"
	" json_extract(x.fields, '$.error') AS error,\n"
	" (x.time - e.time) / 1e9 AS duration\n"
	" FROM event e JOIN run r ON r.number = e.run\n"
	" LEFT JOIN (SELECT run, parent, fields, min(time) AS time FROM event\n"
	"  WHERE kind = 'tool' AND json_extract(fields, '$.event') = 'result' GROUP BY run, parent) x\n"
	"  ON x.run = e.run AND x.parent = e.seq\n"
	" WHERE e.kind = 'tool' AND json_extract(e.fields, '$.event') = 'call';\n"
	"CREATE VIEW processes AS SELECT r.id AS run, e.seq, e.parent, e.time,\n"
	" json_extract(e.fields, '$.pid') AS pid,\n"
	" json_extract(e.fields, '$.ppid') AS ppid,\n"
	" json_extract(e.fields, '$.argv') AS argv,\n"
	" json_extract(e.fields, '$.container') AS container,\n"
	" json_extract(x.fields, '$.status') AS status,\n"
	" json_extract(x.fields, '$.duration') AS duration\n"
	" FROM event e JOIN run r ON r.number = e.run\n"
	" LEFT JOIN (SELECT run, parent, fields, min(time) AS time FROM event\n"
	"  WHERE kind = 'process' AND json_extract(fields, '$.event') = 'exit' GROUP BY run, parent) x\n"
	"  ON x.run = e.run AND x.parent = e.seq\n"
	" WHERE e.kind = 'process' AND json_extract(e.fields, '$.event') = 'exec';\n"
	"CREATE VIEW files AS SELECT r.id AS run, e.seq, e.parent, e.time,\n"
	" json_extract(e.fields, '$.event') AS change,\n"
	" json_extract(e.fields, '$.pid') AS pid,\n"
	" json_extract(e.fields, '$.path') AS path,\n"
	" json_extract(e.fields, '$.to') AS new_path\n"
	" FROM event e JOIN run r ON r.number = e.run\n"
	" WHERE e.kind = 'file';\n"
	"CREATE VIEW requests AS SELECT r.id AS run, e.seq, e.parent, e.time,\n"
	" json_extract(e.fields, '$.pid') AS pid,\n"
	" json_extract(e.fields, '$.direction') AS direction,\n"
	" json_extract(e.fields, '$.method') AS method,\n"
	" json_extract(e.fields, '$.host') AS host,\n"
	" json_extract(e.fields, '$.port') AS port,\n"
	" json_extract(e.fields, '$.path') AS path,\n"
	" json_extract(e.fields, '$.verdict') AS verdict,\n"
	" json_extract(e.fields, '$.status') AS status,\n"
	" json_extract(e.fields, '$.sent') AS sent,\n"
	" json_extract(e.fields, '$.received') AS received,\n"
	" json_extract(e.fields, '$.duration') AS duration\n"
	" FROM event e JOIN run r ON r.number = e.run\n"
	" WHERE e.kind = 'net';\n",
};
enum { SCHEMA_VERSION = COUNT(migrations) };

static int read_number(struct store *s, const char *sql, int *out, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt = db_prepare(s, sql, e);

	if (!stmt || db_step(s, stmt, e) < 0)
		return e->code;
	*out = sqlite3_column_int(stmt, 0);
	return 0;
}

static int refuse_newer(const struct store *s, int version, struct err *e)
{
	return err_msg(e, -EPROTONOSUPPORT,
		       "%s was written by a newer wks (its format is %d, and this wks reads up to %d); "
		       "upgrade wks, or set WKS_HOME to another folder",
		       s->path, version, SCHEMA_VERSION);
}

int schema_check(struct store *s, struct err *e)
{
	int version = 0;

	if (read_number(s, "PRAGMA user_version", &version, e) < 0)
		return e->code;
	return version > SCHEMA_VERSION ? refuse_newer(s, version, e) : 0;
}

/* Returns 0 for an empty database. */
static int read_version(struct store *s, struct err *e)
{
	int version = 0, application = 0, tables = 0, r = db_exec(s, "BEGIN", e);

	if (r == 0)
		r = read_number(s, "PRAGMA user_version", &version, e);
	if (r == 0)
		r = read_number(s, "PRAGMA application_id", &application, e);
	if (r == 0 && version == 0)
		r = read_number(s, "SELECT count(*) FROM sqlite_master", &tables, e);
	if (db_finish(s, r, e) < 0)
		return e->code;
	if (version < 0 || tables || (version && application != APPLICATION_ID))
		return err_msg(e, -EBADMSG, "%s is not a record of wks runs; move it away", s->path);
	if (version > SCHEMA_VERSION)
		return s->takes_newer ? SCHEMA_VERSION : refuse_newer(s, version, e);
	return version;
}

/* Both settings stay with the file. The change of mode may fail at once on meeting a reader. */
static int set_up_file(struct store *s, struct err *e)
{
	for (int tries = 0;; tries++) {
		const int64_t began = clock_ms();
		int r = db_exec(s, "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL", e);

		if (r != -EBUSY || tries == WAL_TRIES || clock_ms() - began >= s->patience_ms)
			return r;
		usleep(2000);
	}
}

static int migrate_to(struct store *s, int version, struct err *e)
{
	AUTO_FREE char *mark = xformat("PRAGMA application_id = %d; PRAGMA user_version = %d;"
				       "INSERT INTO migration VALUES (%d, %lld, 'wks " WKS_VERSION "')",
				       APPLICATION_ID, version, version, (long long)clock_now());
	int r = db_exec(s, "BEGIN IMMEDIATE", e);

	if (r == 0)
		r = db_exec(s, migrations[version - 1], e);
	if (r == 0)
		r = db_exec(s, mark, e);
	return db_finish(s, r, e);
}

int schema_prepare(struct store *s, struct err *e)
{
	AUTO_FREE char *lock_path = NULL;
	AUTO_FD int lock = -1;
	int version = read_version(s, e);

	if (version < 0 || version == SCHEMA_VERSION)
		return version < 0 ? version : 0;
	lock_path = xformat("%s.lock", s->path);
	lock = file_lock(AT_FDCWD, lock_path, LOCK_EX, e);
	if (lock < 0)
		return lock;
	version = read_version(s, e);
	if (version < 0 || (version == 0 && set_up_file(s, e) < 0))
		return e->code;
	while (version < SCHEMA_VERSION)
		if (migrate_to(s, ++version, e) < 0)
			return e->code;
	return 0;
}
