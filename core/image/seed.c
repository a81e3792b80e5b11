#include "image/seed.h"

#include <search.h>

#include "base/fs.h"
#include "base/text.h"
#include "image/deb.h"

enum { TEXT_MAX = 16 << 20, CONTROL_FILES_MAX = 32 };

struct node {
	char *path;
	mode_t type;
};

static int node_order(const void *a, const void *b)
{
	return strcmp(((const struct node *)a)->path, ((const struct node *)b)->path);
}

static void node_free(void *node)
{
	free(((struct node *)node)->path);
	free(node);
}

/* 0 if the path is not there yet. */
static mode_t type_of(const struct seed *seed, const char *path)
{
	struct node **found = tfind(&(struct node){ .path = (char *)path }, &seed->seen, node_order);

	return found ? (*found)->type : 0;
}

static void remember(struct seed *seed, const char *path, mode_t type)
{
	struct node *node = xalloc(sizeof(*node));

	*node = (struct node){ xstrdup(path), type };
	if (!tsearch(node, &seed->seen, node_order))
		abort();
}

/* /bin and its like are symlinks into /usr, so a folder of that name, and all in it, moves there. */
static char *merged_path(const char *path, mode_t type)
{
	static const char *const aliases[] = { "bin", "sbin", "lib", "lib64" };

	for (size_t i = 0; i < COUNT(aliases); i++) {
		const char *rest = text_after(path, aliases[i]);

		if (rest && (*rest == '/' || (!*rest && type == S_IFDIR)))
			return xformat("usr/%s", path);
	}
	return xstrdup(path);
}

static int add_parents(struct seed *seed, const char *path, struct err *e)
{
	for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
		AUTO_FREE char *parent = xstrndup(path, (size_t)(slash - path));
		mode_t type = type_of(seed, parent);

		if (type == S_IFDIR)
			continue;
		if (type)
			return err_msg(e, -EBADMSG, "%.200s lies below %.200s, which is not a folder", path,
				       parent);
		if (tar_add_dir(seed->tar, parent, 0755, e) < 0)
			return e->code;
		remember(seed, parent, S_IFDIR);
	}
	return 0;
}

struct unpack {
	struct seed *seed;
	struct db_package package;
};

static int add_control(void *ctx, const struct deb_entry *entry, struct err *e)
{
	struct db_files *control = &((struct unpack *)ctx)->package.control;
	struct buf *text;

	if (!*entry->path)
		return 0;
	if (entry->type != S_IFREG || strpbrk(entry->path, "/.") || control->n >= CONTROL_FILES_MAX)
		return err_msg(e, -EBADMSG, "%.200s is no control file that dpkg knows", entry->path);
	text = db_file(control, entry->path, arc.archive_entry_perm(entry->header) & 0755);
	buf_cut(text, 0);
	return tar_slurp(entry->from, TEXT_MAX, text, e);
}

static int add_entry(void *ctx, const struct deb_entry *entry, struct err *e)
{
	AUTO_FREE char *path = merged_path(entry->path, entry->type);
	AUTO_FREE char *link = entry->link ? merged_path(entry->link, S_IFREG) : NULL;
	AUTO_BUF struct buf content = { 0 };
	struct unpack *u = ctx;
	struct seed *seed = u->seed;
	bool conffile = entry->type == S_IFREG && db_is_conffile(&u->package, entry->path);

	if (strchr(path, '\n'))
		return err_msg(e, -EBADMSG, "dpkg cannot record a name with a newline, as in %.200s", path);
	if (conffile && tar_slurp(entry->from, TEXT_MAX, &content, e) < 0)
		return e->code;
	db_add_path(&u->package, entry->path, conffile ? &content : NULL);
	if (!*path || type_of(seed, path))
		return 0;
	if (entry->type != S_IFREG && entry->type != S_IFDIR && entry->type != S_IFLNK)
		return err_msg(e, -EBADMSG, "%.200s is not a file, a folder or a link", path);
	if (link && type_of(seed, link) != S_IFREG)
		return err_msg(e, -EBADMSG, "%.200s is a hard link to %.200s, which is not a file", path,
			       link);
	if (add_parents(seed, path, e) < 0)
		return e->code;
	remember(seed, path, entry->type);
	arc.archive_entry_set_pathname(entry->header, path);
	if (link)
		arc.archive_entry_set_hardlink(entry->header, link);
	if (conffile)
		return tar_put(seed->tar, entry->header, &content, e);
	return tar_copy(seed->tar, entry->from, entry->header, e);
}

int seed_add_package(struct seed *seed, int deb, struct err *e)
{
	struct unpack u = { .seed = seed };
	int status = deb_walk_control(deb, add_control, &u, e);

	if (status == 0)
		status = deb_walk(deb, add_entry, &u, e);
	if (status == 0)
		status = db_record(&seed->db, &u.package, e);
	db_package_free(&u.package);
	return status;
}

int seed_finish(struct seed *seed, struct err *e)
{
	for (size_t i = 0; i < seed->db.n; i++) {
		const struct db_file *file = &seed->db.v[i];
		AUTO_FREE char *path = xformat("var/lib/dpkg/%s", file->name);

		if (type_of(seed, path))
			return err_msg(e, -EBADMSG, "a package holds %s, which is dpkg's own", path);
		if (add_parents(seed, path, e) < 0 ||
		    tar_add_bytes(seed->tar, path, file->mode, file->text.data, file->text.len, e) < 0)
			return e->code;
	}
	return 0;
}

void seed_free(struct seed *seed)
{
	tdestroy(seed->seen, node_free);
	seed->seen = NULL;
	db_files_free(&seed->db);
}
