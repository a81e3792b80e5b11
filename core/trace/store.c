/* store.c: the table of runs. */
#include <errno.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/paths.h"
#include "base/text.h"
#include "trace/db.h"

enum { LIST_PAGE = 64, CANDIDATES_SHOWN = 5 };

static const char hex_digits[] = "0123456789abcdef";
static const char *const state_names[] = {
	[RUN_RUNNING] = "running", [RUN_DONE] = "done",     [RUN_INTERRUPTED] = "interrupted",
	[RUN_KEPT] = "kept",       [RUN_PAUSED] = "paused", NULL
};
static const char *const start_names[] = {
	[START_BUILT] = "built", [START_RESTORED] = "restored", [START_WARM] = "warm", NULL
};

const char *run_state_name(enum run_state state)
{
	return state_names[state];
}

const char *run_start_name(enum run_start start)
{
	return start_names[start];
}

bool run_has_failed(const struct run *run)
{
	return run->state == RUN_INTERRUPTED || (run->state == RUN_DONE && text_is(run->reason, "error"));
}

void run_free(struct run *run)
{
	free(run->name);
	free(run->repo);
	free(run->cwd);
	free(run->branch);
	free(run->head);
	free(run->tier);
	free(run->reason);
	strv_free(&run->command);
	*run = (struct run){ 0 };
}

char *run_path(const char *id, const char *name)
{
	AUTO_FREE char *path = xformat("runs/%s%s%s", id, *name ? "/" : "", name);

	return place_path(PLACE_STATE, path);
}

static bool is_id_prefix(const char *word)
{
	return *word && !word[strspn(word, hex_digits)] && strlen(word) <= RUN_ID_LEN;
}

int run_name_check(const char *name, struct err *e)
{
	static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
	const size_t len = strlen(name);

	if (!len || len > RUN_NAME_MAX || name[strspn(name, allowed)] || strchr(".-", name[0]))
		return err_msg(e, -EINVAL,
			       "'%.80s' cannot name a run: use up to %d letters, digits, '.', '_' and '-', "
			       "with no '.' or '-' first",
			       name, RUN_NAME_MAX);
	if (text_is(name, "last"))
		return err_msg(e, -EINVAL, "'last' always means the latest run; choose another name");
	if (len == RUN_ID_LEN && is_id_prefix(name))
		return err_msg(e, -EINVAL, "'%s' looks like a run's id; choose another name", name);
	return 0;
}

/* In the order in which read_run() takes them. */
#define SELECT_RUN \
	"SELECT number, id, name, repo, cwd, branch, head, command, tier, start, state, started, ended," \
	" ifnull(exit_code, -1), reason, files, insertions, deletions, commits, artifacts, applied FROM " \
	"run "

static unsigned read_word(sqlite3_stmt *row, int column, const char *const *names, unsigned fallback)
{
	for (unsigned i = 0; names[i]; i++)
		if (text_is(names[i], (const char *)sqlite3_column_text(row, column)))
			return i;
	return fallback;
}

static void read_command(sqlite3_stmt *row, int column, struct strv *out)
{
	AUTO_FREE char *text = xformat("{\"v\":%s}", (const char *)sqlite3_column_text(row, column));
	AUTO_JSON struct json_object *json = json_read_own(text, strlen(text));

	json_get_list(json, "v", out);
}

static void read_run(sqlite3_stmt *row, struct run *run)
{
	const char *id = (const char *)sqlite3_column_text(row, 1);
	int column = 2;

	*run = (struct run){ 0 };
	/* An id becomes part of paths and refs. */
	snprintf(run->id, sizeof(run->id), "%.*s", (int)strspn(id, hex_digits), id);
	run->name = db_column_text(row, column++);
	run->repo = db_column_text(row, column++);
	run->cwd = db_column_text(row, column++);
	run->branch = db_column_text(row, column++);
	run->head = db_column_text(row, column++);
	read_command(row, column++, &run->command);
	run->tier = db_column_text(row, column++);
	run->start = read_word(row, column++, start_names, START_BUILT);
	run->state = read_word(row, column++, state_names, RUN_DONE);
	run->started = sqlite3_column_int64(row, column++);
	run->ended = sqlite3_column_int64(row, column++);
	run->exit_code = sqlite3_column_int(row, column++);
	run->reason = db_column_text(row, column++);
	run->files = (uint64_t)sqlite3_column_int64(row, column++);
	run->insertions = (uint64_t)sqlite3_column_int64(row, column++);
	run->deletions = (uint64_t)sqlite3_column_int64(row, column++);
	run->commits = (uint64_t)sqlite3_column_int64(row, column++);
	run->artifacts = (uint64_t)sqlite3_column_int64(row, column++);
	run->applied = sqlite3_column_int(row, column);
}

