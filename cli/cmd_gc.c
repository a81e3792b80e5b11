/* cmd_gc.c: rm and gc. */
#include <errno.h>

#include "base/text.h"
#include "cli/live.h"
#include "client/daemon.h"
#include "pool/upkeep.h"
#include "trace/forget.h"

static const struct {
	const char *key, *one, *many;
} junks[JUNKS] = {
	[JUNK_RUNS] = { "runs", "run", "runs" },
	[JUNK_SNAPSHOTS] = { "snapshots", "run's snapshots", "runs' snapshots" },
	[JUNK_TEMPLATES] = { "templates", "template", "templates" },
	[JUNK_FOLDERS] = { "caches", "build cache", "build caches" },
	[JUNK_IMAGES] = { "images", "image", "images" },
	[JUNK_DOWNLOADS] = { "downloads", "folder of downloads", "folders of downloads" },
	[JUNK_LEFTOVERS] = { "leftovers", "leftover", "leftovers" },
};

static uint64_t freed_in_all(const struct upkeep *u)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < JUNKS; i++)
		bytes += u->freed[i].bytes;
	return bytes;
}

/* Sets *agreed once the user has given up the run's changes. */
static int confirm(const struct run *run, bool *agreed, struct err *e)
{
	AUTO_FREE char *answer = NULL;

	if (*agreed || !upkeep_is_unapplied(run))
		return 0;
	if (!can_ask())
		return err_msg(e, -ENOTEMPTY,
			       "it has changes that are not applied; 'wks apply %s' takes them, and --force "
			       "gives them up",
			       run->id);
	answer = ask("Run %s has changes that are not applied. Remove it all the same? [y/N] ", run->id);
	*agreed = answer && (strcasecmp(answer, "y") == 0 || strcasecmp(answer, "yes") == 0);
	return *agreed ? 0 : err_msg(e, -ECANCELED, "you chose to keep its changes");
}

/* Its disk stays, in case the user declines after all. */
static int stop_gently(const struct run *run, struct err *e)
{
	return run_order(run, "stop", NULL, NULL, e) < 0 && e->code != -ESRCH ? e->code : 0;
}

static int remove_one(struct upkeep *u, struct store *store, const char *id, struct err *e)
{
	AUTO_RUN struct run run = { 0 };
	bool agreed = u->force;

	if (store_find(store, id, NULL, &run, e) < 0)
		return e->code;
	if (run_is_live(&run) &&
	    ((!agreed && run_collect(store, &run, e) < 0) || confirm(&run, &agreed, e) < 0 ||
	     (agreed ? upkeep_stop_run(&run, e) : stop_gently(&run, e)) < 0))
		return e->code;
	if (!agreed && !run_is_live(&run) && run_collect(store, &run, e) < 0)
		return err_msg(e, e->code, "%s; --force gives them up", e->msg);
	/* A command may write more as it ends. */
	return confirm(&run, &agreed, e) < 0 ? e->code : upkeep_remove_run(u, store, &run, e);
}

static int run_rm(const struct args *args, struct err *e)
{
	AUTO_UPKEEP struct upkeep u = { .force = args_has(args, "force") };
	AUTO_FREE char *repo = current_repo(), *removed = NULL;
	AUTO_STORE struct store *store = store_open(e);
	AUTO_STRV struct strv ids = { 0 };
	uint64_t store_was;

	if (!store)
		return e->code;
	/* All are found first, since a removal changes what `last` and a name mean. */
	for (size_t i = 0; i < args->words.n; i++) {
		AUTO_RUN struct run run = { 0 };

		if (store_find(store, args->words.v[i], repo, &run, e) < 0)
			return e->code;
		if (!strv_has(&ids, run.id))
			strv_add(&ids, run.id);
	}
	store_was = store_size(store);
	for (size_t i = 0; i < ids.n; i++)
		if (remove_one(&u, store, ids.v[i], e) < 0)
			say("run %s is not removed: %s", ids.v[i], e->msg);
	if (upkeep_finish(&u, store, store_was, e) < 0)
		return e->code;
	removed = strv_join(&u.removed, ", ");
	if (u.removed.n)
		note("removed run%s %s, which freed %s", PLURAL(u.removed.n), removed,
		     text_size(freed_in_all(&u)).s);
	return u.removed.n < ids.n;
}

