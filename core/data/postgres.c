/* The host's side of a PostgreSQL service. The steps themselves are in postgres_control.sh. */
#include "data/postgres.h"

#include <ctype.h>

#include "base/clock.h"
#include "base/embed.h"
#include "base/fs.h"
#include "base/sock.h"
#include "base/text.h"
#include "data/service.h"

/* The server refuses to be root, and every image has this user. */
#define SERVER_USER "nobody"
/* How many transactions have ended, by the snapshot s. */
#define ENDED "SELECT txid_snapshot_xmax(s) - (SELECT count(*) FROM txid_snapshot_xip(s))"

enum { DEFAULT_PORT = 5432, START_MS = 5 * 60 * 1000, ASK_MS = 60 * 1000, SAID_MAX = 4096 };

EMBED(postgres_control_sh, "core/data/postgres_control.sh");

struct own {
	uint16_t reference_port; /* 0 until it has started */
};

static const char *option(const struct service *s, const char *name)
{
	const char *value = json_get_text(s->options, name);

	return value ? value : "postgres";
}

static uint16_t port_of(const struct service *s)
{
	const int64_t port = json_get_int(s->options, "port");

	return port ? (uint16_t)port : DEFAULT_PORT;
}

static char *first_database(const struct service *s)
{
	AUTO_STRV struct strv names = { 0 };

	service_databases(s, &names);
	return xstrdup(names.n ? names.v[0] : "postgres");
}

static void put_escaped(struct buf *url, const char *text, const char *then)
{
	for (; *text; text++)
		buf_printf(url, isalnum((unsigned char)*text) || strchr("-._~", *text) ? "%c" : "%%%02X",
			   (unsigned char)*text);
	buf_puts(url, then);
}

static char *url_of(const struct service *s, const char *database)
{
	struct buf url = { 0 };

	buf_puts(&url, "postgresql://");
	put_escaped(&url, option(s, "user"), ":");
	put_escaped(&url, option(s, "password"), "@");
	buf_printf(&url, "localhost:%u/", port_of(s));
	put_escaped(&url, database, "");
	return buf_take(&url);
}

static void client_variables(const struct service *s, const char *database, struct strv *env)
{
	AUTO_FREE char *port = xformat("%u", port_of(s));

	strv_setenv(env, "PGHOST", "localhost");
	strv_setenv(env, "PGPORT", port);
	strv_setenv(env, "PGUSER", option(s, "user"));
	strv_setenv(env, "PGPASSWORD", option(s, "password"));
	strv_setenv(env, "PGDATABASE", database);
}

static void variables(const struct service *s, const char *workspace, struct strv *env)
{
	AUTO_FREE char *database = first_database(s), *url = url_of(s, database);

	(void)workspace;
	strv_setenv(env, "DATABASE_URL", url);
	client_variables(s, database, env);
}

/* task_run() would quote the script. */
static int reword(const struct task *task, const char *step, struct err *e)
{
	const char *status = strstr(e->msg, "... ended with status");
	const char *said = status ? strstr(status, ":\n") : NULL;
	AUTO_FREE char *kept = status ? xstrdup(said ? said + 2 : status + 4) : NULL;

	if (e->code == -ETIMEDOUT && task->limit_ms)
		return err_msg(e, e->code, "the step '%s' took more than %s", step,
			       text_duration(task->limit_ms).s);
	if (!kept)
		return e->code;
	return said ? err_msg(e, e->code, "%s", kept) : err_msg(e, e->code, "the step '%s' %s", step, kept);
}

int pg_control(const struct data_site *d, const struct service *s, struct task task, struct err *e)
{
	const char *step = task.argv[0];
	AUTO_STRV struct strv argv = { 0 };

	STRV_ADD(&argv, "/bin/sh", "-c", postgres_control_sh, "postgres");
	strv_addf(&argv, GUEST_DATA "/%s", s->name);
	strv_addf(&argv, "%u", port_of(s));
	strv_add_all(&argv, task.argv);
	task.argv = strv_items(&argv);
	task.user = task.user ? task.user : SERVER_USER;
	return task_run(d->sandbox, &task, e) < 0 ? reword(&task, step, e) : 0;
}

static int collect(void *ctx, const char *data, size_t len, struct err *e)
{
	struct buf *said = ctx;

	buf_add(said, data, len);
	buf_trim(said);
	return said->len > SAID_MAX ? err_msg(e, -EFBIG, "the sandbox's answer is too long") : 0;
}

/* `said` may be NULL. */
static int step(const struct data_site *d, const struct service *s, const char *name, struct buf *said,
		struct err *e)
{
	const struct task task = {
		.argv = ARGV(name),
		.input = -1,
		.limit_ms = START_MS,
		.output = said ? collect : NULL,
		.ctx = said,
	};

