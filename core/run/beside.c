#include "run/beside.h"

#include <pwd.h>
#include <stdio.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "config/repo_file.h"
#include "repo/sources.h"
#include "run/beside_bind.h"
#include "wire/protocol.h"

enum { REPOS_MAX = 32, PASSWD_MAX = 1 << 20, HELD_MAX = 256 << 20 };

/* One repo or bind. */
struct copied {
	struct copied *next;
	struct digest_text name;
	struct mirror *mirror;
	struct strv held;
};

struct beside_state {
	struct files_owner owner;
	struct copied *list;
	bool synced;
};

void beside_free(struct beside_state *state)
{
	while (state && state->list) {
		struct copied *c = state->list;

		state->list = c->next;
		mirror_free(c->mirror);
		strv_free(&c->held);
		free(c);
	}
	free(state);
}

static int take_passwd(void *ctx, const struct entry *entry, struct err *e)
{
	void **pair = ctx;

	return entry->kind == ENTRY_FILE ? files_body_to_buf(pair[0], pair[1], PASSWD_MAX, e) : 0;
}

static int find_owner(struct files *guest, const char *user, struct files_owner *out, struct err *e)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_BUF struct buf text = { 0 };
	struct passwd entry, *found;
	char room[4096];
	uint64_t id;
	FILE *f;

	*out = (struct files_owner){ GUEST_UID, GUEST_GID };
	if (!user)
		return 0;
	if (parse_count(user, INT32_MAX, &id))
		*out = (struct files_owner){ (uid_t)id, (gid_t)id };
	strv_add(&names, "passwd");
	if (files_fetch(guest, "/etc", &names, take_passwd, (void *[]){ guest, &text }, e) < 0)
		return e->code;
	f = text.len ? fmemopen(text.data, text.len, "r") : NULL;
	while (f && fgetpwent_r(f, &entry, room, sizeof(room), &found) == 0)
		if (text_is(found->pw_name, user))
			*out = (struct files_owner){ found->pw_uid, found->pw_gid };
	if (f)
		fclose(f);
	return 0;
}

/* Returns whether it is new. */
static bool find_copied(struct beside_state *state, const char *source, const char *target,
			struct copied **out)
{
	struct digest_text name;
	struct digest d;

	digest_start(&d);
	digest_text(&d, source);
	digest_text(&d, target);
	name = digest_end(&d);
	for (*out = state->list; *out; *out = (*out)->next)
		if (text_is((*out)->name.hex, name.hex))
			return false;
	*out = xalloc(sizeof(**out));
	**out = (struct copied){ .next = state->list, .name = name };
	state->list = *out;
	return true;
}

/* Where a template keeps what it holds of c: the one that this sandbox came from, or else will become. */
static char *saved_path(const struct site *site, const struct copied *c)
{
	AUTO_FREE char *store = site->template ? xstrdup(site->template) : sandbox_store(site->sandbox);

	return xformat("%s/beside-%.16s", store, c->name.hex);
}

static int open_mirror(const struct beside *b, struct site *site, struct copied *c, const char *source,
		       const char *target, struct err *e)
{
	AUTO_FREE char *saved = saved_path(site, c), *parent = path_parent(target);
	AUTO_FREE char *scratch = scratch_path(&site->sandbox->dir, path_base(saved));
	const struct entry top = { .kind = ENTRY_DIR, .mode = 0755, .path = path_base(target) };
	const struct mirror_options options = {
		.root = source,
		.guest_root = target,
		.scratch = scratch,
		.saved = site->template && file_exists(AT_FDCWD, saved) ? saved : NULL,
		.watch = site->template && mirror_watch_fd(site->mirror) >= 0,
		.aside = true,
		.progress = b->progress,
	};

	if (!options.saved &&
	    (files_store_begin_as(site->files, *parent ? parent : "/", site->beside->owner, e) < 0 ||
	     files_store_finish(site->files, files_store_data(site->files, &top, NULL, 0, e), e) < 0))
		return e->code;
	c->mirror = dir_make(AT_FDCWD, scratch, 0700, e) < 0 ? NULL : mirror_new(&options, e);
	return c->mirror ? 0 : e->code;
}

static int sync_repo(const struct beside *b, struct site *site, const char *source, const char *target,
		     struct err *e)
{
	AUTO_FREE char *saved = NULL;
	struct copied *c;

	find_copied(site->beside, source, target, &c);
	if ((!c->mirror && open_mirror(b, site, c, source, target, e) < 0) ||
	    mirror_sync(c->mirror, site->files, e) < 0)
		return e->code;
	if (site->template)
		return 0;
	saved = saved_path(site, c);
	tree_remove(AT_FDCWD, saved);
	return mirror_settle(c->mirror, site->files, e) < 0 ? e->code : mirror_save(c->mirror, saved, e);
}

