#include "recipe/context.h"

#include <fnmatch.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "repo/git.h"

enum {
	PATHS_MAX = 1000000,
	SOURCES_MAX = 10000,
	RULES_MAX = 10000,
	IGNORE_SIZE_MAX = 1 << 20,
	/* Every run digests its context. Past these, a file's size and time stand for its content. */
	READ_SIZE_MAX = 1 << 20,
	READ_COUNT_MAX = 1000,
};

struct walk {
	struct context *out;
	int dir;
	struct strv sources; /* grows by the targets of symlinks that a source leads through */
	struct strv rules; /* each is "-" or "!", and a pattern from the top */
	struct strv parts; /* of the source at hand */
};

char *context_confine(const char *root, const struct recipe *recipe, const char *path, struct err *e)
{
	AUTO_FREE char *parent = recipe->file ? path_parent(recipe->file) : NULL;
	AUTO_FREE char *top = realpath(root, NULL), *own = parent ? realpath(parent, NULL) : NULL;
	AUTO_FREE char *real = realpath(path, NULL);

	if (!real)
		err_set(e, -errno, "find %s", path);
	else if (path_within(real, top) && git_path_is_reserved(path_within(real, top)))
		err_msg(e, -EPERM, "%s lies in .git, which no build gets", path);
	else if (path_within(real, top) || (parent && !path_within(parent, root) && path_within(real, own)))
		return TAKE(real);
	else
		err_msg(e, -EPERM,
			"%s lies outside the repo, and a build gets only the repo's files; move it in", path);
	return NULL;
}

/* From the top, with no "." or ".." left; the top itself is "". */
static char *tidy(const char *path)
{
	AUTO_STRV struct strv parts = { 0 };
	struct buf out = { 0 };

	strv_split(&parts, path, strlen(path), '/');
	for (size_t i = 0; i < parts.n; i++) {
		const char *slash = strrchr(buf_str(&out), '/');

		if (text_is(parts.v[i], ".."))
			buf_cut(&out, slash ? (size_t)(slash - out.data) : 0);
		else if (!text_is(parts.v[i], "."))
			buf_printf(&out, "%s%s", out.len ? "/" : "", parts.v[i]);
	}
	return buf_take(&out);
}

static int read_rules(const char *text, struct strv *rules, struct err *e)
{
	AUTO_STRV struct strv lines = { 0 };

	text += text_after(text, "\xef\xbb\xbf") ? 3 : 0;
	strv_split(&lines, text, strlen(text), '\n');
	if (lines.n > RULES_MAX)
		return err_msg(e, -E2BIG, "the .dockerignore is over the limit of %d lines", RULES_MAX);
	for (size_t i = 0; i < lines.n; i++) {
		const char *line = lines.v[i] + strspn(lines.v[i], " \t");
		const bool keeps = *line == '!';
		AUTO_BUF struct buf trimmed = { 0 };
		AUTO_FREE char *pattern = NULL;

		buf_puts(&trimmed, line + keeps + strspn(line + keeps, " \t"));
		buf_trim(&trimmed);
		pattern = tidy(buf_str(&trimmed));
		if (lines.v[i][0] != '#' && *pattern)
			strv_addf(rules, "%c/%s", keeps ? '!' : '-', pattern);
	}
	return 0;
}

static bool is_ignored(const struct walk *w, const char *path)
{
	for (size_t i = w->rules.n; i-- > 0;)
		if (glob_covers(w->rules.v[i] + 1, path))
			return w->rules.v[i][0] == '-';
	return false;
}

/* Whether a rule with "!" may bring back something in an ignored folder. */
static bool may_hold_exception(const struct walk *w, const char *folder)
{
	AUTO_STRV struct strv have = { 0 };

	strv_split(&have, folder, strlen(folder), '/');
	for (size_t i = 0; i < w->rules.n; i++) {
		AUTO_STRV struct strv want = { 0 };
		size_t at = 0;

		if (w->rules.v[i][0] == '!')
			strv_split(&want, w->rules.v[i] + 1, strlen(w->rules.v[i] + 1), '/');
		while (at < want.n && at < have.n && !text_is(want.v[at], "**") &&
		       fnmatch(want.v[at], have.v[at], 0) == 0)
			at++;
		if (at < want.n && (at == have.n || text_is(want.v[at], "**")))
			return true;
	}
	return false;
}

