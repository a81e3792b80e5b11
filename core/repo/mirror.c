/* A sync looks at the host, compares that with what the workspace holds, and sends the difference. */
#include "repo/mirror.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "repo/gitdir.h"
#include "repo/watch.h"

void mirror_note(const struct mirror *m, const char *fmt, ...)
{
	AUTO_FREE char *shown = NULL;
	char text[1024];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	shown = text_shown(text);
	progress_note(m->progress, shown);
}

void history_free(struct history *h)
{
	oids_free(&h->tips);
	oids_free(&h->blobs);
	strv_free(&h->packs);
}

void clone_free(struct clone *c)
{
	listings_drop(c);
	history_free(&c->history);
	free(c->prefix);
	free(c->top);
	free(c->git_dir);
	free(c->common_dir);
	free(c->workshop);
	free(c->head_ref);
	strv_free(&c->config);
	strv_free(&c->config_files);
	strv_free(&c->config_includes);
	index_free(&c->index);
	strv_free(&c->new_packs);
	strv_free(&c->new_loose);
	buf_free(&c->shallow);
	buf_free(&c->exclude);
	buf_free(&c->attributes);
	buf_free(&c->user_attributes);
	free(c);
}

struct clone *workspace_add(struct workspace *w, const char *prefix)
{
	struct clone *c = xalloc(sizeof(*c));

	c->prefix = xstrdup(prefix);
	c->number = (uint32_t)w->count;
	w->clones = xresize(w->clones, w->count + 1, sizeof(struct clone *));
	w->clones[w->count++] = c;
	return c;
}

struct clone *workspace_find(const struct workspace *w, const char *prefix)
{
	for (size_t i = 0; i < w->count; i++)
		if (text_is(w->clones[i]->prefix, prefix))
			return w->clones[i];
	return NULL;
}

struct clone *workspace_owner(const struct workspace *w, const char *path)
{
	size_t i = w->count - 1;

	while (i && !text_after(path, w->clones[i]->prefix))
		i--;
	return w->clones[i];
}

void workspace_free(struct workspace *w)
{
	for (size_t i = 0; i < w->count; i++)
		clone_free(w->clones[i]);
	free(w->clones);
	manifest_free(&w->files);
	manifest_free(&w->git_files);
	*w = (struct workspace){ 0 };
}

struct mirror *mirror_new(const struct mirror_options *options, struct err *e)
{
	struct mirror *m = xalloc(sizeof(*m));

	m->root = xstrdup(options->root);
	m->guest_root = xstrdup(options->guest_root);
	m->saved = options->saved ? xstrdup(options->saved) : NULL;
	m->progress = options->progress;
	m->clean_dotenv = options->clean_dotenv;
	m->ctx = options->ctx;
	m->aside = options->aside;
	m->cancel = -1;
	m->watch = options->watch ? watch_new() : NULL;
	if (options->include)
		strv_add_all(&m->include, strv_items(options->include));
	if (options->exclude)
		strv_add_all(&m->exclude, strv_items(options->exclude));
	if (options->inputs)
		strv_add_all(&m->inputs, strv_items(options->inputs));
	m->scratch = realpath(options->scratch, NULL);
	if (!m->scratch)
		err_set(e, -errno, "open %s", options->scratch);
	else if (!m->saved || mirror_load(m, e) == 0)
		return m;
	mirror_free(m);
	return NULL;
}

void mirror_free(struct mirror *m)
{
	if (!m)
		return;
	watch_free(m->watch);
	workspace_free(&m->held);
	strv_free(&m->include);
	strv_free(&m->exclude);
	strv_free(&m->inputs);
	free(m->root);
	free(m->guest_root);
	free(m->scratch);
	free(m->saved);
	free(m->staged);
	strv_free(&m->checked_out);
	free(m->earlier);
	strv_free(&m->rebased);
	strv_free(&m->edited);
	free(m);
}

struct mirror_facts mirror_facts(const struct mirror *m)
{
	const struct clone *c = m->synced ? m->held.clones[0] : NULL;
	const char *branch = c && c->head_ref ? text_after(c->head_ref, "refs/heads/") : NULL;
	const char *name = c ? config_get(c, "user.name") : NULL;
	const char *email = c ? config_get(c, "user.email") : NULL;

	return (struct mirror_facts){ m->head.s,          branch ? branch : "", name ? name : "",
				      email ? email : "", m->held_too_much,     m->inputs_changed,
				      m->has_refs,        m->lost_commits };
}

void mirror_include(struct mirror *m, const struct strv *include)
{
	/* Only a full sync sees what the workspace holds too much. */
	for (size_t i = 0; m->watch && i < m->include.n; i++)
		m->watch->lost |= !strv_has(include, m->include.v[i]);
	strv_free(&m->include);
	strv_add_all(&m->include, strv_items(include));
}

