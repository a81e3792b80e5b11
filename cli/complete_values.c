/* complete_values.c: the values of each kind of word. What cannot be read has none, and nothing is made. */
#include <unistd.h>

#include "base/fs.h"
#include "base/text.h"
#include "cli/complete.h"
#include "cli/trace_format.h"
#include "client/kept.h"
#include "config/key_types.h"
#include "config/rule.h"
#include "proxy/secret_store.h"
#include "recipe/builtin.h"

enum { OFFERS_OF_RUNS_MAX = 100 };

static void offer_all(struct completion *c, const char *const *words)
{
	for (; *words; words++)
		complete_offer(c, *words, NULL);
}

/* Each item is NAME=VALUE. */
static void offer_names(struct completion *c, const char *const *items)
{
	for (; *items; items++) {
		AUTO_FREE char *name = xstrndup(*items, strcspn(*items, "="));

		complete_offer(c, name, NULL);
	}
}

static int offer_run_with(struct completion *c, const struct run *run, const char *ending)
{
	AUTO_FREE char *command = text_command(strv_items(&run->command));
	AUTO_FREE char *about = xformat("%s: %s", run_state_name(run->state), command);
	AUTO_FREE char *name = run->name ? xformat("%s%s", run->name, ending) : NULL;
	AUTO_FREE char *id = xformat("%s%s", run->id, ending);

	if (name)
		complete_offer(c, name, about);
	complete_offer(c, id, about);
	return c->offers.n < OFFERS_OF_RUNS_MAX ? 0 : -E2BIG;
}

static int offer_run(void *c, const struct run *run)
{
	return offer_run_with(c, run, "");
}

static int offer_sandbox(void *c, const struct run *run)
{
	return run_is_live(run) || run->state == RUN_PAUSED ? offer_run_with(c, run, ":") : 0;
}

static void list_runs(struct completion *c, int (*offer)(void *c, const struct run *run))
{
	struct err ignored;
	AUTO_STORE struct store *store = store_exists() ? store_open(&ignored) : NULL;
	AUTO_FREE char *repo = store ? current_repo() : NULL;

	if (store)
		store_list(store, repo, offer, c, &ignored);
}

static void runs(struct completion *c)
{
	complete_offer(c, "last", "This repo's latest run");
	list_runs(c, offer_run);
}

static void files(struct completion *c)
{
	c->shell = SHELL_FILES;
}

static void folders(struct completion *c)
{
	c->shell = SHELL_FOLDERS;
}

/* After "RUN:" comes a path inside, and the host's files would mislead. */
static void places(struct completion *c)
{
	if (c->typed[strcspn(c->typed, ":/")] == ':')
		return;
	list_runs(c, offer_sandbox);
	files(c);
}

static void checkpoints(struct completion *c)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	AUTO_STRV struct strv names = { 0 };
	AUTO_FREE char *dir = NULL;
	struct err ignored;

	if (!store_exists() || open_run(strv_items(&c->words)[0], &store, &run, &ignored) < 0)
		return;
	dir = kept_path(run.id, "");
	dir_list(AT_FDCWD, dir, &names);
	for (size_t i = 0; i < names.n; i++)
		if (names.v[i][0] != '.')
			complete_offer(c, names.v[i], "checkpoint");
}

static void recipes(struct completion *c)
{
	AUTO_FREE char *repo = current_repo();
	AUTO_STRV struct strv names = { 0 };
	struct err ignored;

	if (repo && !text_is(c->command->name, "init"))
		repo_file_choices(repo, &names, &ignored);
	offer_all(c, strv_items(&names));
	offer_all(c, builtin_names);
}

static void services(struct completion *c)
{
	AUTO_FREE char *repo = current_repo();
	AUTO_SETTINGS struct settings settings = { 0 };
	struct err ignored;

	if (settings_load(repo, NULL, &settings, NULL, NULL, &ignored) == 0)
		offer_names(c, strv_items(&settings.services));
}

static void secrets(struct completion *c)
{
	AUTO_STRV struct strv names = { 0 };
	struct err ignored;

	secret_names(&names, &ignored);
	offer_all(c, strv_items(&names));
}

static void variables(struct completion *c)
{
	offer_names(c, (const char *const *)environ);
}

static void formats(struct completion *c)
{
	for (const struct format *const *format = trace_formats; *format; format++)
		complete_offer(c, (*format)->name, NULL);
}

static const struct source {
	const char *kind;
	const char *only; /* the flag or the command in which the kind means this; NULL for all */
	void (*offer)(struct completion *c);
	const char *const *words;
} sources[] = {
	{ "RUN", .offer = runs },
	{ "CHECKPOINT", .offer = checkpoints },
	{ "TIER", .words = isolation_names },
	{ "RULE", .words = preset_names },
	{ "KIND", .words = event_kind_names },
	{ "FORMAT", "trace", .offer = formats },
	{ "VAR", .offer = variables },
	{ "NAME[=VALUE]", .offer = variables },
	{ "NAME", "recipe", .offer = recipes },
	{ "NAME", "service", .offer = services },
	{ "NAME", "secret", .offer = secrets },
	{ "NAME", "secret revoke", .offer = secrets },
	{ "NAME", "checkpoint", .offer = checkpoints },
	{ "NAME", "rollback", .offer = checkpoints },
	{ "SRC", .offer = places },
	{ "DST", .offer = places },
	{ "DIR", .offer = folders },
	{ "PATH", .offer = files },
	{ "FILE", .offer = files },
	{ "GLOB", .offer = files },
	{ "SOURCE", .offer = files },
};

void complete_kind(struct completion *c, const char *kind)
{
	for (const struct source *s = sources; s < sources + COUNT(sources); s++) {
		const bool applies = !s->only || text_is(s->only, c->command->name) ||
				     (c->flag && text_is(s->only, c->flag->name));

		if (!applies || !text_is(s->kind, kind))
			continue;
		if (s->offer)
			s->offer(c);
		else
			offer_all(c, s->words);
	}
}
