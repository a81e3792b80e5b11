/* A mirror that outlives its process. Its folder holds:
 *   state        records, each "KEY VALUE" and a NUL; a reader skips a key that it does not know
 *   objects-N    the objects of repository N, as hard links where that is possible
 *   snapshot-*   the base's ignore rules
 * The records from "clone" on are about that repository.
 *
 * A mirror's own scratch folder has the objects and the snapshots already, so a note of the base is just
 * `state`. It may lack the base's tree, and then has "dirty" files. `edits` has the files that have changed
 * since. */
#include <inttypes.h>

#include "repo/mirror_live.h"

#define FORMAT "wks suspended mirror "

static const char version[] = "1";

enum { STATE_MAX = 1 << 30, EDITS_MAX = 500 };

static const char *const kind_names[] = {
	[ITEM_CLEAN] = "file",    [ITEM_DIRTY] = "dirty",     [ITEM_EXTRA] = "extra",
	[ITEM_ABSENT] = "absent", [ITEM_GITLINK] = "gitlink", [ITEM_DROPPED] = "dropped"
};

static void put(struct buf *out, const char *key, const char *value)
{
	if (!value)
		return;
	buf_printf(out, "%s %s", key, value);
	buf_putc(out, '\0');
}

/* With dir NULL, it is for a note. */
static int put_item(const struct mirror *m, const struct item *item, const char *dir, struct buf *out,
		    struct err *e)
{
	/* With the base's tree made, it no longer matters whether a file was dirty. */
	const bool dirty = item->kind == ITEM_DIRTY && !m->held.clones[item->clone]->base_tree.len;
	const enum item_kind kind = item->kind == ITEM_DIRTY && !dirty ? ITEM_CLEAN : item->kind;
	const uint64_t rules = dirty || text_is(path_base(item->path), ".gitignore") ? item->snapshot : 0;
	AUTO_FREE char *from = NULL, *to = NULL;
	int status;

	buf_printf(out, "%s %x %" PRIx64 " %" PRIx64 " %s %s", kind_names[kind], item->mode, rules,
		   (uint64_t)item->seen.ctime, item->id.len ? oid_text(&item->id).s : "-", item->path);
	buf_putc(out, '\0');
	put(out, "target", dirty ? item->body : NULL);
	if (!rules || !dir)
		return 0;
	from = snapshot_path(m->scratch, rules);
	to = snapshot_path(dir, rules);
	status = link_or_copy(from, AT_FDCWD, to);
	return status < 0 && status != -EEXIST ? err_set(e, status, "copy %s to %s", from, dir) : 0;
}

static int keep_objects(struct mirror *m, struct clone *c, const char *dir, struct err *e)
{
	AUTO_FREE char *own = xformat("%s/objects", c->workshop),
		       *kept = xformat("%s/objects-%u", dir, c->number);

	if (base_make(m, c, e) < 0)
		return e->code;
	if (!c->copies_suffice && c->common_dir) {
		AUTO_FREE char *users = xformat("%s/objects", c->common_dir);

		c->has_copies = true;
		if (objects_share(users, own, e) < 0)
			return e->code;
		c->copies_suffice = true;
	}
	return dir_make(AT_FDCWD, kept, 0700, e) < 0 ? e->code : objects_share(own, kept, e);
}

static int put_clone(struct mirror *m, struct clone *c, const char *dir, struct buf *out, struct err *e)
{
	AUTO_FREE char *parent = xformat("%x", c->parent);

	if (dir && keep_objects(m, c, dir, e) < 0)
		return e->code;
	put(out, "clone", c->prefix);
	put(out, c->is_submodule ? "submodule-of" : "inside", parent);
	put(out, "base", c->base_tree.len ? oid_text(&c->base_tree).s : NULL);
	put(out, "head", c->head.len ? oid_text(&c->head).s : NULL);
	put(out, "head-ref", c->head_ref);
	put(out, "shallow", c->shallow.data);
	put(out, "exclude", c->exclude.data);
	put(out, "attributes", c->attributes.data);
	put(out, "user-attributes", c->user_attributes.data);
	for (size_t i = 0; i < c->history.tips.n; i++)
		put(out, "tip", oid_text(&c->history.tips.v[i]).s);
	for (size_t i = 0; i < c->history.packs.n; i++)
		put(out, "pack", c->history.packs.v[i]);
	for (size_t i = 0; i < m->held.files.n; i++) {
		const struct item *item = &m->held.files.v[i];

		if (item->clone == c->number && item->kind != ITEM_DROPPED &&
		    put_item(m, item, dir, out, e) < 0)
			return e->code;
	}
	return 0;
}

static void put_time(const struct mirror *m, struct buf *out)
{
	AUTO_FREE char *time = xformat("%" PRIx64, (uint64_t)m->sync_time);

	put(out, "time", time);
}

