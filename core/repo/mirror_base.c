/* A base that no longer follows from the scan: its tree, its objects, and the way of a tree to the guest. */
#include "base/clock.h"
#include "repo/gitdir.h"
#include "repo/mirror_live.h"

int clone_locate(const struct mirror *m, struct clone *c, struct err *e)
{
	c->top = xformat("%s/%s", m->root, c->prefix);
	c->workshop = xformat("%s/workshop-%u", m->scratch, c->number);
	c->git_dir = gitdir_of(c->top);
	if (!c->git_dir)
		return c->number ? 0 : err_msg(e, -ENOENT, "the run's repo is no longer at %s", m->root);
	c->common_dir = gitdir_common(c->git_dir);
	return config_read(c, e) < 0 ? e->code : 1;
}

int base_make(struct mirror *m, struct clone *c, struct err *e)
{
	AUTO_FREE char *dir = xformat("%s/harvest", c->workshop);
	const int status = c->base_tree.len
				   ? 0
				   : stage_base(&(struct harvest){ .mirror = m, .clone = c, .dir = dir }, e);

	tree_remove(AT_FDCWD, dir);
	return status;
}

static bool is_hex(const char *name)
{
	return !name[strspn(name, "0123456789abcdef")];
}

static int share_folder(const char *from, const char *to, const char *folder, struct err *e)
{
	AUTO_FREE char *source = xformat("%s/%s", from, folder), *target = xformat("%s/%s", to, folder);
	AUTO_STRV struct strv names = { 0 };
	AUTO_FD int dir = dir_make(AT_FDCWD, target, 0700, e) < 0 ? e->code : dir_open(AT_FDCWD, target, e);

	if (dir < 0)
		return dir;
	dir_list(AT_FDCWD, source, &names);
	for (size_t i = 0; i < names.n; i++) {
		const char *name = names.v[i];
		AUTO_FREE char *path = xformat("%s/%s", source, name);
		const bool wanted = is_hex(name) || text_ends(name, ".pack") || text_ends(name, ".idx") ||
				    text_ends(name, ".promisor");
		const int status = wanted && *name != '.' ? link_or_copy(path, dir, name) : 0;

		if (status < 0 && status != -EEXIST && status != -ENOENT)
			return err_set(e, status, "copy %s to %s", path, target);
	}
	return 0;
}

int objects_share(const char *from, const char *to, struct err *e)
{
	AUTO_STRV struct strv folders = { 0 };
	const int status = dir_list(AT_FDCWD, from, &folders);

	if (status < 0)
		return err_set(e, status, "read %s", from);
	/* "pack" sorts last, so an object that git packs meanwhile is met in one form or the other. */
	for (size_t i = 0; i < folders.n; i++)
		if ((is_hex(folders.v[i]) || text_is(folders.v[i], "pack")) &&
		    share_folder(from, to, folders.v[i], e) < 0)
			return e->code;
	return 0;
}

struct item *clone_item(const struct mirror *m, const struct clone *c, const char *path)
{
	AUTO_FREE char *full = xformat("%s%s", c->prefix, path);

	return manifest_find(&m->held.files, full);
}

/* The base's ignore rules are needed as files. */
static int keep_rules(const struct mirror *m, const struct clone *c, struct item *item, struct err *e)
{
	AUTO_WORKSHOP struct workshop w = { 0 };
	AUTO_BUF struct buf text = { 0 };
	AUTO_FREE char *path = NULL;

	workshop_enter(&w, c->workshop, NULL);
	if (git_check(&w.git, ARGV("cat-file", "blob", oid_text(&item->id).s), NULL, &text, e) < 0)
		return e->code;
	random_bytes(&item->snapshot, sizeof(item->snapshot));
	item->snapshot |= 1;
	path = snapshot_path(m->scratch, item->snapshot);
	return file_replace(AT_FDCWD, path, buf_str(&text), text.len, 0600, e);
}

int base_note(struct mirror *m, const struct clone *c, const char *path, const struct version *v, bool absent,
	      struct manifest *added, struct err *e)
{
	const enum item_kind present = absent ? ITEM_ABSENT : ITEM_CLEAN;
	struct item *item = clone_item(m, c, path);