/* The builder resolves such a link within the context, so it needs what is there. */
static void add_link_target(struct walk *w, const char *path, size_t depth)
{
	char target[PATH_MAX] = "";
	AUTO_BUF struct buf joined = { 0 };
	AUTO_FREE char *source = NULL;

	if (readlinkat(w->dir, path, target, sizeof(target) - 1) < 0)
		return;
	buf_printf(&joined, "%s/../%s", *target == '/' ? "" : path, target);
	for (size_t i = depth; i < w->parts.n; i++)
		buf_printf(&joined, "/%s", w->parts.v[i]);
	source = tidy(joined.data);
	if (strlen(source) < PATH_MAX && !strv_has(&w->sources, source))
		strv_own(&w->sources, TAKE(source));
}

static int visit(struct walk *w, const char *path, size_t depth, struct err *e);

static int visit_children(struct walk *w, const char *folder, size_t depth, struct err *e)
{
	AUTO_STRV struct strv names = { 0 };
	const int r = dir_list(w->dir, *folder ? folder : ".", &names);

	if (r < 0)
		return err_set(e, r, "list %s/%s, which a .dockerignore could leave out", w->out->folder,
			       folder);
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *path = NULL;

		if (text_is(names.v[i], ".git") ||
		    (depth < w->parts.n && !text_is(w->parts.v[depth], names.v[i]) &&
		     fnmatch(w->parts.v[depth], names.v[i], 0) != 0))
			continue;
		path = xformat("%s%s%s", folder, *folder ? "/" : "", names.v[i]);
		if (visit(w, path, depth + 1, e) < 0)
			return e->code;
	}
	return 0;
}

