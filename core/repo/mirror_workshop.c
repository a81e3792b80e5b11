#include "repo/mirror.h"

static int put_file(int dir, const char *name, const struct buf *body, struct err *e)
{
	AUTO_FD int fd = body->len ? openat(dir, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600) : -1;
	int status = !body->len ? 0 : fd < 0 ? -errno : fd_write_all(fd, body->data, body->len);

	return status < 0 ? err_set(e, status, "write the private git file %s", name) : 0;
}

int workshop_make(const struct clone *c, const char *dir, struct err *e)
{
	AUTO_BUF struct buf config = { 0 };
	AUTO_BUF struct buf head = { 0 };
	AUTO_BUF struct buf borrowed = { 0 };
	AUTO_FD int fd = -1;

	tree_remove(AT_FDCWD, dir);
	if (dir_make(AT_FDCWD, dir, 0700, e) < 0)
		return e->code;
	fd = dir_open(AT_FDCWD, dir, e);
	if (fd < 0)
		return fd;
	config_for_workshop(c, &config);
	buf_puts(&head, "ref: refs/heads/none\n");
	buf_putc(&borrowed, '"');
	for (const char *p = c->common_dir; *p; p++)
		buf_printf(&borrowed, strchr("\"\\\n", *p) ? "\\%03o" : "%c", *p);
	buf_puts(&borrowed, "/objects\"\n");
	/* A quarantine lies two folders down in the workshop. */
	if (c->has_copies && !text_is(dir, c->workshop))
		buf_puts(&borrowed, "../../../objects\n");
	if (dir_make(fd, "objects/info", 0700, e) < 0 || dir_make(fd, "objects/pack", 0700, e) < 0 ||
	    dir_make(fd, "refs", 0700, e) < 0 || dir_make(fd, "info", 0700, e) < 0 ||
	    put_file(fd, "HEAD", &head, e) < 0 || put_file(fd, "config", &config, e) < 0 ||
	    put_file(fd, "objects/info/alternates", &borrowed, e) < 0 ||
	    put_file(fd, "shallow", &c->shallow, e) < 0 || put_file(fd, "info/exclude", &c->exclude, e) < 0 ||
	    put_file(fd, "info/attributes", &c->attributes, e) < 0)
		return e->code;
	return put_file(fd, "info/user-attributes", &c->user_attributes, e);
}

void workshop_set(struct workshop *w, const char *name, const char *value)
{
	strv_setenv(&w->env, name, value);
	w->git.env = strv_items(&w->env);
}

void workshop_enter(struct workshop *w, const char *dir, const char *tree)
{
	w->git.dir = tree ? tree : dir;
	workshop_set(w, "GIT_DIR", dir);
	workshop_set(w, "GIT_WORK_TREE", w->git.dir);
	workshop_set(w, "GIT_CONFIG_GLOBAL", "/dev/null");
	workshop_set(w, "GIT_CONFIG_NOSYSTEM", "1");
}

void workshop_leave(struct workshop *w)
{
	strv_free(&w->env);
}

int workshop_id(const struct git *g, const char *const *args, const struct buf *input, struct oid *out,
		struct err *e)
{
	char id[GIT_ID_MAX + 1];

	if (git_id(g, args, input, id, e) < 0)
		return e->code;
	oid_parse(id, strlen(id), out);
	return 0;
}

int workshop_temporary(const struct workshop *w, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/temporary-XXXXXX", w->git.dir);
	int fd = mkostemp(path, O_CLOEXEC);

	if (fd < 0)
		return err_set(e, -errno, "create %s", path);
	unlink(path);
	return fd;
}

int workshop_list(const struct workshop *w, const struct clone *c, const struct buf *revs,
		  const struct buf *more, struct err *e)
{
	AUTO_FD int list = workshop_temporary(w, e);
	struct git git = w->git;
	int status;

	if (list < 0)
		return list;
	git.out = list;
	/* An id from an old template may since have been pruned. */
	if (git_check(&git,
		      ARGV("rev-list", "--objects", "--ignore-missing",
			   c->partial ? "--missing=allow-any" : "--missing=error", "--stdin"),
		      revs, NULL, e) < 0)
		return e->code;
	status = more ? fd_write_all(list, more->data, more->len) : 0;
	if (status < 0)
		return err_set(e, status, "write a list of objects in %s", git.dir);
	lseek(list, 0, SEEK_SET);
	return fd_take(&list);
}

int workshop_pack_new(const struct workshop *w, const struct clone *c, const struct buf *revs, struct err *e)
{
	AUTO_FD int list = workshop_list(w, c, revs, NULL, e);
	AUTO_FD int pack = list < 0 ? list : workshop_temporary(w, e);
	struct git git = w->git;

	if (pack < 0)
		return pack;
	git.in = list;
	git.out = pack;
	if (git_check(&git,
		      ARGV("pack-objects", "-q", "--local", "--window=0", "--delta-base-offset", "--stdout"),
		      NULL, NULL, e) < 0)
		return e->code;
	lseek(pack, 0, SEEK_SET);
	return fd_take(&pack);
}