static int write_state(struct mirror *m, const char *dir, struct err *e)
{
	AUTO_FREE char *file = xformat("%s/state", dir ?: m->scratch);
	AUTO_BUF struct buf out = { 0 };

	if (!m->synced)
		return err_msg(e, -EINVAL, "the sandbox never got the working tree");
	buf_printf(&out, FORMAT "%s", version);
	buf_putc(&out, '\0');
	put_time(m, &out);
	put(&out, "earlier", m->earlier);
	for (size_t i = 0; i < m->rebased.n; i++)
		put(&out, "rebased", m->rebased.v[i]);
	for (size_t i = 0; i < m->held.count; i++)
		if (put_clone(m, m->held.clones[i], dir, &out, e) < 0)
			return e->code;
	put(&out, "end", "");
	return file_replace(AT_FDCWD, file, out.data, out.len, 0600, e);
}

int mirror_suspend(struct mirror *m, const char *dir, struct err *e)
{
	return dir_make(AT_FDCWD, dir, 0700, e) < 0 ? e->code : write_state(m, dir, e);
}

static int write_edits(const struct mirror *m, const char *file, struct err *e)
{
	AUTO_BUF struct buf out = { 0 };

	put_time(m, &out);
	for (size_t i = 0; i < m->edited.n; i++) {
		const struct item *item = manifest_find(&m->held.files, m->edited.v[i]);

		if (item && put_item(m, item, NULL, &out, e) < 0)
			return e->code;
	}
	return file_replace(AT_FDCWD, file, out.data, out.len, 0600, e);
}

int mirror_note_base(struct mirror *m, struct err *e)
{
	AUTO_FREE char *edits = xformat("%s/edits", m->scratch);

	if (m->base_noted && m->edits_noted)
		return 0;
	strv_sort(&m->edited);
	m->base_noted &= m->edited.n <= EDITS_MAX;
	if (!m->base_noted) {
		strv_free(&m->edited);
		if (write_state(m, NULL, e) < 0)
			return e->code;
		unlink(edits);
	} else if (write_edits(m, edits, e) < 0) {
		return e->code;
	}
	m->base_noted = m->edits_noted = true;
	return 1;
}

static uint64_t take_number(const char **text)
{
	char *end;
	const uint64_t number = strtoull(*text, &end, 16);

	*text = end + (*end == ' ');
	return number;
}

static bool take_item(struct manifest *files, const struct clone *c, enum item_kind kind, const char *text)
{
	struct item item = { .kind = kind, .clone = c->number };
	size_t len;

	item.mode = (uint32_t)take_number(&text);
	item.snapshot = take_number(&text);
	item.seen.ctime = (int64_t)take_number(&text);
	len = strcspn(text, " ");
	if (!text[len] || (*text != '-' && !oid_parse(text, len, &item.id)) ||
	    !path_is_plain(text + len + 1) || !text_after(text + len + 1, c->prefix))
		return false;
	item.path = xstrdup(text + len + 1);
	manifest_add(files, &item);
	return true;
}

/* Takes the records that are about files, and passes over the others. */
static bool take_file_record(struct manifest *files, const struct clone *c, const char *key,
			     const char *value)
{
	for (size_t kind = 0; kind < COUNT(kind_names); kind++)
		if (text_is(key, kind_names[kind]))
			return take_item(files, c, (enum item_kind)kind, value);
	if (text_is(key, "target") && files->n && !files->v[files->n - 1].body)
		files->v[files->n - 1].body = xstrdup(value);
	return true;
}

static bool take_clone_record(struct mirror *m, struct clone *c, const char *key, const char *value)
{
	struct oid id;

	if (text_is(key, "base"))
		return oid_parse(value, strlen(value), &c->base_tree);
	if (text_is(key, "head"))
		return oid_parse(value, strlen(value), &c->head);
	if (text_is(key, "submodule-of") || text_is(key, "inside")) {
		c->is_submodule = text_is(key, "submodule-of");
		c->parent = (uint32_t)take_number(&value);
	} else if (text_is(key, "tip")) {
		if (!oid_parse(value, strlen(value), &id))
			return false;
		oids_add(&c->history.tips, &id);
	} else if (text_is(key, "pack")) {
		strv_add(&c->history.packs, value);
	} else if (text_is(key, "head-ref") && !c->head_ref) {
		c->head_ref = xstrdup(value);
	} else if (text_is(key, "shallow")) {
		buf_puts(&c->shallow, value);
	} else if (text_is(key, "exclude")) {
		buf_puts(&c->exclude, value);
	} else if (text_is(key, "attributes")) {
		buf_puts(&c->attributes, value);
	} else if (text_is(key, "user-attributes")) {
		buf_puts(&c->user_attributes, value);
	}
	return take_file_record(&m->held.files, c, key, value);
}

static bool take_record(struct mirror *m, const char *key, const char *value)
{
	if (text_is(key, "clone"))
		workspace_add(&m->held, value);
	else if (m->held.count)
		return take_clone_record(m, m->held.clones[m->held.count - 1], key, value);
	else if (text_is(key, "time"))
		m->sync_time = (int64_t)take_number(&value);
	else if (text_is(key, "earlier") && !m->earlier)
		m->earlier = xstrdup(value);
	else if (text_is(key, "rebased"))
		strv_add(&m->rebased, value);
	return true;
}