static int visit(struct walk *w, const char *path, size_t depth, struct err *e)
{
	const bool ignored = is_ignored(w, path);
	struct strv *paths = &w->out->paths;
	const size_t before = paths->n;
	struct stat st;

	if (before > PATHS_MAX)
		return err_msg(e, -E2BIG, "%s is over the limit of %d files; list folders in a .dockerignore",
			       w->out->folder, PATHS_MAX);
	if (fstatat(w->dir, path, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? 0 : err_set(e, -errno, "look at %s/%s", w->out->folder, path);
	if (S_ISDIR(st.st_mode) && (!ignored || may_hold_exception(w, path)) &&
	    visit_children(w, path, depth, e) < 0)
		return e->code;
	if (S_ISLNK(st.st_mode) && !ignored && depth <= w->parts.n)
		add_link_target(w, path, depth);
	if (S_ISDIR(st.st_mode)
		    ? paths->n > before || (!ignored && depth >= w->parts.n)
		    : !ignored && (S_ISLNK(st.st_mode) || (S_ISREG(st.st_mode) && depth >= w->parts.n)))
		strv_add(paths, path);
	return 0;
}

static int walk_sources(struct walk *w, struct err *e)
{
	for (size_t i = 0; i < w->sources.n; i++) {
		if (w->sources.n > SOURCES_MAX)
			return err_msg(e, -E2BIG, "the Dockerfile is over the limit of %d copied paths",
				       SOURCES_MAX);
		strv_free(&w->parts);
		strv_split(&w->parts, w->sources.v[i], strlen(w->sources.v[i]), '/');
		if (visit_children(w, "", 0, e) < 0)
			return e->code;
		if (!w->parts.n)
			break; /* that was all of it */
	}
	strv_sort(&w->out->paths);
	return 0;
}

int context_list(const char *folder, const struct strv *sources, const char *ignore, struct context *out,
		 struct err *e)
{
	AUTO_FD int dir = dir_open(AT_FDCWD, folder, e);
	struct walk w = { .out = out, .dir = dir };
	int r;

	*out = (struct context){ .folder = xstrdup(folder) };
	for (size_t i = 0; i < sources->n; i++)
		strv_own(&w.sources, tidy(sources->v[i]));
	strv_sort(&w.sources);
	r = dir < 0 || read_rules(ignore ? ignore : "", &w.rules, e) < 0 ? e->code : walk_sources(&w, e);
	strv_free(&w.sources);
	strv_free(&w.rules);
	strv_free(&w.parts);
	return r;
}

int context_of_build(const char *root, const struct recipe *recipe, const struct dockerfile *build,
		     const struct strv *sources, struct context *out, struct err *e)
{
	AUTO_FREE char *folder = context_confine(root, recipe, build->context, e);
	AUTO_FREE char *own = xformat("%s.dockerignore", build->file);
	AUTO_FREE char *usual = xformat("%s/.dockerignore", build->context);
	const char *ignore = file_exists(AT_FDCWD, own) ? own : usual;
	AUTO_BUF struct buf text = { 0 };

	*out = (struct context){ 0 };
	if (!folder ||
	    (file_exists(AT_FDCWD, ignore) && file_read(AT_FDCWD, ignore, IGNORE_SIZE_MAX, &text, e) < 0))
		return e->code;
	return context_list(folder, sources, buf_str(&text), out, e);
}

static bool looks_secret(const char *path)
{
	static const char *const patterns[] = { ".env",   ".env.*",  "*.env",     ".envrc", ".npmrc",
						".netrc", ".pypirc", ".dev.vars", "*.pem",  "*.key",
						"*.p12",  "id_rsa",  "id_ed25519" };

	for (size_t i = 0; i < COUNT(patterns); i++)
		if (fnmatch(patterns[i], path_base(path), 0) == 0)
			return true;
	return false;
}

static bool is_folder(const struct context *c, const char *path)
{
	AUTO_FREE char *full = xformat("%s/%s", c->folder, path);
	struct stat st;

	return lstat(full, &st) == 0 && S_ISDIR(st.st_mode);
}

/* What a run gets of the repo or submodule at `prefix`, which is "" or ends with a slash, in the context. */
static int list_visible(const struct context *c, const char *from_root, const char *prefix,
			const struct strv *exclude, struct strv *out, struct err *e)
{
	AUTO_FREE char *dir = xformat("%s/%s", c->folder, prefix);
	AUTO_STRV struct strv lines = { 0 };
	AUTO_BUF struct buf text = { 0 };

	if (git_check(&(struct git){ .dir = dir },
		      ARGV("ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard"), NULL, &text,
		      e) < 0)
		return e->code;
	strv_split(&lines, buf_str(&text), text.len, '\0');
	for (size_t i = 0; i < lines.n; i++) {
		AUTO_FREE char *listed = xformat("%s%s", prefix, lines.v[i] + strlen("? ")),
			       *path = tidy(listed);
		AUTO_FREE char *whole = xformat("%s/%s", from_root, path), *inner = xformat("%s/", path);
		AUTO_FREE char *own_git = xformat("%s/%s.git", c->folder, inner);

		if (!strv_sorted_has(&c->paths, path) ||
		    (lines.v[i][0] == '?' && globs_cover(exclude, whole)))
			continue;
		strv_add(out, path);
		if (strlen(inner) > strlen(prefix) && file_exists(AT_FDCWD, own_git) && is_folder(c, path) &&
		    list_visible(c, from_root, inner, exclude, out, e) < 0)
			return e->code;
	}
	return 0;
}

/* Adds the folders that lead to the sorted paths. */
static void add_folders(struct strv *paths)
{
	for (size_t i = 0, n = paths->n; i < n; i++)
		for (const char *slash = paths->v[i]; (slash = strchr(slash, '/')); slash++)
			if (!i ||
			    strncmp(paths->v[i - 1], paths->v[i], (size_t)(slash - paths->v[i]) + 1) != 0)
				strv_own(paths, xstrndup(paths->v[i], (size_t)(slash - paths->v[i])));
	strv_sort(paths);
}

int context_withhold(struct context *c, const char *root, const struct settings *settings,
		     struct strv *withheld, struct err *e)
{
	AUTO_FREE char *top = realpath(root, NULL);
	const char *from_root = path_within(c->folder, top);
	AUTO_STRV struct strv visible = { 0 };
	struct strv kept = { 0 };

	if (!top)
		return err_set(e, -errno, "find %s", root);
	if (from_root && c->paths.n && list_visible(c, from_root, "", &settings->exclude, &visible, e) < 0)
		return e->code;
	strv_sort(&visible);
	for (size_t i = 0; i < c->paths.n; i++) {
		const char *path = c->paths.v[i];
		AUTO_FREE char *whole = xformat("%s/%s", from_root ?: "", path);

		/* A recipe's own folder outside the repo has no git to ask. */
		if (from_root ? strv_sorted_has(&visible, path) || globs_cover(&settings->include, whole)
			      : !looks_secret(path))
			strv_add(&kept, path);
		else if (!is_folder(c, path))
			strv_add(withheld, path);
	}
	add_folders(&kept);
	strv_free(&c->paths);
	c->paths = kept;
	return 0;
}

void context_tell_withheld(const struct strv *withheld, const struct strv *sources,
			   const struct progress *progress)
{
	AUTO_FREE char *more = NULL, *text = NULL;
	const char *example;

	if (!withheld->n)
		return;
	example = withheld->v[0];
	for (size_t i = 0; sources && i < sources->n; i++) {
		AUTO_FREE char *source = tidy(sources->v[i]);

		if (strv_sorted_has(withheld, source))
			example = sources->v[i];
	}
	more = withheld->n > 1 ? xformat(" and %zu more", withheld->n - 1) : xstrdup("");
	text = xformat(
		"the build does not get %s%s, which git ignores or `exclude` names; to hand a file in, "
		"list it in the setting `include`",
		example, more);
	progress_note(progress, text);
}

/* Gives a symlink's target, or a descriptor for a file. */
static int open_entry(const struct context *c, int dir, const char *path, struct stat *st, struct buf *target,
		      int *fd, struct err *e)
{
	AUTO_FREE char *parent = path_parent(path);
	AUTO_FD int at = open_beneath(dir, parent, O_PATH | O_DIRECTORY, 0);
	ssize_t len = 0;

	if (at < 0 || fstatat(at, path_base(path), st, AT_SYMLINK_NOFOLLOW) < 0)
		return err_set(e, at < 0 ? at : -errno, "look at %s/%s", c->folder, path);
	if (S_ISLNK(st->st_mode) &&
	    (len = readlinkat(at, path_base(path), buf_room(target, PATH_MAX), PATH_MAX)) > 0)
		buf_grew(target, (size_t)len);
	if (S_ISREG(st->st_mode) && fd)
		len = *fd = openat(at, path_base(path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	return len < 0 ? err_set(e, -errno, "read %s/%s", c->folder, path) : 0;
}

int context_digest(const struct context *c, struct digest *d, struct err *e)
{
	AUTO_FD int dir = dir_open(AT_FDCWD, c->folder, e);

	digest_number(d, c->paths.n);
	for (size_t i = 0; dir >= 0 && i < c->paths.n; i++) {
		AUTO_BUF struct buf body = { 0 };
		AUTO_FD int fd = -1;
		struct stat st = { 0 };

		if (open_entry(c, dir, c->paths.v[i], &st, &body, i < READ_COUNT_MAX ? &fd : NULL, e) < 0)
			return e->code;
		if (S_ISREG(st.st_mode) &&
		    (fd < 0 || st.st_size > READ_SIZE_MAX || fd_slurp(fd, READ_SIZE_MAX, &body) < 0))
			buf_printf(&body, "%lld %lld", (long long)st.st_size,
				   (long long)timespec_ns(st.st_mtim));
		digest_text(d, c->paths.v[i]);
		digest_number(d, st.st_mode);
		digest_number(d, body.len);
		digest_add(d, buf_str(&body), body.len);
	}
	return dir < 0 ? dir : 0;
}

int context_send(const struct context *c, struct files *guest, const char *prefix, struct err *e)
{
	AUTO_FD int dir = dir_open(AT_FDCWD, c->folder, e);

	for (size_t i = 0; dir >= 0 && i < c->paths.n; i++) {
		AUTO_FREE char *path = xformat("%s/%s", prefix, c->paths.v[i]);
		AUTO_BUF struct buf target = { 0 };
		AUTO_FD int fd = -1;
		struct stat st = { 0 };
		struct entry entry;

		if (open_entry(c, dir, c->paths.v[i], &st, &target, &fd, e) < 0)
			return e->code;
		entry = (struct entry){ S_ISDIR(st.st_mode)   ? ENTRY_DIR
					: S_ISLNK(st.st_mode) ? ENTRY_LINK
							      : ENTRY_FILE,
					st.st_mode & 0777, timespec_ns(st.st_mtim), (uint64_t)st.st_size,
					path };
		if ((fd >= 0 ? files_store_fd(guest, &entry, fd, e)
			     : files_store_data(guest, &entry, buf_str(&target), target.len, e)) < 0)
			return e->code;
	}
	return dir < 0 ? dir : 0;
}

void context_free(struct context *c)
{
	free(c->folder);
	strv_free(&c->paths);
	*c = (struct context){ 0 };
}