static int place_repo(const struct beside *b, const char *name, struct strv *sources, struct strv *targets,
		      struct err *e)
{
	AUTO_FREE char *path = *name == '/'             ? xstrdup(name)
			       : text_after(name, "~/") ? xformat("%s%s", home_dir(), name + 1)
							: xformat("%s/%s", b->root, name);
	AUTO_FREE char *real = realpath(path, NULL), *git = real ? xformat("%s/.git", real) : NULL,
		       *target = NULL;

	if (!real || !file_exists(AT_FDCWD, git))
		return err_msg(e, -ENOENT,
			       "%s is not the top of a git repo; clone it there, or take it out of 'repos'",
			       path);
	if (repo_links_out(b->root, path))
		return err_msg(e, -EPERM, "%s leaves the repo by a symlink; name %s itself in 'repos'", path,
			       real);
	if (strv_has(sources, real))
		return 0;
	target = xformat("%.*s%s", (int)(path_base(b->workspace) - b->workspace), b->workspace,
			 path_base(real));
	if (strv_has(targets, target))
		return err_msg(e, -EEXIST,
			       "two repos would be at %s; rename the folder %s, or take it out of 'repos'",
			       target, real);
	strv_add(sources, real);
	strv_add(targets, target);
	return 0;
}

static int sync_bind(const struct beside *b, struct site *site, const struct bind *bind, struct err *e)
{
	AUTO_FREE char *saved = NULL, *folder = NULL;
	AUTO_BUF struct buf text = { 0 };
	struct copied *c;
	const bool is_new = find_copied(site->beside, bind->source, bind->target, &c);

	saved = saved_path(site, c);
	if (is_new && site->template && file_read(AT_FDCWD, saved, HELD_MAX, &text, e) == 0)
		strv_split(&c->held, buf_str(&text), text.len, '\0');
	if (bind_sync(b, bind, site, &c->held, e) < 0)
		return e->code;
	if (site->template)
		return 0;
	for (size_t i = 0; i < c->held.n; i++)
		buf_add(&text, c->held.v[i], strlen(c->held.v[i]) + 1);
	folder = path_parent(saved);
	if (dir_make(AT_FDCWD, folder, 0700, e) < 0)
		return e->code;
	return file_replace(AT_FDCWD, saved, buf_str(&text), text.len, 0600, e);
}

int beside_sync(const struct beside *b, struct site *site, struct err *e)
{
	const size_t repos = b->repos ? b->repos->n : 0, binds = b->binds ? b->binds->n : 0;
	AUTO_STRV struct strv sources = { 0 }, targets = { 0 };

	if (!repos && !binds)
		return 0;
	if (repos > REPOS_MAX)
		return err_msg(e, -E2BIG, "'repos' names more than the limit of %d", REPOS_MAX);
	strv_add(&sources, b->root);
	strv_add(&targets, b->workspace);
	for (size_t i = 0; i < repos; i++)
		if (place_repo(b, b->repos->v[i], &sources, &targets, e) < 0)
			return e->code;
	if (!site->beside)
		site->beside = xalloc(sizeof(*site->beside));
	if (!site->beside->synced && find_owner(site->files, b->user, &site->beside->owner, e) < 0)
		return e->code;
	for (size_t i = 1; i < sources.n; i++)
		if (sync_repo(b, site, sources.v[i], targets.v[i], e) < 0)
			return err_wrap(e, "cannot copy %s into the sandbox", sources.v[i]);
	for (size_t i = 0; i + 1 < binds; i += 2) {
		/* Each run hears once of what is left out: from its clone. */
		const struct bind bind = { b->binds->v[i], b->binds->v[i + 1], &targets, site->beside->owner,
					   .quiet = !site->template || site->beside->synced };

		if (sync_bind(b, site, &bind, e) < 0)
			return e->code;
	}
	site->beside->synced = true;
	return 0;
}

void beside_recall(const struct plan *plan, struct site *site)
{
	const struct strv *binds = &plan->recipe.binds;

	for (size_t i = 0; i + 1 < binds->n; i += 2) {
		AUTO_FREE char *source = realpath(binds->v[i], NULL);
		const char *path = path_within(binds->v[i + 1], plan->workspace);

		if (path && *path &&
		    (!sources_reach(site->mirror, path) ||
		     (source && !text_is(path_within(source, plan->root), path))))
			strv_add(&site->copies, path);
	}
}
