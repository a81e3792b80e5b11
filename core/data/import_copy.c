/* import_copy.c: taking a consistent copy of a server's database, or of a file. */
#include <sqlite3.h>

#include "base/fs.h"
#include "base/proc.h"
#include "base/text.h"
#include "data/import.h"

#define PORTABLE \
	"--no-owner", "--no-privileges", "--no-tablespaces", "--no-subscriptions", "--no-publications", \
		"--no-security-labels"

enum { HEAD_SIZE = 4096, BUSY_MS = 30000, TAR_MAGIC_AT = 257, DUCKDB_MAGIC_AT = 8 };

int import_identify(const char *path, enum import_format *format, const struct engine **engine, struct err *e)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	char head[HEAD_SIZE + 1] = "";
	struct stat st;
	ssize_t len;

	if (fd < 0 || fstat(fd, &st) < 0)
		return err_set(e, -errno, "cannot read %s", path);
	if (!S_ISREG(st.st_mode))
		return err_msg(e, -EINVAL, "%s is no regular file; save the dump as one file first", path);
	len = pread(fd, head, HEAD_SIZE, 0);
	if (len <= 0)
		return len ? err_set(e, -errno, "cannot read %s", path)
			   : err_msg(e, -EINVAL, "%s is empty", path);
	if (text_is(head, "SQLite format 3")) {
		*format = IMPORT_SQLITE;
		*engine = &engine_sqlite;
	} else if (text_after(head, "PGDMP") ||
		   (text_is(head, "toc.dat") && text_after(head + TAR_MAGIC_AT, "ustar"))) {
		*format = IMPORT_ARCHIVE;
		*engine = &engine_postgres;
	} else if (text_after(head, "REDIS00")) {
		*format = IMPORT_RDB;
		*engine = &engine_redis;
	} else if (memchr(head, 0, (size_t)len) && text_after(head + DUCKDB_MAGIC_AT, "DUCK")) {
		*format = IMPORT_DUCKDB;
		*engine = &engine_duckdb;
	} else if (!memchr(head, 0, (size_t)len)) {
		*format = IMPORT_SQL;
		*engine = strstr(head, "-- PostgreSQL database") ? &engine_postgres
			  : text_after(head, "PRAGMA ")          ? &engine_sqlite
								 : NULL;
	} else {
		return err_msg(e, -EINVAL,
			       "%s is not SQL, a pg_dump archive, or an RDB, SQLite or DuckDB file%s", path,
			       text_after(head, "\x1f\x8b") ? "; unpack it with gunzip first" : "");
	}
	return 0;
}