static void print_as_json(const struct upkeep *u)
{
	AUTO_JSON struct json_object *json = json_object_new_object();
	struct json_object *kinds = json_object_new_object();

	for (size_t i = 0; i < JUNKS; i++) {
		struct json_object *kind = json_object_new_object();

		json_set_int(kind, "count", (int64_t)u->freed[i].count);
		json_set_int(kind, "bytes", (int64_t)u->freed[i].bytes);
		json_set(kinds, junks[i].key, kind);
	}
	json_set_bool(json, "dry_run", u->dry_run);
	json_set_int(json, "freed", (int64_t)freed_in_all(u));
	json_set(json, "kinds", kinds);
	json_set_list(json, "removed", &u->removed);
	json_set_list(json, "unapplied", &u->unapplied);
	json_set_list(json, "unfinished", &u->unfinished);
	json_set_int(json, "in_use", (int64_t)u->in_use);
	json_set_int(json, "cache_size", (int64_t)u->left);
	json_set_list(json, "problems", &u->problems);
	print_json(json);
}

static void add_spared(struct buf *text, const struct strv *runs, const char *why)
{
	AUTO_FREE char *ids = strv_join(runs, ", ");

	if (runs->n)
		buf_printf(text, "Kept, %s (--force removes them): %s\n", why, ids);
}

static void print_as_text(const struct upkeep *u)
{
	AUTO_BUF struct buf text = { 0 };

	for (size_t i = 0; i < JUNKS; i++)
		if (u->freed[i].count)
			buf_printf(&text, "%10s  %llu %s\n", text_size(u->freed[i].bytes).s,
				   (unsigned long long)u->freed[i].count,
				   u->freed[i].count == 1 ? junks[i].one : junks[i].many);
	if (text.len)
		buf_printf(&text, "%s %s", u->dry_run ? "Would free" : "Freed", text_size(freed_in_all(u)).s);
	else
		buf_puts(&text, "Nothing to free");
	buf_printf(&text, "; that leaves %s in the cache, of %s.\n", text_size(u->left).s,
		   text_size(u->size_limit).s);
	add_spared(&text, &u->unapplied, "with changes that are not applied");
	add_spared(&text, &u->unfinished, "live or paused");
	if (u->in_use)
		buf_printf(&text,
			   "Kept %llu item%s that runs or warm sandboxes need; see 'wks ls --all' and 'wks "
			   "pool'.\n",
			   (unsigned long long)u->in_use, PLURAL(u->in_use));
	print_buf(&text);
}

static int run_gc(const struct args *args, struct err *e)
{
	AUTO_UPKEEP struct upkeep u = { .all = args_has(args, "all"),
					.force = args_has(args, "force"),
					.dry_run = args_has(args, "dry-run") };
	AUTO_MESSAGE struct message answer = { 0 };

	/* Warm sandboxes hold their templates and images. */
	if (u.all && !u.dry_run && daemon_call("drain", &answer, e) < 0 && e->code != -ESRCH)
		say("cannot drain the pool: %s", e->msg);
	if (upkeep_sweep(&u, e) < 0)
		return e->code;
	(args_has(args, "json") ? print_as_json : print_as_text)(&u);
	for (size_t i = 0; i < u.problems.n; i++)
		say("%s", u.problems.v[i]);
	return u.problems.n > 0;
}

const struct command cmd_rm = {
	.name = "rm",
	.usage = "RUN...",
	.summary = "Remove runs, with their changes and snapshots",
	.flags = (const struct flag[]){ { "force", 'f', NULL, "Give up changes that are not applied" },
					{ 0 } },
	.min_words = 1,
	.max_words = SIZE_MAX,
	.run = run_rm,
};

const struct command cmd_gc = {
	.name = "gc",
	.usage = "",
	.summary = "Free disk space: old runs, templates, images and caches",
	.flags =
		(const struct flag[]){
			{ "all", 0, NULL, "Empty the cache, whatever its age and size" },
			{ "force", 0, NULL,
			  "Also old runs that are unapplied, paused or live; with --all, every run" },
			{ "dry-run", 0, NULL, "Only say what would go" },
			{ "json", 0, NULL, "Print the outcome as JSON" },
			{ 0 } },
	.run = run_gc,
};