static void doubt(const struct manifest *list, const struct entry *entry)
{
	struct item *item = manifest_find(list, entry->path);
	size_t first, end;

	if (item && !(entry->kind == ENTRY_DIR && item->kind == ITEM_GIT_DIR))
		item->doubtful = true;
	if (entry->kind == ENTRY_DIR)
		return;
	for (manifest_beneath(list, entry->path, &first, &end); first < end; first++)
		list->v[first].doubtful = true;
}

struct drift {
	struct workspace *held;
	struct strv strays; /* refs of the guest's own making, which would hide ours */
};

/* Notes what the guest itself changed since the last sync, as a template's set-up may. */
static int note_drift(void *ctx, const struct entry *entry, struct err *e)
{
	struct drift *d = ctx;

	(void)e;
	doubt(&d->held->files, entry);
	doubt(&d->held->git_files, entry);
	for (size_t i = 0; i < d->held->count; i++) {
		struct clone *c = d->held->clones[i];
		const char *rest = text_after(entry->path, c->prefix);

		if (rest && entry->kind == ENTRY_FILE && text_after(rest, ".git/refs/"))
			strv_add(&d->strays, entry->path);
		if (rest && entry->kind == ENTRY_GONE && text_after(rest, ".git/objects/pack/") &&
		    strv_has(&c->history.packs, path_base(rest)))
			history_free(&c->history);
	}
	return 0;
}

int mirror_doubt(struct mirror *m, struct files *guest, struct err *e)
{
	struct manifest *held = &m->held.git_files;
	struct drift drift = { .held = &m->held };
	struct manifest strays = { 0 };
	int status = m->held.count && !m->aside ? files_changes(guest, note_drift, &drift, e) : 0;

	/* Held like our own files, they are removed by the sync that does not find them on the host. */
	for (size_t i = 0; i < drift.strays.n; i++)
		if (!manifest_find(held, drift.strays.v[i]))
			manifest_add(&strays, &(struct item){ .path = xstrdup(drift.strays.v[i]),
							      .kind = ITEM_GIT_FILE,
							      .doubtful = true });
	manifest_sort(&strays);
	manifest_merge(held, &strays);
	strv_free(&drift.strays);
	m->held.watch = NULL;
	return status < 0 ? status : 0;
}

static int read_clone(const struct mirror *m, struct workspace *next, struct clone *c, struct err *e)
{
	AUTO_FREE char *pack_dir = xformat("%s.git/objects/pack", c->prefix);
	const struct item *packs = manifest_find(&m->held.git_files, pack_dir);
	const struct clone *was = packs && !packs->doubtful ? workspace_find(&m->held, c->prefix) : NULL;

	c->top = xformat("%s/%s", m->root, c->prefix);
	c->workshop = xformat("%s/workshop-%u", m->scratch, c->number);
	c->git_dir = gitdir_of(c->top);
	if (!c->git_dir)
		return err_msg(e, -ENOENT, "its .git is gone; run 'git init' to make one");
	c->common_dir = gitdir_common(c->git_dir);
	watch_git_dirs(next->watch, c);
	listing_start(c, LISTING_INDEX);
	listing_start(c, LISTING_REFS);
	/* Under a watch, a folder may be read only once it is watched. */
	if (!next->watch)
		listing_start(c, LISTING_UNTRACKED);
	if (config_read(c, e) < 0)
		return e->code;
	watch_settings(next->watch, m, c);
	if (meta_read_refs(next, c, e) < 0 || meta_read_state(m, next, c, e) < 0 ||
	    scan_clone(m, next, c, e) < 0 || workshop_make(c, c->workshop, e) < 0)
		return e->code;
	return history_pack(c, was ? &was->history : NULL, e);
}

static int read_host(const struct mirror *m, struct workspace *next, struct err *e)
{
	workspace_add(next, "");
	for (size_t i = 0; i < next->count; i++)
		if (read_clone(m, next, next->clones[i], e) < 0)
			return err_wrap(e, "cannot read the repository at %s", next->clones[i]->top);
	manifest_sort(&next->files);
	manifest_sort(&next->git_files);
	for (size_t i = 1; i < next->count; i++) {
		const struct clone *c = next->clones[i];
		AUTO_FREE char *path = xstrndup(c->prefix, strlen(c->prefix) - 1);
		struct item *link = manifest_find(&next->files, path);

		if (link && c->head.len)
			link->id = c->head;
	}
	return 0;
}

static int send_gone(struct files *guest, const char *path, struct err *e)
{
	return files_store_data(guest, &(struct entry){ .kind = ENTRY_GONE, .path = path }, NULL, 0, e);
}

static bool is_there(const struct item *item)
{
	return item && item->kind != ITEM_ABSENT && item->kind != ITEM_DROPPED;
}