	return pg_control(d, s, task, e);
}

static int prepare(const struct data_site *d, const struct service *s, struct err *e)
{
	const struct task task = {
		.argv = ARGV("prepare", SERVER_USER), .user = "root", .input = -1, .limit_ms = ASK_MS
	};

	return pg_control(d, s, task, e);
}

static int seed(const struct data_site *d, const struct service *s, const char *database, struct err *e)
{
	const char *import = service_import(s, database);
	AUTO_STRV struct strv paths = { 0 }, env = { 0 };
	struct task task = { .user = d->user ? d->user : "root", .cwd = d->workspace, .input = -1 };

	strv_merge_env(&env, d->env);
	client_variables(s, database, &env);
	strv_setenv(&env, "POSTGRES_USER", option(s, "user"));
	strv_setenv(&env, "POSTGRES_PASSWORD", option(s, "password"));
	strv_setenv(&env, "POSTGRES_DB", database);
	task.env = strv_items(&env);
	if (import) {
		AUTO_FD int fd = open(import, O_RDONLY | O_CLOEXEC);

		if (fd < 0)
			return err_set(e, -errno, "open %s", import);
		task.argv = ARGV("seed");
		task.input = fd;
		return pg_control(d, s, task, e) < 0 ? err_wrap(e, "the import of %s failed", database) : 0;
	}
	service_seeds(s, database, &paths);
	for (size_t i = 0; i < paths.n; i++) {
		task.argv = ARGV("seed", paths.v[i]);
		if (pg_control(d, s, task, e) < 0)
			return err_wrap(e, "the seed %s failed", paths.v[i]);
	}
	return 0;
}

static int create(const struct data_site *d, struct service *s, struct err *e)
{
	AUTO_STRV struct strv names = { 0 }, argv = { 0 };

	service_databases(s, &names);
	STRV_ADD(&argv, "create", option(s, "user"), option(s, "password"));
	strv_add_all(&argv, strv_items(&names));
	if (prepare(d, s, e) < 0 ||
	    pg_control(d, s, (struct task){ .argv = strv_items(&argv), .input = -1 }, e) < 0)
		return e->code;
	for (size_t i = 0; i < names.n; i++)
		if (seed(d, s, names.v[i], e) < 0)
			return e->code;
	return 0;
}

static int settle(const struct data_site *d, struct service *s, struct err *e)
{
	return pg_control(d, s, (struct task){ .argv = ARGV("settle"), .input = -1 }, e);
}

static int start(const struct data_site *d, struct service *s, struct err *e)
{
	return prepare(d, s, e) < 0 ? e->code : step(d, s, "start", NULL, e);
}

static struct pg_conn *dial(const struct data_site *d, uint16_t port, const char *database, struct err *e)
{
	int ours, theirs;
	const int r = sock_pair(&ours, &theirs);

	if (r < 0) {
		err_set(e, r, "make a socket");
		return NULL;
	}
	link_dial(d->sandbox->link, theirs, port);
	return pg_login(ours, database, e);
}

static struct pg_conn *dial_any(const struct data_site *d, const struct service *s, uint16_t port,
				const char *database, struct err *e)
{
	AUTO_STRV struct strv names = { 0 };
	struct pg_conn *c = NULL;

	if (database)
		return dial(d, port, database, e);
	service_databases(s, &names);
	c = dial(d, port, "postgres", e);
	if (!c && e->code == -EIO)
		c = dial(d, port, "template1", e);
	for (size_t i = 0; !c && e->code == -EIO && i < names.n; i++)
		c = dial(d, port, names.v[i], e);
	return c;
}

struct pg_conn *pg_open(const struct data_site *d, struct service *s, enum pg_side side, const char *database,
			struct err *e)
{
	AUTO_BUF struct buf said = { 0 };
	struct own *own;
	uint64_t port;

	if (side == PG_BRANCH)
		return dial_any(d, s, port_of(s), database, e);
	own = s->own = s->own ? s->own : xalloc(sizeof(*own));
	if (own->reference_port) {
		struct pg_conn *c = dial_any(d, s, own->reference_port, database, e);

		if (c || e->code == -EIO)
			return c;
	}
	if (step(d, s, "reference", &said, e) < 0)
		return NULL;
	if (!parse_count(buf_str(&said), UINT16_MAX, &port)) {
		err_msg(e, -EPROTO, "the reference's server did not tell its port");
		return NULL;
	}
	own->reference_port = (uint16_t)port;
	return dial_any(d, s, own->reference_port, database, e);
}

