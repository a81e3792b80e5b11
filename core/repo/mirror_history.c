/* History goes to the guest as packs with their indexes, so that it needs no git to take them. */
#include "base/clock.h"
#include "repo/mirror.h"

static void print_missing(const struct oids *wanted, const struct oids *had, struct buf *out)
{
	for (size_t i = 0; i < wanted->n; i++)
		if (!oids_has(had, &wanted->v[i]))
			buf_printf(out, "%s\n", oid_text(&wanted->v[i]).s);
}

/* A clone without old trees gains them at a checkout, beneath commits that the guest already has. */
static bool lacks_trees(const struct clone *c)
{
	for (size_t i = 0; c->partial && i < c->config.n; i++)
		if (strstr(c->config.v[i], ".partialclonefilter\n") && strstr(c->config.v[i], "tree:"))
			return true;
	return false;
}

/* Packs the objects that the file `list` names. */
static int pack_listed(struct clone *c, struct workshop *w, int list, struct err *e)
{
	AUTO_BUF struct buf names = { 0 };
	struct stat st;

	if (fstat(list, &st) == 0 && st.st_size == 0)
		return 0;
	w->git.in = list;
	/* Nothing needs them after a crash. */
	if (git_check(&w->git,
		      ARGV("-c", "core.fsync=none", "pack-objects", "-q", "--window=0", "--delta-base-offset",
			   "pack"),
		      NULL, &names, e) < 0)
		return e->code;
	strv_split(&c->new_packs, buf_str(&names), names.len, '\n');
	return 0;
}

int history_add_tip(struct clone *c, const struct oid *commit, struct err *e)
{
	AUTO_WORKSHOP struct workshop w = { 0 };
	AUTO_BUF struct buf revs = { 0 };
	AUTO_FD int list = -1;

	buf_printf(&revs, "%s\n", oid_text(commit).s);
	oids_print(&c->history.tips, "^", &revs);
	oids_add(&c->history.tips, commit);
	oids_sort(&c->history.tips);
	workshop_enter(&w, c->workshop, NULL);
	list = workshop_list(&w, c, &revs, NULL, e);
	return list < 0 ? list : pack_listed(c, &w, list, e);
}

/* What was just staged is a file of its own, which can go as it is, with no process to pack it. A link keeps
 * it from git gc. */
static bool take_loose(struct clone *c, const struct oid *id)
{
	const struct oid_text hex = oid_text(id);
	AUTO_FREE char *from = xformat("%s/objects/%.2s/%s", c->common_dir, hex.s, hex.s + 2);
	AUTO_FREE char *to = xformat("%s/loose-%s", c->workshop, hex.s);
	const int status = file_exists(AT_FDCWD, to) ? -EEXIST : link_or_copy(from, AT_FDCWD, to);

	if (status == 0)
		strv_add(&c->new_loose, hex.s);
	return status == 0 || status == -EEXIST;
}

/* Most entries are as the last full sync read them, and a walk in step tells that faster than a search. */
static bool has_blob(const struct clone *c, const struct index_entry *entry, size_t *at)
{
	const struct index *had = &c->index;

	for (; *at < had->n; ++*at) {
		const struct index_entry *old = &had->v[*at];

		if (oid_same(&old->id, &entry->id) && old->mode != MODE_GITLINK && !old->skip_worktree) {
			++*at;
			return true;
		}
		if (strcmp(old->path, entry->path) >= 0)
			break;
	}
	return oids_has(&c->history.blobs, &entry->id);
}

int history_add_blobs(struct clone *c, const struct index *x, struct err *e)
{
	AUTO_WORKSHOP struct workshop w = { 0 };
	AUTO_BUF struct buf text = { 0 };
	AUTO_FD int list = -1;
	struct oids missing = { 0 };
	size_t at = 0;
	int status;

	for (const struct index_entry *entry = x->v; entry < x->v + x->n; entry++)
		if (entry->mode != MODE_GITLINK && !(c->partial && entry->skip_worktree) &&
		    !has_blob(c, entry, &at) && !take_loose(c, &entry->id))
			oids_add(&missing, &entry->id);
	if (!missing.n)
		return 0;
	oids_print(&missing, "", &text);
	oids_free(&missing);
	workshop_enter(&w, c->workshop, NULL);
	list = workshop_temporary(&w, e);
	if (list < 0)
		return list;
	status = fd_write_all(list, text.data, text.len);
	lseek(list, 0, SEEK_SET);
	return status < 0 ? err_set(e, status, "write a list of objects in %s", c->workshop)
			  : pack_listed(c, &w, list, e);
}