static int create(const char *dest, struct err *e)
{
	const int fd = open(dest, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	return fd < 0 ? err_set(e, -errno, "create %s", dest) : fd;
}

static bool is_installed(const char *program)
{
	AUTO_FREE char *path = proc_which(program);

	return path;
}

static void hide(const char *password, struct err *e)
{
	for (char *at = e->msg; password && *password && (at = strstr(at, password)); at += strlen(password))
		memset(at, '*', strlen(password));
}

static void redis_command(const struct import_url *url, const char *dest, struct strv *argv)
{
	STRV_ADD(argv, "redis-cli", "-h", *url->host ? url->host : "127.0.0.1", "-p",
		 *url->port ? url->port : "6379");
	if (url->user && !text_is(url->user, "default"))
		STRV_ADD(argv, "--user", url->user);
	if (url->tls)
		STRV_ADD(argv, "--tls", "--sni", url->host);
	STRV_ADD(argv, "--rdb", dest);
}

int import_copy_server(const struct import_url *url, const char *dest, struct err *e)
{
	const bool postgres = url->engine == &engine_postgres;
	AUTO_STRV struct strv argv = { 0 }, env = { 0 };
	AUTO_FD int out = create(dest, e);

	if (out < 0)
		return out;
	if (postgres)
		STRV_ADD(&argv, "pg_dump", PORTABLE, "--no-password", "--encoding=UTF8",
			 "--lock-wait-timeout=60000", "--dbname", url->bare);
	else
		redis_command(url, dest, &argv);
	if (!is_installed(argv.v[0]))
		return err_msg(e, -ENOENT, "%s is not installed on this machine; install the package %s",
			       argv.v[0], postgres ? "postgresql-client" : "redis-tools");
	strv_add_all(&env, (const char *const *)environ);
	if (!strv_getenv(&env, "PGCONNECT_TIMEOUT"))
		strv_setenv(&env, "PGCONNECT_TIMEOUT", "20");
	if (url->password)
		strv_setenv(&env, postgres ? "PGPASSWORD" : "REDISCLI_AUTH", url->password);
	if (proc_check(&(struct proc){ .argv = strv_items(&argv),
				       .env = strv_items(&env),
				       .out = postgres ? out : 0 },
		       NULL, NULL, 0, e) == 0)
		return 0;
	hide(url->password, e);
	return err_wrap(e, "cannot copy the database");
}

static void close_sqlite(sqlite3 **db)
{
	sqlite3_close(*db);
}

/* In one step, and so in one transaction. The copy needs no write-ahead log beside it. */
static int copy_sqlite(const char *path, const char *dest, struct err *e)
{
	__attribute__((cleanup(close_sqlite))) sqlite3 *from = NULL, *to = NULL;
	AUTO_FREE char *file = xformat("%s%s", *path == '/' ? "" : "./", path);
	sqlite3_backup *backup;
	int r;

	if (sqlite3_open_v2(file, &from, SQLITE_OPEN_READONLY, NULL) != SQLITE_OK)
		return err_msg(e, -EIO, "cannot copy %s: %s", path, sqlite3_errmsg(from));
	sqlite3_busy_timeout(from, BUSY_MS);
	backup = sqlite3_open(dest, &to) == SQLITE_OK ? sqlite3_backup_init(to, "main", from, "main") : NULL;
	if (!backup)
		return err_msg(e, -EIO, "cannot copy %s: %s", path, sqlite3_errmsg(to));
	r = sqlite3_backup_step(backup, -1);
	sqlite3_backup_finish(backup);
	return r == SQLITE_DONE ? 0 : err_msg(e, -EIO, "cannot copy %s: %s", path, sqlite3_errstr(r));
}

/* DuckDB's writers hold a lock on the whole file, and leave a log beside it until they have closed it. */
static int hold_duckdb(int fd, const char *path, struct err *e)
{
	AUTO_FREE char *real = realpath(path, NULL), *log = xformat("%s.wal", real ?: path);
	struct flock lock = { .l_type = F_RDLCK };
	struct stat st;

	if (fcntl(fd, F_OFD_SETLK, &lock) < 0 && (errno == EAGAIN || errno == EACCES))
		return err_msg(e, -EBUSY, "a program has %s open for writing; close it there first", path);
	if (stat(log, &st) == 0 && st.st_size)
		return err_msg(e, -EBUSY, "some of the data is still in %s; run CHECKPOINT in DuckDB first",
			       log);
	return 0;
}

int import_copy_file(const char *path, enum import_format format, const char *dest, struct err *e)
{
	AUTO_FD int in = -1, out = create(dest, e);
	int r;

	if (out < 0)
		return out;
	if (format == IMPORT_SQLITE)
		return copy_sqlite(path, dest, e);
	in = open(path, O_RDONLY | O_CLOEXEC);
	if (in < 0)
		return err_set(e, -errno, "cannot read %s", path);
	/* As SQL it suits an older server too. */
	if (format == IMPORT_ARCHIVE && is_installed("pg_restore"))
		return proc_check(&(struct proc){ .argv = ARGV("pg_restore", PORTABLE, "--file=-"),
						  .in = in,
						  .out = out },
				  NULL, NULL, 0, e) < 0
			       ? err_wrap(e, "cannot read %s", path)
			       : 0;
	if (format == IMPORT_DUCKDB && hold_duckdb(in, path, e) < 0)
		return e->code;
	r = fd_copy(in, out);
	return r < 0 ? err_set(e, r, "cannot copy %s", path) : 0;
}
