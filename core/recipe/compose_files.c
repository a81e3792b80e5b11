/* compose_files.c: which files a Compose project may read. */
#include <stdarg.h>
#include <stdio.h>

#include "base/fs.h"
#include "base/text.h"
#include "recipe/compose_state.h"
#include "repo/git.h"

enum { FILES_MAX = 256, WARNINGS_MAX = 20 };

const char *compose_shown(const struct compose *c, const char *path)
{
	const char *rest = path_below(path, c->query->root);

	return rest && *rest ? rest + 1 : path;
}

/* Returns git's status: 0 if it ignores the file, and 1 if not. */
static int ask_git(const char *dir, const char *path, struct err *e)
{
	const struct git git = { .dir = dir, .env = ARGV("GIT_LITERAL_PATHSPECS") };
	AUTO_FREE char *literal = xformat("./%s", path);

	return git_run(&git, ARGV("check-ignore", "-q", "--", literal), NULL, NULL, e);
}

static bool is_ignored(const char *root, const char *real, const char *relative)
{
	AUTO_FREE char *dir = path_parent(real);
	struct err ignored;
	int status = ask_git(root, relative, &ignored);

	/* Only a submodule answers for the files in it. */
	return (status > 1 ? ask_git(dir, path_base(real), &ignored) : status) != 1;
}

static bool is_included(const struct compose *c, const char *relative)
{
	return c->query->include && globs_cover(c->query->include, relative);
}

static int hide_secrets(const struct compose *c, struct buf *text, struct err *e)
{
	return recipe_hide_secrets(c->query->root, c->query->env, text, e) < 0 ? e->code : FILE_INCLUDED;
}

/* Gives the real path of a file that may be read. Returns as compose_read() does. */
static int admit(const struct compose *c, const char *path, char **real, struct err *e)
{
	const char *shown = compose_shown(c, path), *relative;
	AUTO_FREE char *root = realpath(c->query->root, NULL);

	if (shown != path && !(*real = realpath(path, NULL)))
		return err_set(e, -errno, "read %s", shown);
	relative = root && *real ? path_below(*real, root) : NULL;
	if (!relative || !*relative++ || git_path_is_reserved(relative))
		return err_msg(e, -EXDEV, "%s is outside the repo's files, so it is not read; move it in",
			       shown);
	if (!is_ignored(root, *real, relative))
		return FILE_TRACKED;
	if (is_included(c, relative))
		return FILE_INCLUDED;
	return err_msg(e, -EPERM,
		       "git ignores %s, so it stays outside; name it in the setting `include`, or "
		       "pass --include %s",
		       relative, relative);
}

static int count_file(struct compose *c, const char *path, struct err *e)
{
	if (c->names.n >= FILES_MAX)
		return err_msg(e, -E2BIG, "the Compose project reads more than the limit of %d files",
			       FILES_MAX);
	strv_add(&c->names, compose_shown(c, path));
	return 0;
}

int compose_read(struct compose *c, const char *path, struct buf *out, struct err *e)
{
	AUTO_FREE char *real = NULL;
	const int status = count_file(c, path, e) < 0 ? e->code : admit(c, path, &real, e);

	if (status < 0 || file_read(AT_FDCWD, real, YAML_SIZE_MAX, out, e) < 0)
		return e->code;
	return status == FILE_INCLUDED ? hide_secrets(c, out, e) : FILE_TRACKED;
}

void compose_need(struct compose *c, const char *path, struct json_object *at, struct err *e)
{
	AUTO_FREE char *real = NULL;

	if (count_file(c, path, e) < 0 || admit(c, path, &real, e) == -EPERM)
		compose_defer(c, at, e);
}

void compose_defer(struct compose *c, struct json_object *at, struct err *e)
{
	yaml_blame(at, e);
	if (!c->r->unusable)
		c->r->unusable = xstrdup(e->msg);
	compose_warn(c, "%s", e->msg);
}

void compose_warn(struct compose *c, const char *fmt, ...)
{
	char text[512];
	va_list args;

	va_start(args, fmt);
	(void)vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	if (c->r->warnings.n < WARNINGS_MAX && !strv_has(&c->r->warnings, text))
		strv_add(&c->r->warnings, text);
}
