#include "data/dbfile.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/embed.h"
#include "base/fs.h"
#include "base/text.h"
#include "data/dbfile_diff.h"
#include "data/service.h"
#include "sandbox/task.h"

enum { SEED_LIMIT_MS = 3600000, DIFF_LIMIT_MS = 300000, TIDY_LIMIT_MS = 30000 };
#define NO_CLIENT "69" /* the script's status */

EMBED(dbfile_sh, "core/data/dbfile.sh");

static const struct dialect *dialect_of(const struct service *s)
{
	return s->engine == &engine_sqlite ? &dialect_sqlite : &dialect_duckdb;
}

static char *path_of(const struct service *s)
{
	const char *path = json_get_text(s->options, "path");

	if (path)
		return xstrdup(text_after(path, "./") ?: path);
	return xformat("%s.%s", text_is(s->name, s->engine->name) ? "app" : s->name,
		       dialect_of(s)->extension);
}

bool dbfile_is_repos_own(const struct service *s)
{
	return !json_get(s->options, "seed") && !json_get(s->options, "migrate") && !s->imports.n;
}

void dbfile_variables(const struct service *s, const char *workspace, struct strv *env)
{
	AUTO_FREE char *path = path_of(s), *file = xformat("%s/%s", workspace, path);
	AUTO_BUF struct buf url = { 0 };

	buf_printf(&url, "%s:///", s->engine->name);
	for (const char *c = file; *c; c++)
		buf_printf(&url, strchr(" %?#", *c) ? "%%%02X" : "%c", *c);
	strv_setenv(env, "DATABASE_URL", url.data);
}

void dbfile_own_files(const struct service *s, struct strv *paths)
{
	AUTO_FREE char *path = path_of(s);

	for (const char *const *suffix = dialect_of(s)->suffixes; *suffix; suffix++)
		strv_addf(paths, "%s%s", path, *suffix);
}

void dbfile_inputs(const struct service *s, struct strv *globs)
{
	AUTO_FREE char *path = path_of(s);

	for (size_t i = 0; i < 2 && dbfile_is_repos_own(s); i++)
		strv_addf(globs, "/%s%s", path, dialect_of(s)->suffixes[i]);
}

static void command_line(const struct service *s, const char *workspace, const char *step, struct strv *argv)
{
	AUTO_FREE char *path = path_of(s);

	STRV_ADD(argv, "/bin/sh", "-c", dbfile_sh, "sh", step, s->engine->name);
	strv_addf(argv, GUEST_DATA "/%s", s->name);
	strv_add(argv, workspace);
	strv_addf(argv, "%s/%s", workspace, path);
}

struct step_run {
	const char *step, *argument;
	const char *sql; /* for its stdin */
	const int *input;
	bool as_root;
	int64_t deadline; /* in the diff, which stands in the data volume so that it is not stopped */
	int (*output)(void *ctx, const char *data, size_t len, struct err *e);
	void *ctx;
};

/* Leaves the program's own words in e. The result is -ENOEXEC if there is no such program. */
static int explain(struct err *e)
{
	const char *status = e->code == -EIO ? strstr(e->msg, " ended with status ") : NULL;
	const char *words = status ? strchr(status, '\n') : NULL;
	AUTO_FREE char *text = words ? xstrdup(words + 1) : NULL;

	if (e->code == -ETIMEDOUT)
		return err_msg(e, e->code, "the database's program did not end in time");
	if (!status)
		return e->code;
	if (!words || strstr(status, ", out of ")) {
		AUTO_FREE char *all = xstrdup(status);

		return err_msg(e, -EIO, "the database's program%s", all);
	}
	return err_msg(e, text_after(status, " ended with status " NO_CLIENT) ? -ENOEXEC : -EIO, "%s", text);
}

static int run_step(const struct data_site *d, const struct service *s, struct step_run run, struct err *e)
{
	AUTO_FD int sql = run.sql ? memfd_create("sql", MFD_CLOEXEC) : -1;
	AUTO_FREE char *home = xformat(GUEST_DATA "/%s/branch", s->name);
	AUTO_STRV struct strv argv = { 0 };
	struct task task = {
		.env = run.as_root || !d->env ? NULL : strv_items(d->env),
		.user = run.as_root ? NULL : d->user,
		.cwd = run.deadline ? home : d->workspace,
		.input = run.input ? *run.input : sql,
		.limit_ms = run.deadline ? clock_left(run.deadline) + 1 : SEED_LIMIT_MS,
		.output = run.output,
		.ctx = run.ctx,
	};

	if (run.sql &&
	    (sql < 0 || fd_write_all(sql, run.sql, strlen(run.sql)) < 0 || lseek(sql, 0, SEEK_SET)))
		return err_set(e, -errno, "cannot hold a query");
	command_line(s, d->workspace, run.step, &argv);
	if (run.argument)
		strv_add(&argv, run.argument);
	task.argv = strv_items(&argv);
	return task_run(d->sandbox, &task, e) < 0 ? explain(e) : 0;
}