/* Runs sql with two texts as its parameters. Returns 1 if it gave a run, which replaces *out, or 0. */
static int query_run(struct store *s, const char *sql, const char *first, const char *second, struct run *out,
		     struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt = db_prepare(s, sql, e);
	int r;

	if (!stmt)
		return e->code;
	db_bind_text(stmt, 1, first);
	if (second)
		db_bind_text(stmt, 2, second);
	r = db_step(s, stmt, e);
	if (r > 0) {
		run_free(out);
		read_run(stmt, out);
	}
	return r;
}

/* Finds out whether a run that was read as running has lost its process. */
static int settle(struct store *s, struct run *run, struct err *e)
{
	static const char mark[] =
		"UPDATE run SET state = 'interrupted', ended = ifnull((SELECT time FROM event"
		" WHERE event.run = number ORDER BY seq DESC LIMIT 1), started) WHERE id = ? AND state IN "
		"('running', 'kept')";
	AUTO_FREE char *id = NULL;
	struct err ignored;

	if (!run_is_live(run) || live_check(run->id))
		return 0;
	id = xstrdup(run->id);
	query_run(s, mark, id, NULL, run, &ignored); /* a full disk must not keep us from reading */
	live_forget(id);
	/* It may have ended in good order since it was read. */
	if (query_run(s, SELECT_RUN "WHERE id = ?", id, NULL, run, e) < 0)
		return e->code;
	if (run_is_live(run) && !live_check(id))
		run->state = RUN_INTERRUPTED;
	return 0;
}

static int check_name_is_free(struct store *s, const char *name, struct err *e)
{
	AUTO_RUN struct run other = { 0 };
	/* An earlier holder of the name had to be dead before the latest could begin. */
	int r = query_run(s, SELECT_RUN "WHERE name = ? ORDER BY number DESC LIMIT 1", name, NULL, &other, e);

	if (r > 0 && (other.state == RUN_PAUSED || (run_is_live(&other) && live_check(other.id))))
		return err_msg(e, -EADDRINUSE, "run %s is named '%s' and is still %s; choose another name",
			       other.id, name, run_state_name(other.state));
	return r < 0 ? r : 0;
}

static const char *or_empty(const char *text)
{
	return text ? text : "";
}

/* Returns -EEXIST if the id is taken. */
static int insert_run(struct store *s, const struct run *run, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt = db_prepare(
		s,
		"INSERT INTO run (id, name, repo, cwd, branch, head, command, tier, start, state, started)"
		" VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 'running', ?)",
		e);
	AUTO_JSON struct json_object *json = json_object_new_object();
	int column = 1;

	if (!stmt)
		return e->code;
	json_set_list(json, "v", &run->command);
	db_bind_text(stmt, column++, run->id);
	db_bind_text(stmt, column++, run->name);
	db_bind_text(stmt, column++, or_empty(run->repo));
	db_bind_text(stmt, column++, or_empty(run->cwd));
	db_bind_text(stmt, column++, or_empty(run->branch));
	db_bind_text(stmt, column++, or_empty(run->head));
	db_bind_text(stmt, column++, json_text(json_get(json, "v")));
	db_bind_text(stmt, column++, or_empty(run->tier));
	db_bind_text(stmt, column++, run_start_name(run->start));
	sqlite3_bind_int64(stmt, column, run->started);
	if (db_step(s, stmt, e) == 0)
		return 0;
	return sqlite3_extended_errcode(s->db) == SQLITE_CONSTRAINT_UNIQUE ? -EEXIST : e->code;
}

