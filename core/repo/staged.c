#include "repo/staged.h"

#include "base/text.h"
#include "repo/result.h"

int staged_check_out(const char *top, const char *index, const struct strv *paths, const char *dir,
		     struct err *e)
{
	AUTO_FREE char *into = xformat("--prefix=%s/", dir);
	AUTO_BUF struct buf list = { 0 };

	for (size_t i = 0; i < paths->n; i++)
		buf_add(&list, paths->v[i], strlen(paths->v[i]) + 1);
	return list.len ? index_git(&(struct git){ .dir = top }, index,
				    ARGV("checkout-index", "--ignore-skip-worktree-bits", into, "-z",
					 "--stdin"),
				    &list, NULL, e)
			: 0;
}

int staged_differs(const char *top, const char *index, const char *path, struct err *e)
{
	AUTO_BUF struct buf listed = { 0 };

	if (index_git(&(struct git){ .dir = top }, index, ARGV("ls-files", "--modified", "--", path), NULL,
		      &listed, e) < 0)
		return e->code;
	return listed.len > 0;
}

static bool has_beneath(const struct strv *paths, const char *folder)
{
	for (size_t i = 0; i < paths->n; i++) {
		const char *rest = text_after(paths->v[i], folder);

		if (rest && *rest == '/')
			return true;
	}
	return false;
}

static int read_differences(const struct git *git, const char *index, const struct strv *paths,
			    struct strv *intended, struct staged_inputs *out, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };
	AUTO_STRV struct strv fields = { 0 };

	if (index_git(git, index,
		      ARGV("diff-files", "-z", "--raw", "--no-abbrev", "--ignore-submodules=untracked"), NULL,
		      &text, e) < 0)
		return e->code;
	strv_split(&fields, buf_str(&text), text.len, '\0');
	for (size_t i = 0; i + 1 < fields.n; i += 2) {
		const char *line = fields.v[i], *path = fields.v[i + 1];

		if (text_ends(line, " A"))
			strv_add(intended, path);
		else if (text_after(line, ":160000 ") && has_beneath(paths, path))
			strv_addf(&out->submodules, "%s %s", line, path);
		else if (strv_has(paths, path))
			strv_add(&out->changed, path);
	}
	return 0;
}

/* Those that git was told not to look at may differ too. */
static int add_unwatched(const struct git *git, const char *index, const struct strv *paths,
			 struct strv *changed, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };

	if (index_git(git, index, ARGV("ls-files", "-z", "-v"), NULL, &text, e) < 0)
		return e->code;
	for (size_t at = 0; at + 2 < text.len; at += strlen(text.data + at) + 1) {
		const char *path = text.data + at + 2;
		AUTO_FREE char *full = text.data[at] == 'H' ? NULL : xformat("%s/%s", git->dir, path);

		if (full && strv_has(paths, path) && file_exists(AT_FDCWD, full))
			strv_add(changed, path);
	}
	return 0;
}

int staged_inputs_read(const char *root, const char *index, struct strv *paths, struct staged_inputs *out,
		       struct err *e)
{
	const struct git git = { .dir = root };
	AUTO_STRV struct strv intended = { 0 }, all = *paths;

	*paths = (struct strv){ 0 };
	if (read_differences(&git, index, &all, &intended, out, e) < 0 ||
	    add_unwatched(&git, index, &all, &out->changed, e) < 0)
		return e->code;
	for (size_t i = 0; i < all.n; i++)
		if (!strv_has(&intended, all.v[i]))
			strv_add(paths, all.v[i]);
	if (!out->changed.n)
		return 0;
	strv_sort(&out->changed);
	return scratch_new(&out->dir, e) < 0 ? e->code
					     : staged_check_out(root, index, &out->changed, out->dir.path, e);
}

void staged_inputs_free(struct staged_inputs *s)
{
	scratch_free(&s->dir);
	strv_free(&s->changed);
	strv_free(&s->submodules);
}