static int send_removals(const struct manifest *was, const struct manifest *now, struct files *guest,
			 struct err *e)
{
	for (size_t i = 0; i < was->n; i++) {
		const struct item *item = &was->v[i];
		size_t first = 0, end = 0;

		if (!is_there(item) || is_there(manifest_find(now, item->path)))
			continue;
		/* A submodule that became a plain folder keeps its files. */
		if (item->kind == ITEM_GITLINK)
			manifest_beneath(now, item->path, &first, &end);
		if (first == end && send_gone(guest, item->path, e) < 0)
			return e->code;
	}
	return 0;
}

static int send_files(const struct mirror *m, struct manifest *files, struct files *guest, struct err *e)
{
	AUTO_FD int root = dir_open(AT_FDCWD, m->root, e);
	uint64_t done = 0, total = 0;

	if (root < 0)
		return root;
	for (size_t i = 0; i < files->n; i++)
		total += files->v[i].unsent;
	for (size_t i = 0; i < files->n; i++) {
		if (!files->v[i].unsent)
			continue;
		if (++done % 256 == 0)
			progress_step(m->progress, "Copying the working tree", done, total);
		if (item_send(m, &files->v[i], root, guest, e) < 0)
			return e->code;
	}
	return 0;
}

static int send_git_files(const struct mirror *m, struct manifest *now, struct files *guest, struct err *e)
{
	for (size_t i = 0; i < now->n; i++) {
		struct item *item = &now->v[i];
		const struct item *was = manifest_find(&m->held.git_files, item->path);
		AUTO_FREE char *body = TAKE(item->body);
		bool dir = item->kind == ITEM_GIT_DIR;
		/* A whole second, so that git distrusts the index for any file written within it. */
		struct entry entry = { dir ? ENTRY_DIR : ENTRY_FILE, dir ? 0755 : 0644,
				       m->sync_time / 1000000000 * 1000000000, item->seen.size, item->path };

		if (was && !was->doubtful && oid_same(&was->id, &item->id))
			continue;
		if (files_store_data(guest, &entry, body, entry.size, e) < 0)
			return e->code;
	}
	return 0;
}

static int send_difference(const struct mirror *m, const struct workspace *was, struct workspace *next,
			   struct files *guest, struct err *e)
{
	if (send_removals(&was->git_files, &next->git_files, guest, e) < 0 ||
	    send_removals(&was->files, &next->files, guest, e) < 0 ||
	    send_files(m, &next->files, guest, e) < 0 || send_git_files(m, &next->git_files, guest, e) < 0)
		return e->code;
	for (size_t i = 0; i < next->count; i++)
		if (history_send(next->clones[i], guest, e) < 0)
			return e->code;
	return 0;
}

int sync_store(const struct mirror *m, const struct workspace *was, struct workspace *next,
	       struct files *guest, struct err *e)
{
	struct err later;

	if (files_store_begin(guest, m->guest_root, e) < 0)
		return e->code;
	if (send_difference(m, was, next, guest, e) < 0) {
		files_store_end(guest, &later);
		return e->code;
	}
	if (files_store_end(guest, e) < 0)
		return err_wrap(e, "cannot copy the working tree into the sandbox");
	return m->aside ? 0 : files_mark(guest, NULL, e);
}

static void drop_snapshots(const struct mirror *m, const struct manifest *old, const struct manifest *kept)
{
	for (size_t i = 0; i < old->n; i++) {
		const struct item *item = old->v[i].snapshot ? manifest_find(kept, old->v[i].path) : NULL;

		if (old->v[i].snapshot && !(item && item->snapshot == old->v[i].snapshot)) {
			AUTO_FREE char *path = snapshot_path(m->scratch, old->v[i].snapshot);

			unlink(path);
		}
	}
}

/* A new template holds only what a sync finds, so it never holds too much for the next one. */
static bool holds_too_much(const struct mirror *m, const struct manifest *now)
{
	AUTO_FD int root = open(m->root, O_PATH | O_DIRECTORY | O_CLOEXEC);

	for (size_t i = 0; i < m->held.files.n; i++) {
		const struct item *item = &m->held.files.v[i];
		AUTO_FD int fd = -1;
		struct stat st;

		if (!is_there(item) || manifest_find(now, item->path))
			continue;
		fd = open_beneath(root, item->path, O_PATH, 0);
		if (fd >= 0 && fstat(fd, &st) == 0 && S_ISREG(st.st_mode))
			return true;
	}
	return false;
}