static bool is_sound(const struct workspace *w, const struct clone *c)
{
	const char *path = c->parent < c->number ? text_after(c->prefix, w->clones[c->parent]->prefix) : NULL;

	return c->number ? path && text_ends(path, "/") : !*c->prefix;
}

bool suspended_parse(const char *data, size_t len, struct mirror *m)
{
	AUTO_STRV struct strv records = { 0 };

	strv_split(&records, data, len, '\0');
	if (records.n < 2 || !text_is(text_after(records.v[0], FORMAT), version) ||
	    !text_is(records.v[records.n - 1], "end "))
		return false;
	for (size_t i = 1; i < records.n; i++) {
		char *value = records.v[i];
		const char *key = strsep(&value, " ");

		if (!value || !take_record(m, key, value))
			return false;
	}
	manifest_sort(&m->held.files);
	for (size_t i = 0; i < m->held.count; i++) {
		oids_sort(&m->held.clones[i]->history.tips);
		if (!is_sound(&m->held, m->held.clones[i]))
			return false;
	}
	return m->held.count > 0;
}

static int read_edits(struct mirror *m, const char *dir, struct err *e)
{
	AUTO_FREE char *file = xformat("%s/edits", dir);
	AUTO_STRV struct strv records = { 0 };
	AUTO_BUF struct buf data = { 0 };
	struct manifest edits = { 0 };
	bool sound = true;

	if (file_read(AT_FDCWD, file, STATE_MAX, &data, e) < 0)
		return e->code == -ENOENT ? 0 : e->code;
	strv_split(&records, buf_str(&data), data.len, '\0');
	for (size_t i = 0; sound && i < records.n; i++) {
		char *value = records.v[i];
		const char *key = strsep(&value, " ");

		sound = value && take_file_record(&edits, m->held.clones[0], key, value);
		if (sound && text_is(key, "time"))
			m->sync_time = (int64_t)strtoull(value, NULL, 16);
	}
	for (size_t i = 0; i < edits.n; i++)
		edits.v[i].clone = workspace_owner(&m->held, edits.v[i].path)->number;
	manifest_sort(&edits);
	manifest_merge(&m->held.files, &edits);
	return sound && records.n ? 0 : err_msg(e, -EBADMSG, "%s is damaged", file);
}

static int revive_clone(const struct mirror *m, struct clone *c, const char *dir, bool noted, struct err *e)
{
	AUTO_FREE char *kept = xformat(noted ? "%s/workshop-%u/objects" : "%s/objects-%u", dir, c->number),
		       *own = NULL;
	const int found = clone_locate(m, c, e);

	if (found < 0 || (found && workshop_make(c, c->workshop, e) < 0))
		return e->code;
	if (!found)
		mirror_note(m, "the repository in %s is gone here, so the run's changes in it are not saved",
			    c->prefix);
	own = xformat("%s/objects", c->workshop);
	c->has_copies = c->copies_suffice = true;
	return dir_make(AT_FDCWD, own, 0700, e) < 0 ? e->code : objects_share(kept, own, e);
}

static int revive(struct mirror *m, const char *dir, bool noted, struct err *e)
{
	AUTO_FREE char *file = xformat("%s/state", dir);
	AUTO_BUF struct buf data = { 0 };
	const char *written;

	if (file_read(AT_FDCWD, file, STATE_MAX, &data, e) < 0)
		return e->code;
	written = text_after(buf_str(&data), FORMAT);
	if (written && !text_is(written, version))
		return err_msg(e, -ENOTSUP, "%s was written by a newer wks; upgrade to go on with this run",
			       file);
	if (!suspended_parse(buf_str(&data), data.len, m))
		return err_msg(e, -EBADMSG,
			       "%s is damaged; 'wks apply' still has the changes that were saved", file);
	if (noted && read_edits(m, dir, e) < 0)
		return e->code;
	for (size_t i = 0; i < m->held.count; i++)
		if (revive_clone(m, m->held.clones[i], dir, noted, e) < 0)
			return e->code;
	for (size_t i = 0; i < m->held.files.n; i++) {
		const uint64_t rules = m->held.files.v[i].snapshot;
		AUTO_FREE char *from = rules ? snapshot_path(dir, rules) : NULL;
		AUTO_FREE char *to = rules ? snapshot_path(m->scratch, rules) : NULL;
		const int status = rules ? link_or_copy(from, AT_FDCWD, to) : 0;

		if (status < 0)
			return err_set(e, status, "copy %s", from);
	}
	m->head = oid_text(&m->held.clones[0]->head);
	m->synced = m->resumed = true;
	m->rescued = noted;
	return 0;
}

static struct mirror *bring_back(const struct mirror_options *options, bool noted, struct err *e)
{
	struct mirror_options plain = *options;
	struct mirror *m;

	plain.saved = NULL;
	plain.watch = false;
	m = mirror_new(&plain, e);
	if (!m || revive(m, options->saved, noted, e) == 0)
		return m;
	mirror_free(m);
	return NULL;
}

struct mirror *mirror_resume(const struct mirror_options *options, struct err *e)
{
	return bring_back(options, false, e);
}

struct mirror *mirror_rescue(const struct mirror_options *options, struct err *e)
{
	return bring_back(options, true, e);
}