int history_pack(struct clone *c, const struct history *had, struct err *e)
{
	static const struct history nothing;
	AUTO_WORKSHOP struct workshop w = { 0 };
	AUTO_BUF struct buf revs = { 0 };
	AUTO_BUF struct buf blobs = { 0 };
	AUTO_FD int list = -1;
	struct history *now = &c->history;
	struct oid_hash hash;

	oid_hash_start(&hash, c->id_len);
	oid_hash_add(&hash, buf_str(&c->shallow), c->shallow.len);
	now->shallow = oid_hash_end(&hash);
	oids_sort(&now->tips);
	oids_sort(&now->blobs);
	/* The digests also differ when the object format does. */
	c->history_is_new = !had || !oid_same(&had->shallow, &now->shallow);
	if (c->history_is_new)
		had = &nothing;
	strv_add_all(&now->packs, strv_items(&had->packs));
	print_missing(&now->tips, &had->tips, &revs);
	/* An old tip of a partial clone does not vouch for its blobs, so those go past the walk. */
	print_missing(&now->blobs, &had->blobs, c->partial ? &blobs : &revs);
	if (!revs.len && !blobs.len)
		return 0;
	if (lacks_trees(c))
		oids_print(&now->tips, "", &revs);
	else
		oids_print(&had->tips, "^", &revs);
	workshop_enter(&w, c->workshop, NULL);
	list = workshop_list(&w, c, &revs, &blobs, e);
	return list < 0 ? list : pack_listed(c, &w, list, e);
}

/* Moves a file of the workshop to the guest; NULL stands for an empty one. */
static int send_object_file(const char *from, const char *to, struct files *guest, struct err *e)
{
	struct entry entry = { ENTRY_FILE, 0444, clock_now(), 0, to };
	AUTO_FD int fd = -1;
	struct stat st;

	if (!from)
		return files_store_data(guest, &entry, "", 0, e);
	fd = open(from, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &st) < 0)
		return err_set(e, -errno, "open %s", from);
	unlink(from);
	entry.size = (uint64_t)st.st_size;
	return files_store_fd(guest, &entry, fd, e);
}

static int send_part(const struct clone *c, const char *name, const char *ending, struct files *guest,
		     struct err *e)
{
	AUTO_FREE char *from = xformat("%s/pack-%s.%s", c->workshop, name, ending);
	AUTO_FREE char *to = xformat("%s.git/objects/pack/pack-%s.%s", c->prefix, name, ending);

	return send_object_file(text_is(ending, "promisor") ? NULL : from, to, guest, e);
}

static int send_loose(const struct clone *c, const char *id, struct files *guest, struct err *e)
{
	AUTO_FREE char *from = xformat("%s/loose-%s", c->workshop, id);
	AUTO_FREE char *to = xformat("%s.git/objects/%.2s/%s", c->prefix, id, id + 2);

	return send_object_file(from, to, guest, e);
}

static int send_empty_store(const struct clone *c, struct files *guest, struct err *e)
{
	static const char *const parts[] = { "", "/info", "/pack" };

	for (size_t i = 0; i < COUNT(parts); i++) {
		AUTO_FREE char *path = xformat("%s.git/objects%s", c->prefix, parts[i]);
		struct entry entry = { i ? ENTRY_DIR : ENTRY_GONE, 0755, clock_now(), 0, path };

		if (files_store_data(guest, &entry, NULL, 0, e) < 0)
			return e->code;
	}
	return 0;
}

int history_send(struct clone *c, struct files *guest, struct err *e)
{
	if (c->history_is_new && send_empty_store(c, guest, e) < 0)
		return e->code;
	for (size_t i = 0; i < c->new_packs.n; i++) {
		const char *name = c->new_packs.v[i];

		if (send_part(c, name, "pack", guest, e) < 0 || send_part(c, name, "idx", guest, e) < 0 ||
		    (c->partial && send_part(c, name, "promisor", guest, e) < 0))
			return e->code;
		strv_addf(&c->history.packs, "pack-%s.pack", name);
	}
	for (size_t i = 0; i < c->new_loose.n; i++)
		if (send_loose(c, c->new_loose.v[i], guest, e) < 0)
			return e->code;
	c->history_is_new = false;
	strv_free(&c->new_loose);
	strv_free(&c->new_packs);
	return 0;
}