static bool touches_inputs(const struct mirror *m, const struct manifest *was, const struct manifest *now)
{
	for (size_t i = 0; m->inputs.n && i < now->n; i++)
		if (now->v[i].unsent && globs_cover(&m->inputs, now->v[i].path))
			return true;
	for (size_t i = 0; m->inputs.n && i < was->n; i++)
		if (is_there(&was->v[i]) && !is_there(manifest_find(now, was->v[i].path)) &&
		    globs_cover(&m->inputs, was->v[i].path))
			return true;
	return false;
}

static int sync_all(struct mirror *m, struct files *guest, struct err *e)
{
	struct workspace next = { .watch = m->watch };
	int status = mirror_doubt(m, guest, e);

	m->synced = m->base_noted = false;
	m->sync_time = clock_now();
	watch_begin(m->watch, m);
	if (status >= 0)
		status = read_host(m, &next, e);
	if (status >= 0)
		status = sync_store(m, &m->held, &next, guest, e);
	progress_step(m->progress, NULL, 0, 0);
	if (status < 0) {
		workspace_free(&next);
		return status;
	}
	m->held_too_much |= holds_too_much(m, &next.files);
	m->inputs_changed += touches_inputs(m, &m->held.files, &next.files);
	drop_snapshots(m, &m->held.files, &next.files);
	workspace_free(&m->held);
	m->held = next;
	watch_end(m->watch, m);
	m->head = oid_text(&next.clones[0]->head);
	m->synced = true;
	return 0;
}

/* Lists the held items that sync_changed() looks at anew. They share their memory with the held ones. */
static void list_replaced(const struct mirror *m, struct manifest *out)
{
	const struct manifest *held = &m->held.files;

	for (size_t i = 0; i < m->watch->changed.n; i++) {
		const struct item *item = manifest_find(held, m->watch->changed.v[i]);

		if (item)
			manifest_add(out, item);
	}
	for (size_t i = 0; m->include.n && i < held->n; i++)
		if (held->v[i].kind == ITEM_EXTRA && !git_path_is_reserved(held->v[i].path))
			manifest_add(out, &held->v[i]);
}

/* Leaves an item that is gone as a marker, since closing the gap would take longer in a larger repo. */
void replace_items(struct mirror *m, const struct manifest *was, struct workspace *now)
{
	m->inputs_changed += touches_inputs(m, was, &now->files);
	drop_snapshots(m, was, &now->files);
	for (size_t i = 0; i < was->n; i++) {
		struct item *item = manifest_find(&m->held.files, was->v[i].path);

		item->kind = ITEM_DROPPED;
		item->snapshot = 0;
		item->doubtful = true;
	}
	manifest_merge(&m->held.files, &now->files);
	manifest_merge(&m->held.git_files, &now->git_files);
}

static int sync_changed(struct mirror *m, struct files *guest, struct err *e)
{
	struct workspace was = { 0 }, now = { .watch = m->watch };
	int status = 0;

	m->sync_time = clock_now();
	list_replaced(m, &was.files);
	for (size_t i = 0; status >= 0 && i < m->held.count; i++)
		status = scan_paths(m, &now, m->held.clones[i], &m->watch->changed, e);
	manifest_sort(&now.files);
	manifest_sort(&now.git_files);
	if (status >= 0 && (was.files.n || now.files.n))
		status = sync_store(m, &was, &now, guest, e);
	progress_step(m->progress, NULL, 0, 0);
	if (status >= 0)
		replace_items(m, &was.files, &now);
	m->synced = status >= 0;
	strv_add_all(&m->edited, strv_items(&m->watch->changed));
	m->edits_noted &= !m->watch->changed.n;
	strv_free(&m->watch->changed);
	free(was.files.v);
	workspace_free(&now);
	return status < 0 ? status : 0;
}

static int sync_working(struct mirror *m, struct files *guest, struct err *e)
{
	mirror_notice(m);
	/* `include` overrules `exclude`, whose folders are not watched. */
	if (!m->watch || m->watch->lost || (m->watch->index_changed && !m->staged) ||
	    (m->include.n && m->exclude.n))
		return sync_all(m, guest, e);
	return m->watch->changed.n || m->include.n ? sync_changed(m, guest, e) : 0;
}

int mirror_sync(struct mirror *m, struct files *guest, struct err *e)
{
	const int status = sync_working(m, guest, e);

	return status < 0 || !m->staged ? status : sync_staged(m, guest, e);
}

int mirror_settle(struct mirror *m, struct files *guest, struct err *e)
{
	int64_t until = -1;
	struct timespec wake;

	for (size_t i = 0; i < m->held.files.n; i++) {
		const struct signature *seen = &m->held.files.v[i].seen;

		if (is_recent(m, seen) && seen->ctime <= clock_now() && recent_until(seen) > until)
			until = recent_until(seen);
	}
	if (until < 0)
		return 0;
	wake = timespec_from_ns(until);
	clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &wake, NULL);
	return mirror_sync(m, guest, e);
}
