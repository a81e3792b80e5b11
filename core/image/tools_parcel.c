/* tools_parcel.c: the list of what is carried, and what never is. */
#include "image/tools_parcel.h"

#include <fnmatch.h>

#include "base/fs.h"
#include "base/paths.h"

static bool matches(const char *const *patterns, const char *text, int flags)
{
	for (; patterns && *patterns; patterns++)
		if (fnmatch(*patterns, text, flags) == 0)
			return true;
	return false;
}

static bool is_private(const char *name, mode_t mode)
{
	/* Packages have folders of code with these names. */
	if (!S_ISDIR(mode) &&
	    matches(ARGV("credentials", "credentials.toml", "npmrc", "pip.conf", "*.env"), name, 0))
		return true;
	return matches(ARGV(".env", ".env.*", ".envrc", ".npmrc", ".yarnrc*", ".netrc", ".pypirc", ".git",
			    ".git-credentials", ".gitconfig", ".credentials*", ".ssh", ".aws", ".gnupg",
			    ".cargo"),
		       name, 0);
}

static bool is_above(const char *folder, const char *path)
{
	AUTO_FREE char *real = path ? realpath(path, NULL) : NULL;

	return path_below(real, folder);
}

/* Whether a folder holds more than one program's files. */
static bool is_shared(const struct parcel *p, const char *folder)
{
	const char *home = strv_getenv(p->query->env, "HOME");

	return !strchr(folder + 1, '/') || is_above(folder, home ? home : home_dir()) ||
	       is_above(folder, p->query->root) || text_ends(folder, "/.local/lib") ||
	       text_ends(folder, "/.local/bin") ||
	       matches(ARGV("/usr/*", "/usr/local/bin", "/usr/local/etc", "/usr/local/lib*", "/usr/local/s*",
			    "/usr/lib/*-linux-gnu", "/nix/store"),
		       folder, FNM_PATHNAME);
}

int parcel_add_file(struct parcel *p, const char *path, struct err *e)
{
	struct stat st;

	if (stat(path, &st) < 0 || !S_ISREG(st.st_mode))
		return 0;
	strv_add(&p->files, path);
	p->bytes += (uint64_t)st.st_size;
	if (p->bytes > TOOL_BYTES_MAX || p->files.n + p->links.n / 2 > TOOL_FILES_MAX)
		return err_msg(e, -EFBIG,
			       "at %s the tools pass the limit of %s or %d files; install this one in the "
			       "image instead",
			       path, text_size(TOOL_BYTES_MAX).s, TOOL_FILES_MAX);
	return 0;
}

void parcel_link(struct parcel *p, const char *from, const char *to)
{
	if (text_is(from, to))
		return;
	strv_addf(&p->links, TOOLS_HOST "%s", from);
	strv_addf(&p->links, TOOLS_HOST "%s", to);
}

void parcel_expose(struct parcel *p, const char *name, const char *path)
{
	AUTO_FREE char *link = xformat(TOOLS_BIN "/%s", name);

	if (strv_has(&p->links, link))
		return;
	strv_add(&p->links, link);
	strv_addf(&p->links, TOOLS_HOST "%s", path);
}

struct walk {
	struct parcel *parcel;
	const char *const *skip;
	struct err *e;
};

static int add_path(const struct walk *w, const char *path, int depth);

/* What a link leads to comes along only if it is installed software. Elsewhere the link may dangle. */
static int add_link(const struct walk *w, const char *path, int depth)
{
	AUTO_FREE char *real = realpath(path, NULL);

	if (!real)
		return 0;
	parcel_link(w->parcel, path, real);
	if (!matches(ARGV("/usr/lib*", "/usr/share/*", "/usr/include/*", "/nix/store/*"), real, 0) ||
	    is_shared(w->parcel, real))
		return 0;
	return add_path(w, real, depth + 1);
}

static bool was_walked(const struct parcel *p, const char *path)
{
	for (size_t i = 0; i < p->folders.n; i++)
		if (path_below(path, p->folders.v[i]))
			return true;
	return false;
}

static int add_children(const struct walk *w, const char *path, int depth)
{
	AUTO_STRV struct strv names = { 0 };
	const int r = depth > TOOL_DEPTH_MAX ? -ELOOP : dir_list(AT_FDCWD, path, &names);

	if (r < 0)
		return err_set(w->e, r, "read %s", path);
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *child = xformat("%s/%s", path, names.v[i]);
		struct stat st;
		int added = 0;

		if (lstat(child, &st) < 0 || is_private(names.v[i], st.st_mode) ||
		    matches(w->skip, names.v[i], 0))
			continue;
		if (S_ISDIR(st.st_mode))
			added = add_children(w, child, depth + 1);
		else if (S_ISLNK(st.st_mode))
			added = add_link(w, child, depth);
		else
			added = parcel_add_file(w->parcel, child, w->e);
		if (added < 0)
			return added;
	}
	return 0;
}

static int add_path(const struct walk *w, const char *path, int depth)
{
	struct stat st;

	if (lstat(path, &st) < 0 || is_private(path_base(path), st.st_mode))
		return 0;
	if (S_ISLNK(st.st_mode))
		return add_link(w, path, depth);
	if (!S_ISDIR(st.st_mode))
		return parcel_add_file(w->parcel, path, w->e);
	if (is_shared(w->parcel, path))
		return err_msg(
			w->e, -EPERM,
			"it would take all of %s, which is not its own; install it in the image instead",
			path);
	/* The user's own call may name a part that an earlier walk skipped. */
	if (depth ? was_walked(w->parcel, path) : strv_has(&w->parcel->folders, path))
		return 0;
	strv_add(&w->parcel->folders, path);
	return add_children(w, path, depth);
}

int parcel_add(struct parcel *p, const char *folder, const char *name, const char *const *skip, struct err *e)
{
	AUTO_FREE char *path = *name ? xformat("%s/%s", folder, name) : xstrdup(folder);

	return add_path(&(struct walk){ p, skip, e }, path, 0);
}

void parcel_free(struct parcel *p)
{
	strv_free(&p->files);
	strv_free(&p->programs);
	strv_free(&p->folders);
	strv_free(&p->links);
	strv_free(&p->spares);
	strv_free(&p->texts);
	strv_free(&p->scripts);
}