static int begin_with_new_id(struct store *s, struct run *run, struct err *e)
{
	uint8_t random[RUN_ID_LEN / 2];
	int r;

	random_bytes(random, sizeof(random));
	text_hex(random, sizeof(random), run->id);
	r = live_claim(s, run->id, e);
	if (r < 0)
		return r;
	r = db_exec(s, "BEGIN IMMEDIATE", e);
	/* A warm supervisor has opened it long ago. */
	if (r == 0)
		r = schema_check(s, e);
	if (r == 0 && run->name)
		r = check_name_is_free(s, run->name, e);
	if (r == 0)
		r = insert_run(s, run, e);
	r = db_finish(s, r, e);
	if (r < 0)
		live_release(s);
	return r;
}

int store_begin(struct store *s, struct run *run, struct err *e)
{
	int r;

	if (run->name && run_name_check(run->name, e) < 0)
		return e->code;
	live_release(s);
	run->state = RUN_RUNNING;
	run->started = clock_now();
	run->ended = 0;
	run->exit_code = -1;
	do
		r = begin_with_new_id(s, run, e);
	while (r == -EEXIST);
	if (r < 0)
		run->id[0] = '\0';
	return r;
}

static int refuse_unknown(const char *word, struct err *e)
{
	return err_msg(e, -ENOENT, "there is no run '%.80s'; 'wks ls --all' lists the runs", word);
}

static int update_run(struct store *s, sqlite3_stmt *stmt, const char *id, struct err *e)
{
	db_bind_text(stmt, sqlite3_bind_parameter_count(stmt), id);
	if (db_step(s, stmt, e) < 0)
		return e->code;
	return sqlite3_changes(s->db) ? 0 : refuse_unknown(id, e);
}

static int write_run(struct store *s, const struct run *run, enum run_state state, int64_t ended,
		     struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt =
		db_prepare(s,
			   "UPDATE run SET state = ?, ended = nullif(?, 0), exit_code = nullif(?, -1), "
			   "reason = ?, start = ?,"
			   " tier = ifnull(?, tier), branch = ifnull(?, branch), head = ifnull(?, head),"
			   " files = ?, insertions = ?, deletions = ?, commits = ?, artifacts = ?,"
			   " applied = applied AND files = ?9 AND insertions = ?10 AND deletions = ?11 AND "
			   "commits = ?12 WHERE id = ?",
			   e);
	const uint64_t counts[] = { run->files, run->insertions, run->deletions, run->commits,
				    run->artifacts };
	int column = 1;

	if (!stmt)
		return e->code;
	db_bind_text(stmt, column++, run_state_name(state));
	sqlite3_bind_int64(stmt, column++, ended);
	sqlite3_bind_int(stmt, column++, run->exit_code);
	db_bind_text(stmt, column++, run->reason);
	db_bind_text(stmt, column++, run_start_name(run->start));
	db_bind_text(stmt, column++, run->tier);
	db_bind_text(stmt, column++, run->branch);
	db_bind_text(stmt, column++, run->head);
	for (size_t i = 0; i < COUNT(counts); i++)
		sqlite3_bind_int64(stmt, column++, (int64_t)counts[i]);
	return update_run(s, stmt, run->id, e);
}

int store_end(struct store *s, const struct run *run, struct err *e)
{
	return write_run(s, run, run_is_live(run) ? RUN_DONE : run->state,
			 run->ended ? run->ended : clock_now(), e);
}

int store_update(struct store *s, const struct run *run, struct err *e)
{
	return write_run(s, run, run->state, 0, e);
}

int store_resume(struct store *s, const char *id, struct run *run, struct err *e)
{
	int r = store_find(s, id, NULL, run, e);

	if (r < 0)
		return r;
	/* The claim makes a file, so only one caller gets it. */
	r = live_claim(s, id, e);
	if (r == -EEXIST)
		return err_msg(e, r, "it is live already, or just now being paused; try again");
	run->state = RUN_RUNNING;
	run->ended = 0;
	return r < 0 ? r : store_update(s, run, e);
}

int store_set_applied(struct store *s, const char *id, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt = db_prepare(s, "UPDATE run SET applied = 1 WHERE id = ?", e);

	return stmt ? update_run(s, stmt, id, e) : e->code;
}