	if (!item) {
		manifest_add(added, &(struct item){ .path = xformat("%s%s", c->prefix, path) });
		item = &added->v[added->n - 1];
	}
	free(item->body);
	*item = (struct item){ .path = item->path,
			       .kind = v->mode ? present : ITEM_DROPPED,
			       .mode = v->mode,
			       .clone = c->number,
			       .doubtful = true };
	oid_parse(v->id.s, strlen(v->id.s), &item->id);
	if (absent)
		return 0;
	strv_add(&m->rebased, item->path);
	return S_ISREG(v->mode) && text_is(path_base(path), ".gitignore") ? keep_rules(m, c, item, e) : 0;
}

void base_settle(struct mirror *m, struct manifest *added)
{
	for (size_t i = 0; i < added->n; i++)
		manifest_add(&m->held.files, &added->v[i]);
	added->n = 0;
	manifest_free(added);
	manifest_sort(&m->held.files);
	strv_sort(&m->rebased);
}

int tree_edit(const struct clone *c, const char *tree, const struct buf *edits, struct oid_text *out,
	      struct err *e)
{
	AUTO_WORKSHOP struct workshop w = { 0 };
	AUTO_FREE char *index = xformat("%s/edited-index", c->workshop);

	workshop_enter(&w, c->workshop, NULL);
	return index_load(&w.git, index, tree, edits, e) < 0 ? e->code : index_tree(&w.git, index, out, e);
}

static int remove_files(const struct clone *c, const struct strv *paths, struct files *guest, struct err *e)
{
	for (size_t i = 0; i < paths->n; i++) {
		AUTO_FREE char *path = xformat("%s%s", c->prefix, paths->v[i]);

		if (files_store_data(guest, &(struct entry){ .kind = ENTRY_GONE, .path = path }, NULL, 0, e) <
		    0)
			return e->code;
	}
	return 0;
}

static int send_file(const struct clone *c, const char *dir, const char *name, struct files *guest,
		     struct err *e)
{
	AUTO_FREE char *from = xformat("%s/%s", dir, name), *to = xformat("%s%s", c->prefix, name);
	/* With an older time, make would take what the run has built for up to date. */
	struct entry entry = { ENTRY_LINK, 0777, clock_now(), 0, to };
	char target[PATH_MAX];
	const ssize_t len = readlink(from, target, sizeof(target));
	AUTO_FD int fd = -1;
	struct stat st;

	if (len >= 0) {
		entry.size = (uint64_t)len;
		return files_store_data(guest, &entry, target, (size_t)len, e);
	}
	fd = open(from, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &st) < 0)
		return err_set(e, -errno, "open %s", from);
	entry.kind = ENTRY_FILE;
	entry.mode = st.st_mode & S_IXUSR ? 0755 : 0644;
	entry.size = (uint64_t)st.st_size;
	return files_store_fd(guest, &entry, fd, e);
}

static int write_files(const struct clone *c, const char *tree, const struct strv *paths, struct files *guest,
		       struct err *e)
{
	AUTO_FREE char *dir = xformat("%s/outgoing", c->workshop), *into = xformat("--prefix=%s/", dir);
	AUTO_FREE char *index = xformat("%s/edited-index", c->workshop);
	AUTO_FREE char *objects = xformat("GIT_OBJECT_DIRECTORY=%s/objects", c->workshop);
	/* The user's git checks them out, as for an apply, so that line ends and filters are right. */
	const struct git git = { .dir = c->top, .env = ARGV(objects) };
	AUTO_BUF struct buf list = { 0 };
	int status;

	if (!paths->n)
		return 0;
	for (size_t i = 0; i < paths->n; i++)
		buf_add(&list, paths->v[i], strlen(paths->v[i]) + 1);
	status = index_load(&git, index, tree, &(struct buf){ 0 }, e);
	if (status >= 0)
		status =
			index_git(&git, index, ARGV("checkout-index", into, "-z", "--stdin"), &list, NULL, e);
	for (size_t i = 0; status >= 0 && i < paths->n; i++)
		status = send_file(c, dir, paths->v[i], guest, e);
	tree_remove(AT_FDCWD, dir);
	return status;
}

int tree_send(const struct mirror *m, const struct clone *c, const char *tree, const struct strv *removed,
	      const struct strv *written, struct files *guest, struct err *e)
{
	int status;

	if (files_store_begin(guest, m->guest_root, e) < 0)
		return e->code;
	status = remove_files(c, removed, guest, e);
	return files_store_finish(guest, status < 0 ? status : write_files(c, tree, written, guest, e), e);
}
