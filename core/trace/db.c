#include "trace/db.h"

#include <string.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"

enum { PATIENCE_MS = 15000, CHECKPOINT_PATIENCE_MS = 1000, WAL_PAGES_MAX = 4096 };

static int db_fail(struct store *s, struct err *e)
{
	const char *cause = sqlite3_errmsg(s->db);
	const int system = sqlite3_system_errno(s->db);

	switch (sqlite3_errcode(s->db) & 0xff) {
	case SQLITE_BUSY:
		return err_msg(e, -EBUSY, "another process keeps %s locked; end it and try again", s->path);
	case SQLITE_FULL:
		return err_msg(e, -ENOSPC, "the disk that holds %s is full; free some space", s->path);
	case SQLITE_CORRUPT:
	case SQLITE_NOTADB:
		return err_msg(e, -EBADMSG, "%s is damaged (%s); move it away to start a new record of runs",
			       s->path, cause);
	case SQLITE_CANTOPEN:
	case SQLITE_IOERR:
		if (system)
			return err_set(e, -system, "%s: %s", s->path, cause);
		break;
	default:
		break;
	}
	return err_msg(e, -EIO, "%s: %s", s->path, cause);
}

int db_exec(struct store *s, const char *sql, struct err *e)
{
	return sqlite3_exec(s->db, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : db_fail(s, e);
}

sqlite3_stmt *db_prepare(struct store *s, const char *sql, struct err *e)
{
	sqlite3_stmt *stmt = NULL;

	if (sqlite3_prepare_v2(s->db, sql, -1, &stmt, NULL) != SQLITE_OK)
		db_fail(s, e);
	return stmt;
}

int db_step(struct store *s, sqlite3_stmt *stmt, struct err *e)
{
	int rc = sqlite3_step(stmt);

	return rc == SQLITE_ROW ? 1 : rc == SQLITE_DONE ? 0 : db_fail(s, e);
}

int db_finish(struct store *s, int result, struct err *e)
{
	if (result == 0)
		result = db_exec(s, "COMMIT", e);
	if (result < 0)
		sqlite3_exec(s->db, "ROLLBACK", NULL, NULL, NULL);
	return result;
}

void db_bind_text(sqlite3_stmt *stmt, int index, const char *text)
{
	sqlite3_bind_text(stmt, index, text, -1, SQLITE_STATIC);
}

char *db_column_text(sqlite3_stmt *stmt, int index)
{
	const char *text = (const char *)sqlite3_column_text(stmt, index);

	return text ? xstrdup(text) : NULL;
}

/* SQLite's own handler sleeps for up to 100 ms at a time; our transactions last a fraction of one. */
static int on_busy(void *ctx, int tries)
{
	struct store *s = ctx;

	if (tries == 0)
		s->waiting_since = clock_ms();
	if (clock_ms() - s->waiting_since >= s->patience_ms)
		return 0;
	usleep(tries < 20 ? 100 * ((unsigned)tries + 1) : 2000);
	return 1;
}

/* Having this hook also turns off SQLite's automatic checkpoints. */
static int on_commit(void *ctx, sqlite3 *db, const char *name, int pages)
{
	struct store *s = ctx;

	(void)db;
	(void)name;
	s->wal_pages = pages;
	return SQLITE_OK;
}

/* Writers that overlap never find the log unused. So past a limit each stops adding to it: it waits for
 * another's checkpoint, and then shuts the others out to finish the job. */
static void force_checkpoint(struct store *s)
{
	const int64_t deadline = clock_ms() + PATIENCE_MS;
	int pages = 0, moved = 0;

	while (sqlite3_wal_checkpoint_v2(s->db, NULL, SQLITE_CHECKPOINT_PASSIVE, &pages, &moved) ==
		       SQLITE_BUSY &&
	       clock_left(deadline))
		usleep(2000);
	/* Only another program's open transaction holds back this much, and no run should wait for that. */
	if (pages <= WAL_PAGES_MAX || pages - moved > WAL_PAGES_WHILE_BUSY)
		return;
	s->patience_ms = CHECKPOINT_PATIENCE_MS;
	sqlite3_wal_checkpoint_v2(s->db, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
	s->patience_ms = PATIENCE_MS;
}

void db_checkpoint(struct store *s, int pages)
{
	if (s->wal_pages <= pages)
		return;
	if (s->wal_pages > WAL_PAGES_MAX)
		force_checkpoint(s);
	else
		sqlite3_wal_checkpoint_v2(s->db, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
	s->wal_pages = 0;
}

/* SQLite gives its other files the mode of this one. Closing a descriptor of the database would drop the
 * locks of every connection in this process, so an existing file is never opened here. */
static int create_file(const char *path, struct err *e)
{
	AUTO_FREE char *dir = place_dir(PLACE_STATE, "", e);
	AUTO_FD int fd = -1;

	if (!dir)
		return e->code;
	if (mknod(path, S_IFREG | 0600, 0) == 0 || errno == EEXIST)
		return 0;
	fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return fd >= 0 || errno == EEXIST ? 0 : err_set(e, -errno, "create %s", path);
}

static void make_private(const char *path)
{
	static const char *const endings[] = { "", "-wal", "-shm" };

	for (size_t i = 0; i < COUNT(endings); i++) {
		AUTO_FREE char *file = xformat("%s%s", path, endings[i]);

		chmod(file, 0600);
	}
}

static int connect_to(struct store *s, struct err *e)
{
	struct stat st = { 0 };

	if (stat(s->path, &st) < 0 && create_file(s->path, e) < 0)
		return e->code;
	if (sqlite3_open_v2(s->path, &s->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK)
		return db_fail(s, e);
	sqlite3_db_config(s->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
	sqlite3_busy_handler(s->db, on_busy, s);
	sqlite3_wal_hook(s->db, on_commit, s);
	if (schema_prepare(s, e) < 0)
		return e->code;
	if (st.st_mode & 077)
		make_private(s->path);
	return db_exec(s, "PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 4194304", e);
}

static struct store *open_store(bool takes_newer, struct err *e)
{
	AUTO_STORE struct store *s = xalloc(sizeof(*s));

	*s = (struct store){ .path = place_path(PLACE_STATE, "wks.db"),
			     .patience_ms = PATIENCE_MS,
			     .takes_newer = takes_newer,
			     .live_fd = -1 };
	return connect_to(s, e) < 0 ? NULL : TAKE(s);
}

struct store *store_open(struct err *e)
{
	return open_store(false, e);
}

struct store *store_open_again(struct err *e)
{
	return open_store(true, e);
}

bool store_is_gone(struct store *s)
{
	int moved = 0;

	sqlite3_file_control(s->db, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
	return moved;
}

bool store_exists(void)
{
	AUTO_FREE char *path = place_path(PLACE_STATE, "wks.db");

	return access(path, F_OK) == 0;
}

void store_close(struct store *s)
{
	if (!s)
		return;
	live_release(s);
	/* A checkpoint shortens the log only for a commit that follows while the database is still open. */
	if (s->wal_pages > WAL_PAGES_WHILE_BUSY) {
		s->patience_ms = 0;
		sqlite3_wal_checkpoint_v2(s->db, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
	}
	sqlite3_finalize(s->one_event);
	sqlite3_close(s->db);
	free(s->path);
	free(s);
}