static int load_import(const struct data_site *d, const struct service *s, const char *import, struct err *e)
{
	AUTO_FD int fd = open(import, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return err_set(e, -errno, "cannot open %s", import);
	if (run_step(d, s, (struct step_run){ "import", .input = &fd }, e) < 0)
		return err_wrap(e, "the import failed");
	return 0;
}

static int fill(const struct data_site *d, const struct service *s, struct err *e)
{
	const char *import = service_import(s, "");
	AUTO_STRV struct strv seeds = { 0 };

	if (run_step(d, s, (struct step_run){ "begin", .argument = dbfile_is_repos_own(s) ? "keep" : "new" },
		     e) < 0)
		return e->code;
	if (import)
		return load_import(d, s, import, e);
	service_seeds(s, "", &seeds);
	for (size_t i = 0; i < seeds.n; i++) {
		AUTO_FREE char *seed = xformat("%s/%s", d->workspace, seeds.v[i]);

		if (run_step(d, s, (struct step_run){ "seed", .argument = seed }, e) < 0)
			return e->code == -ENOEXEC ? e->code : err_wrap(e, "the seed %s failed", seeds.v[i]);
	}
	return 0;
}

int dbfile_create(const struct data_site *d, struct service *s, struct err *e)
{
	static char waiting;
	int r = run_step(d, s, (struct step_run){ "prepare", .as_root = true }, e);

	if (r == 0)
		r = fill(d, s, e);
	/* The set-up may yet install the library. */
	s->own = r == -ENOEXEC ? &waiting : NULL;
	return s->own ? 0 : r;
}

int dbfile_catch_up(const struct data_site *d, struct service *s, struct err *e)
{
	return TAKE(s->own) ? fill(d, s, e) : 0;
}

int dbfile_settle(const struct data_site *d, struct service *s, struct err *e)
{
	AUTO_FREE char *path = path_of(s);

	if (run_step(d, s, (struct step_run){ "settle", .sql = dialect_of(s)->finish }, e) < 0 ||
	    run_step(d, s, (struct step_run){ "keep", .as_root = true }, e) < 0)
		return err_wrap(e, "%s", path);
	return 0;
}

bool dbfile_is_untouched(const struct data_site *d, const struct service *s)
{
	struct err e;

	return run_step(d, s, (struct step_run){ "same", .deadline = clock_ms() + TIDY_LIMIT_MS }, &e) == 0;
}

int dbfile_restore(const struct data_site *d, const struct service *s, struct err *e)
{
	return run_step(d, s, (struct step_run){ .step = "restore" }, e);
}

struct visit {
	const struct data_site *site;
	const struct service *service;
	int64_t deadline;
	char folder[17];
	char state[16];
};

static int note_state(void *ctx, const char *data, size_t len, struct err *e)
{
	struct visit *v = ctx;

	if (len >= sizeof(v->state) - strlen(v->state))
		return err_msg(e, -EPROTO, "the sandbox gave an answer that makes no sense");
	memcpy(v->state + strlen(v->state), data, len);
	return 0;
}

static int query(void *ctx, const char *sql, struct records *records, struct err *e)
{
	const struct visit *v = ctx;

	return run_step(v->site, v->service,
			(struct step_run){ "query", v->folder, sql, .deadline = v->deadline,
					   .output = records_feed, .ctx = records },
			e);
}

int dbfile_diff(const struct data_site *d, struct service *s, bool live, struct changes *out, struct err *e)
{
	struct visit v = { d, s, .deadline = clock_ms() + DIFF_LIMIT_MS };
	AUTO_FREE char *path = path_of(s);
	struct err ignored;
	uint64_t id;
	int r;

	(void)live;
	random_bytes(&id, sizeof(id));
	text_hex(&id, sizeof(id), v.folder);
	r = run_step(d, s,
		     (struct step_run){ "look", v.folder, .deadline = v.deadline, .output = note_state,
					.ctx = &v },
		     e);
	if (r == 0 && text_is(v.state, "same\n"))
		return 0;
	changes_database(out, path, text_is(v.state, "gone\n") ? CHANGE_DROPPED : CHANGE_ALTERED);
	if (r == 0)
		r = dbfile_compare(dialect_of(s), text_is(v.state, "copied\n"), query, &v, out, e);
	run_step(d, s, (struct step_run){ "tidy", v.folder, .deadline = clock_ms() + TIDY_LIMIT_MS },
		 &ignored);
	return r < 0 ? err_wrap(e, "cannot read %s", path) : 0;
}

int dbfile_shell(const struct service *s, const char *workspace, const char *database, struct strv *argv,
		 struct err *e)
{
	AUTO_FREE char *path = path_of(s);

	if (database && !text_is(database, "main") && !text_is(database, path))
		return err_msg(e, -ENOENT, "the service %s has only one database, %s", s->name, path);
	command_line(s, workspace, "shell", argv);
	return 0;
}
