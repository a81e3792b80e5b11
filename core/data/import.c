/* import.c: which service a copy is for, and the folder that keeps it. */
#include "data/import.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/fs.h"
#include "base/text.h"
#include "config/services.h"

static const struct service *service_named(const struct services *all, const char *name)
{
	for (size_t i = 0; i < all->n; i++)
		if (text_is(all->v[i].name, name))
			return &all->v[i];
	return NULL;
}

static bool suits(const struct engine *has, const struct engine *copy)
{
	return copy ? has == copy : has != &engine_redis;
}

int import_choose(const struct services *all, const char *wanted, const struct engine **engine, char **name,
		  struct err *e)
{
	const struct service *s = service_named(all, wanted);
	const struct engine *has = s ? s->engine : engine_named(wanted);

	if (has && !suits(has, *engine))
		return err_msg(e, -EINVAL,
			       "the service %s is %s, and this is %s; choose another with --service", wanted,
			       engine_name(has), *engine ? engine_name(*engine) : "SQL");
	*engine = has ?: *engine;
	for (size_t i = 0, search = !s && (!wanted || has); search && i < all->n; i++) {
		if (!suits(all->v[i].engine, *engine))
			continue;
		if (s)
			return err_msg(e, -EINVAL, "it would suit both %s and %s; choose one with --service",
				       s->name, all->v[i].name);
		s = &all->v[i];
	}
	*engine = s ? s->engine : *engine ?: &engine_postgres;
	*name = xstrdup(s ? s->name : wanted ?: engine_name(*engine));
	return 0;
}

/* Of the database that is first, a copy may be kept under either name. */
static bool is_for(const struct service *s, size_t import, const char *database)
{
	AUTO_STRV struct strv names = { 0 };

	service_databases(s, &names);
	return text_is(*s->imports.v[import] ? s->imports.v[import] : names.v[0],
		       *database ? database : names.v[0]);
}

/* An empty file beside a copy says that it was masked. */
static char *mark_of(const char *path)
{
	return xformat("%s.masked", path);
}

bool import_is_masked(const struct services *all, const char *service, const char *database)
{
	const struct service *s = service_named(all, service);

	for (size_t i = 0; s && i < s->imports.n; i += 2) {
		AUTO_FREE char *mark = mark_of(s->imports.v[i + 1]);

		if (is_for(s, i, database) && file_exists(AT_FDCWD, mark))
			return true;
	}
	return false;
}

static int remove_copy(const char *path)
{
	AUTO_FREE char *mark = mark_of(path);

	if (unlink(path) < 0)
		return -errno;
	unlink(mark);
	return 0;
}

static int write_copy(const char *copy, const char *folder, const char *path, struct stat *st, struct err *e)
{
	AUTO_FREE char *temporary = xformat("%s/.new", folder);
	AUTO_FD int from = open(copy, O_RDONLY | O_CLOEXEC), to = -1, lock = -1;
	int r;

	if (from < 0)
		return err_set(e, -errno, "read the copy");
	/* One at a time under one name, so that the next overwrites what a killed one has left. */
	if ((lock = dir_open(AT_FDCWD, folder, e)) < 0)
		return lock;
	flock(lock, LOCK_EX);
	to = open(temporary, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (to < 0)
		return err_set(e, -errno, "create a file in %s", folder);
	r = import_make_portable(from, to, e);
	if (r == 0 && (fsync(to) < 0 || fstat(to, st) < 0 || rename(temporary, path) < 0))
		r = err_set(e, -errno, "store %s", path);
	if (r < 0)
		unlink(temporary);
	return r;
}

int64_t import_store(const char *root, const struct services *all, const char *service,
		     const struct engine *engine, const char *database, const char *copy, bool masked,
		     struct err *e)
{
	AUTO_FREE char *folder = imports_folder(root), *name = import_name(service, engine, database);
	AUTO_FREE char *path = xformat("%s/%s", folder, name), *mark = mark_of(path);
	const struct service *s = service_named(all, service);
	struct stat st = { 0 };

	/* In this order, a crash leaves no masked copy without its mark. */
	if (dir_make(AT_FDCWD, folder, 0700, e) < 0 ||
	    (masked && file_replace(AT_FDCWD, mark, "", 0, 0600, e) < 0) ||
	    write_copy(copy, folder, path, &st, e) < 0)
		return e->code;
	if (!masked)
		unlink(mark);
	for (size_t i = 0; s && i < s->imports.n; i += 2)
		if (is_for(s, i, database) && !text_is(s->imports.v[i + 1], path))
			remove_copy(s->imports.v[i + 1]);
	return st.st_size;
}

int import_remove(const char *root, const struct services *all, const char *service, const char *database,
		  struct strv *removed, struct err *e)
{
	AUTO_FREE char *folder = imports_folder(root);
	int r;

	for (size_t i = 0; i < all->n; i++) {
		const struct service *s = &all->v[i];

		for (size_t k = 0; (!service || text_is(s->name, service)) && k < s->imports.n; k += 2) {
			if (database && !is_for(s, k, database))
				continue;
			r = remove_copy(s->imports.v[k + 1]);
			if (r < 0)
				return err_set(e, r, "remove %s", s->imports.v[k + 1]);
			strv_add(removed, s->name);
		}
	}
	strv_sort(removed);
	/* With it go those whose service has another engine by now. */
	r = service || database ? 0 : tree_remove(AT_FDCWD, folder);
	return r < 0 ? err_set(e, r, "remove %s", folder) : 0;
}