/* A database's first session writes a cache of its catalogs that later ones read. */
static void warm(const struct data_site *d, struct service *s)
{
	AUTO_FREE char *database = first_database(s);
	struct err ignored;

	for (enum pg_side side = PG_REFERENCE; side <= PG_BRANCH; side++) {
		pg_close(pg_open(d, s, side, NULL, &ignored));
		pg_close(pg_open(d, s, side, database, &ignored));
	}
}

/* Copying a database's files is the one thing that makes a running server write out its unlogged tables. They
 * are whole on disk if no transaction but our two has ended since. */
static int flush_unlogged(const struct data_site *d, struct service *s, struct pg_conn *c, struct err *e)
{
	const char *copy = pg_version(c) >= 15
				   ? "CREATE DATABASE wks_flush TEMPLATE template0 STRATEGY file_copy"
				   : "CREATE DATABASE wks_flush TEMPLATE template0";
	AUTO_STRV struct strv seen = { 0 };

	if (pg_one_row(c, ENDED " + 2 FROM txid_current_snapshot() s", NULL, 1, &seen, e) < 0 ||
	    pg_exec(c, copy, NULL, e) < 0 || pg_exec(c, "DROP DATABASE wks_flush", NULL, e) < 0 ||
	    step(d, s, "flushed", NULL, e) < 0)
		return e->code;
	if (pg_one_row(c, ENDED " FROM txid_current_snapshot() s", NULL, 1, &seen, e) == 0 && seen.n == 2 &&
	    text_is(seen.v[0], seen.v[1]))
		return 0;
	return step(d, s, "not-flushed", NULL, e);
}

/* A server that does not answer has nothing to add to its WAL, and must not stand in a snapshot's way. */
static int flush(const struct data_site *d, struct service *s, struct err *e)
{
	AUTO_PG struct pg_conn *c = pg_open(d, s, PG_BRANCH, NULL, e);
	AUTO_BUF struct buf unlogged = { 0 };

	if (!c)
		return 0;
	pg_limit(c, clock_ms() + START_MS);
	if (step(d, s, "unlogged", &unlogged, e) == 0 && unlogged.len && flush_unlogged(d, s, c, e) == 0)
		return 0;
	return pg_exec(c, "CHECKPOINT", NULL, e);
}

/* Returns whether the branch may differ from the reference. Stopped clients would hold their locks for good.
 */
static int look(const struct data_site *d, struct service *s, bool live, struct err *e)
{
	AUTO_PG struct pg_conn *c = pg_open(d, s, PG_BRANCH, NULL, e);
	AUTO_STRV struct strv same = { 0 };

	if (!c)
		return e->code;
	pg_limit(c, clock_ms() + ASK_MS);
	if (pg_one_row(c,
		       "SELECT pg_current_wal_insert_lsn(), current_setting('wks.reference'), "
		       "current_setting('wks.silent')",
		       NULL, 3, &same, e) < 0)
		return e->code;
	if (same.n == 3 && text_is(same.v[0], same.v[1]) && !*same.v[2])
		return 0;
	if (!live && pg_exec(c,
			     "SELECT pg_terminate_backend(pid) FROM pg_locks "
			     "WHERE mode = 'AccessExclusiveLock' AND locktype IN ('relation', 'object')",
			     NULL, e) < 0)
		return e->code;
	return 1;
}

static int diff(const struct data_site *d, struct service *s, bool live, struct changes *out, struct err *e)
{
	int r = look(d, s, live, e);

	if (r < 0 && !live)
		r = step(d, s, "revive", NULL, e) < 0 ? e->code : look(d, s, live, e);
	return r > 0 ? pg_diff(d, s, live, out, e) : r;
}

static int shell(const struct service *s, const char *workspace, const char *database, struct strv *argv,
		 struct err *e)
{
	AUTO_FREE char *first = first_database(s), *url = url_of(s, database ? database : first);

	(void)workspace;
	(void)e;
	strv_addf(argv, GUEST_DATA "/%s/bin/psql", s->name);
	STRV_ADD(argv, "-d", url);
	return 0;
}

static void release(struct service *s)
{
	free(TAKE(s->own));
}

static const char *const apt[] = { "postgresql", NULL };
static const char *const apk[] = { "postgresql", "postgresql-contrib", NULL };
static const char *const dnf[] = { "postgresql-server", "postgresql-contrib", NULL };

const struct engine engine_postgres = {
	.name = "postgres",
	.apt = apt,
	.apk = apk,
	.dnf = dnf,
	.variables = variables,
	.create = create,
	.settle = settle,
	.start = start,
	.warm = warm,
	.flush = flush,
	.diff = diff,
	.shell = shell,
	.release = release,
};