int store_clear_applied(struct store *s, const char *id, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt = db_prepare(s, "UPDATE run SET applied = 0 WHERE id = ?", e);

	return stmt ? update_run(s, stmt, id, e) : e->code;
}

static int find_last(struct store *s, const char *repo, struct run *out, struct err *e)
{
	int r = query_run(s,
			  repo ? SELECT_RUN "WHERE repo = ? ORDER BY number DESC LIMIT 1"
			       : SELECT_RUN "WHERE ? IS NULL ORDER BY number DESC LIMIT 1",
			  repo, NULL, out, e);

	if (r == 0)
		return err_msg(e, -ENOENT, "%s no runs yet; start one with 'wks run -- COMMAND'",
			       repo ? "this repo has" : "there are");
	return r;
}

static int find_prefix(struct store *s, const char *prefix, struct run *out, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt =
		db_prepare(s, SELECT_RUN "WHERE id >= ?1 AND id < ?1 || 'g' ORDER BY id", e);
	AUTO_STRV struct strv ids = { 0 };
	AUTO_FREE char *list = NULL;
	int r = 0;

	if (!stmt)
		return e->code;
	db_bind_text(stmt, 1, prefix);
	while (ids.n <= CANDIDATES_SHOWN && (r = db_step(s, stmt, e)) > 0) {
		run_free(out);
		read_run(stmt, out);
		strv_add(&ids, ids.n < CANDIDATES_SHOWN ? out->id : "...");
	}
	if (r < 0 || ids.n < 2)
		return r < 0 ? r : (int)ids.n;
	list = strv_join(&ids, ", ");
	return err_msg(e, -ENOTUNIQ, "'%s' starts the ids of several runs (%s); type more of it", prefix,
		       list);
}

int store_find(struct store *s, const char *word, const char *repo, struct run *out, struct err *e)
{
	int r = 0;

	*out = (struct run){ 0 };
	if (!word || text_is(word, "last")) {
		r = find_last(s, repo, out, e);
	} else {
		/* No name looks like a whole id. Of the runs that have had a name, this repo's come first. */
		r = query_run(s, SELECT_RUN "WHERE name = ? ORDER BY repo IS ? DESC, number DESC LIMIT 1",
			      word, repo, out, e);
		if (r == 0 && is_id_prefix(word))
			r = find_prefix(s, word, out, e);
		if (r == 0)
			r = refuse_unknown(word, e);
	}
	if (r > 0)
		r = settle(s, out, e);
	if (r < 0)
		run_free(out);
	return r;
}

/* Reads up to LIST_PAGE runs that are older than *before, and moves that on. */
static int read_page(struct store *s, const char *repo, int64_t *before, struct run *page, size_t *count,
		     struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt =
		db_prepare(s,
			   repo ? SELECT_RUN "WHERE number < ? AND repo = ? ORDER BY number DESC"
				: SELECT_RUN "WHERE number < ? AND ? IS NULL ORDER BY number DESC",
			   e);
	int r = 0;

	*count = 0;
	if (!stmt)
		return e->code;
	sqlite3_bind_int64(stmt, 1, *before);
	db_bind_text(stmt, 2, repo);
	while (*count < LIST_PAGE && (r = db_step(s, stmt, e)) > 0) {
		*before = sqlite3_column_int64(stmt, 0);
		read_run(stmt, &page[(*count)++]);
	}
	return r < 0 ? r : 0;
}

int store_list(struct store *s, const char *repo, int (*fn)(void *ctx, const struct run *run), void *ctx,
	       struct err *e)
{
	struct run page[LIST_PAGE];
	int64_t before = INT64_MAX;
	size_t count;
	int r;

	do {
		r = read_page(s, repo, &before, page, &count, e);
		for (size_t i = 0; i < count; i++) {
			if (r >= 0)
				r = settle(s, &page[i], e);
			if (r >= 0)
				r = fn(ctx, &page[i]);
			run_free(&page[i]);
		}
	} while (r >= 0 && count == LIST_PAGE);
	return r < 0 ? r : 0;
}
