/* Files become objects: they are laid out in a private folder and added to the workshop's index. */
#include "repo/mirror.h"

enum { FOLDER_COST = 4096 };

static void replace_list(struct strv *list, struct strv *with)
{
	strv_free(list);
	*list = *with;
	*with = (struct strv){ 0 };
}

static int open_made(const char *dir, struct err *e)
{
	return dir_make(AT_FDCWD, dir, 0700, e) < 0 ? e->code : dir_open(AT_FDCWD, dir, e);
}

/* Makes and opens the folder that is to hold path, through no symlink, and frees the name in it.
 * New folders are paid for from *left, if given, or deep empty trees could fill the disk. */
static int make_room(int top, const char *path, uint64_t *left)
{
	AUTO_STRV struct strv parts = { 0 };
	AUTO_FD int dir = fcntl(top, F_DUPFD_CLOEXEC, 0);

	strv_split(&parts, path, strlen(path), '/');
	for (size_t i = 0; i + 1 < parts.n; i++) {
		const bool made = mkdirat(dir, parts.v[i], 0700) == 0;
		int inner;

		if (!made && errno != EEXIST)
			return -errno;
		if (made && left && *left < FOLDER_COST)
			return -EFBIG;
		if (made && left)
			*left -= FOLDER_COST;
		inner = openat(dir, parts.v[i], O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
		if (inner < 0)
			return -errno;
		fd_drop(&dir);
		dir = inner;
	}
	if (unlinkat(dir, path_base(path), 0) < 0 && errno != ENOENT)
		return -errno;
	return fd_take(&dir);
}

struct fetch {
	struct harvest *harvest;
	int top;
	bool links;
	struct strv arrived;
};

static int fetch_link(const struct fetch *f, int dir, const char *path, struct err *e)
{
	AUTO_BUF struct buf target = { 0 };

	if (files_body_to_buf(f->harvest->guest, &target, PATH_MAX, e) < 0)
		return e->code;
	if (symlinkat(buf_str(&target), dir, path_base(path)) < 0)
		return err_set(e, -errno, "keep the link %s", path);
	return 0;
}

static int too_large(const struct harvest *h, const char *path, struct err *e)
{
	return err_msg(e, -EFBIG,
		       "the run's changes pass the limit of %s at %s; add large outputs to .gitignore",
		       text_size(h->limit).s, path);
}

static int fetch_file(const struct fetch *f, int dir, const struct entry *entry, struct err *e)
{
	const struct harvest *h = f->harvest;
	AUTO_FD int fd = openat(dir, path_base(entry->path), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
				entry->mode & S_IXUSR ? 0700 : 0600);
	uint64_t size = 0;
	int status;

	if (fd < 0)
		return err_set(e, -errno, "keep %s", entry->path);
	status = entry->size > *h->left ? -EFBIG : files_body_to_fd(h->guest, fd, *h->left, &size, e);
	if (status == -EFBIG)
		return too_large(h, entry->path, e);
	if (status < 0)
		return status;
	*h->left -= size;
	return 0;
}

static int fetch_one(void *ctx, const struct entry *entry, struct err *e)
{
	struct fetch *f = ctx;
	AUTO_FD int dir = -1;

	if (entry->kind != ENTRY_FILE && !(entry->kind == ENTRY_LINK && f->links))
		return 0;
	dir = make_room(f->top, entry->path, f->harvest->left);
	if (dir == -EFBIG)
		return too_large(f->harvest, entry->path, e);
	/* No file system has one path as both a file and a folder, or such a name. */
	if (dir == -ENOTDIR || dir == -ELOOP || dir == -EISDIR || dir == -ENAMETOOLONG)
		return 0;
	if (dir < 0)
		return err_set(e, dir, "keep %s", entry->path);
	if ((entry->kind == ENTRY_LINK ? fetch_link(f, dir, entry->path, e) : fetch_file(f, dir, entry, e)) <
	    0)
		return e->code;
	strv_add(&f->arrived, entry->path);
	return 0;
}

int stage_fetch(struct harvest *h, const char *from, struct strv *paths, const char *dir, bool links,
		struct err *e)
{
	AUTO_FD int top = open_made(dir, e);
	struct fetch f = { h, top, links, { 0 } };
	int status = top < 0 ? top : paths->n ? files_fetch(h->guest, from, paths, fetch_one, &f, e) : 0;

	replace_list(paths, &f.arrived);
	return status;
}

static int place_item(const struct harvest *h, const struct item *item, int top, struct err *e)
{
	const char *path = item->path + strlen(h->clone->prefix);
	AUTO_FREE char *snapshot = snapshot_path(h->mirror->scratch, item->snapshot);
	AUTO_FD int dir = make_room(top, path, NULL);
	int status = dir;

	if (dir >= 0 && item->body)
		status = symlinkat(item->body, dir, path_base(path)) < 0 ? -errno : 0;
	else if (dir >= 0)
		status = link_or_copy(snapshot, dir, path_base(path));
	return status < 0 ? err_set(e, status, "lay out the first version of %s", item->path) : 0;
}

static int drop_matches(const struct harvest *h, const char *rules, struct strv *paths, struct err *e)
{
	AUTO_WORKSHOP struct workshop w = { 0 };
	AUTO_BUF struct buf in = { 0 };
	AUTO_BUF struct buf out = { 0 };
	struct strv kept = { 0 };
	size_t at = 0;
	int status;

	if (!paths->n)
		return 0;
	workshop_enter(&w, h->clone->workshop, rules);
	/* check-ignore refuses literal pathspecs; "./" keeps a leading colon from meaning anything. */
	workshop_set(&w, "GIT_LITERAL_PATHSPECS", "0");
	workshop_set(&w, "GIT_FLUSH", "0");
	for (size_t i = 0; i < paths->n; i++) {
		buf_printf(&in, "./%s", paths->v[i]);
		buf_putc(&in, '\0');
	}
	status = git_run(&w.git, ARGV("check-ignore", "--no-index", "-z", "--stdin"), &in, &out, e);
	if (status != 0 && status != 1)
		return e->code;
	for (size_t i = 0; i < paths->n; i++)
		if (at < out.len && text_is(text_after(out.data + at, "./"), paths->v[i]))
			at += strlen(out.data + at) + 1;
		else
			strv_add(&kept, paths->v[i]);
	replace_list(paths, &kept);
	return 0;
}

static bool is_rules(const char *path)
{
	return text_is(path_base(path), ".gitignore");
}

int stage_drop_ignored(struct harvest *h, struct strv *paths, struct err *e)
{
	AUTO_FREE char *rules = xformat("%s/rules", h->dir);
	AUTO_STRV struct strv changed = { 0 };
	AUTO_FD int top = open_made(rules, e);
	const struct manifest *base = &h->mirror->held.files;

	if (top < 0)
		return top;
	for (size_t i = 0; i < base->n; i++)
		if (base->v[i].clone == h->clone->number && base->v[i].snapshot &&
		    is_rules(base->v[i].path) && place_item(h, &base->v[i], top, e) < 0)
			return e->code;
	for (size_t i = 0; i < h->written.n; i++)
		if (is_rules(h->written.v[i]))
			strv_add(&changed, h->written.v[i]);
	if (drop_matches(h, rules, paths, e) < 0)
		return e->code;
	if (!paths->n || !changed.n)
		return 0;
	if (stage_fetch(h, h->guest_top, &changed, rules, false, e) < 0)
		return e->code;
	return drop_matches(h, rules, paths, e);
}

void stage_line(struct buf *out, const struct clone *c, uint32_t mode, const struct oid *id, const char *path)
{
	const struct oid none = { .len = (uint8_t)c->id_len };

	buf_printf(out, "%o %s\t%s", mode, oid_text(mode ? id : &none).s, path);
	buf_putc(out, '\0');
}

static int in_workshop(const struct harvest *h, const char *tree, const char *const *args,
		       const struct buf *in, struct buf *out, struct err *e)
{
	AUTO_WORKSHOP struct workshop w = { 0 };

	workshop_enter(&w, h->clone->workshop, tree);
	return git_check(&w.git, args, in, out, e);
}

int stage_lines(const struct harvest *h, const struct buf *lines, struct err *e)
{
	return lines->len ? in_workshop(h, NULL, ARGV("update-index", "-z", "--index-info"), lines, NULL, e)
			  : 0;
}

/* Runs one of the user's clean filters. It starts in the user's own working tree and gets only the bytes,
 * since a filter such as "./clean.sh" would otherwise be the guest's to replace. */
static int add_filtered(const struct harvest *h, const char *dir, const char *path, const char *filter,
			struct buf *lines, struct err *e)
{
	AUTO_FREE char *file = xformat("%s/%s", dir, path);
	AUTO_FREE char *rule = xformat("* filter=%s\n", filter);
	AUTO_FREE char *rule_file = xformat("%s/filter", h->dir);
	AUTO_FREE char *setting = xformat("core.attributesFile=%s", rule_file);
	AUTO_FREE char *objects = xformat("GIT_OBJECT_DIRECTORY=%s/objects", h->clone->workshop);
	AUTO_FREE char *as = xformat("--path=%s", path);
	AUTO_FD int fd = open(file, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	struct git git = { h->clone->top, ARGV(objects), .in = fd };
	struct stat st;
	struct oid id;

	if (fd < 0 || fstat(fd, &st) < 0)
		return err_set(e, -errno, "open %s", file);
	if (file_replace(AT_FDCWD, rule_file, rule, strlen(rule), 0600, e) < 0 ||
	    workshop_id(&git,
			ARGV("-c", setting, "-c", "core.safecrlf=false", "hash-object", "-w", "--stdin", as),
			NULL, &id, e) < 0)
		return e->code;
	stage_line(lines, h->clone, st.st_mode & S_IXUSR ? MODE_PROGRAM : MODE_FILE, &id, path);
	return 0;
}

/* Adds the paths that have a filter, and leaves the others in the list. */
static int add_all_filtered(const struct harvest *h, const char *dir, struct buf *list, struct err *e)
{
	AUTO_BUF struct buf out = { 0 };
	AUTO_BUF struct buf lines = { 0 };

	if (in_workshop(h, dir, ARGV("check-attr", "-z", "--stdin", "filter"), list, &out, e) < 0)
		return e->code;
	buf_cut(list, 0);
	for (size_t at = 0; at < out.len;) {
		const char *field[3];
		struct err why;

		for (size_t i = 0; i < COUNT(field); i++) {
			field[i] = at < out.len ? out.data + at : "";
			at += strlen(field[i]) + 1;
		}
		if (config_has_filter(h->clone, field[2])) {
			if (add_filtered(h, dir, field[0], field[2], &lines, &why) == 0)
				continue;
			if (harvest_must_stop(&why, e))
				return e->code;
			if (why.code != -ELOOP)
				mirror_note(h->mirror, "%s is saved without its filter '%s': %s", field[0],
					    field[2], why.msg);
		}
		buf_add(list, field[0], strlen(field[0]) + 1);
	}
	return stage_lines(h, &lines, e);
}

int stage_add(struct harvest *h, const char *dir, const struct strv *paths, struct err *e)
{
	const char *const *add = ARGV("update-index", "--add", "--replace", "-z", "--stdin");
	AUTO_FREE char *attributes = xformat("%s/info/attributes", h->clone->workshop);
	AUTO_FREE char *plain = xformat("%s* -working-tree-encoding\n", buf_str(&h->clone->attributes));
	AUTO_BUF struct buf list = { 0 };

	for (size_t i = 0; i < paths->n; i++)
		buf_add(&list, paths->v[i], strlen(paths->v[i]) + 1);
	if (list.len && config_has_filter(h->clone, NULL) && add_all_filtered(h, dir, &list, e) < 0)
		return e->code;
	if (!list.len || in_workshop(h, dir, add, &list, NULL, e) == 0)
		return 0;
	if (e->code == -ENOSPC)
		return e->code;
	/* One file that is not in its declared encoding must not cost the run all its changes. */
	mirror_note(h->mirror, "saving the files without a change of encoding, after: %s", e->msg);
	if (file_replace(AT_FDCWD, attributes, plain, strlen(plain), 0600, e) < 0)
		return e->code;
	return in_workshop(h, dir, add, &list, NULL, e);
}

int stage_write_tree(const struct harvest *h, struct oid *tree, struct err *e)
{
	AUTO_WORKSHOP struct workshop w = { 0 };

	workshop_enter(&w, h->clone->workshop, NULL);
	return workshop_id(&w.git, ARGV("write-tree", h->clone->partial ? "--missing-ok" : NULL), NULL, tree,
			   e);
}

static int make_base(struct harvest *h, struct err *e)
{
	const struct manifest *base = &h->mirror->held.files;
	struct clone *c = h->clone;
	AUTO_FREE char *dir = xformat("%s/base", h->dir);
	AUTO_FREE char *index_path = xformat("%s/index", c->workshop);
	AUTO_INDEX struct index index = { 0 };
	AUTO_STRV struct strv dirty = { 0 };
	AUTO_BUF struct buf bytes = { 0 };
	AUTO_FD int top = open_made(dir, e);

	if (top < 0)
		return top;
	for (size_t i = 0; i < base->n; i++) {
		const struct item *item = &base->v[i];
		char *path;

		if (item->clone != c->number || item->kind == ITEM_EXTRA || item->kind == ITEM_DROPPED)
			continue;
		path = item->path + strlen(c->prefix);
		/* A dirty file starts as its staged blob, whose line endings git consults. */
		if (item->id.len)
			index_add(&index,
				  &(struct index_entry){ .path = path, .id = item->id, .mode = item->mode });
		if (item->kind != ITEM_DIRTY)
			continue;
		if (place_item(h, item, top, e) < 0)
			return e->code;
		strv_add(&dirty, path);
	}
	index_write(&index, c->id_len, &bytes);
	if (file_replace(AT_FDCWD, index_path, bytes.data, bytes.len, 0600, e) < 0 ||
	    stage_add(h, dir, &dirty, e) < 0)
		return e->code;
	return stage_write_tree(h, &c->base_tree, e);
}

int stage_base(struct harvest *h, struct err *e)
{
	if (!h->clone->base_tree.len && make_base(h, e) < 0)
		return e->code;
	return in_workshop(h, NULL, ARGV("read-tree", oid_text(&h->clone->base_tree).s), NULL, NULL, e);
}
