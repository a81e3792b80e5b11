#include "repo/result.h"

#include <fnmatch.h>
#include <stdio.h>

#include "base/fs.h"
#include "base/text.h"

char *result_ref(const char *run_id)
{
	return xformat("refs/%s/%s", strchr(run_id, '/') ? "wks-turns" : "wks", run_id);
}

int result_resolve(const struct git *g, const char *name, struct oid_text *out, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };
	int status = git_run(g, ARGV("rev-parse", "--quiet", "--verify", name), NULL, &text, e);

	*out = (struct oid_text){ 0 };
	if (status != 0)
		return status == 1 ? 0 : e->code;
	buf_trim(&text);
	snprintf(out->s, sizeof(out->s), "%s", buf_str(&text));
	return 0;
}

char *result_git_path(const struct git *g, const char *option, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };
	char *path;

	if (git_check(g, ARGV("rev-parse", "--path-format=absolute", option), NULL, &text, e) < 0)
		return NULL;
	if (text.len)
		buf_cut(&text, text.len - 1);
	path = realpath(buf_str(&text), NULL);
	if (!path)
		err_set(e, -errno, "cannot find %s", buf_str(&text));
	return path;
}

static int read_commit(const struct git *g, const char *id, struct buf *text, struct oid_text *first,
		       struct oid_text *second, struct err *e)
{
	struct oid_text *parents[] = { first, second };
	const char *line;

	if (git_check(g, ARGV("cat-file", "commit", id), NULL, text, e) < 0)
		return e->code;
	line = strchrnul(buf_str(text), '\n');
	for (size_t i = 0; i < COUNT(parents) && parents[i] && (line = text_after(line, "\nparent ")); i++) {
		size_t len = strcspn(line, "\n");

		if (!git_is_id(line, len))
			return err_msg(e, -EBADMSG, "commit %s is damaged", id);
		memcpy(parents[i]->s, line, len);
		line += len;
	}
	return 0;
}

int result_submodules(const char *dir, const char *message, struct strv *out, struct err *e)
{
	static const char trailer[] = "\nWks-Submodule: ";
	AUTO_FD int top = dir_open(AT_FDCWD, dir, e);

	if (top < 0)
		return top;
	while ((message = strstr(message, trailer))) {
		AUTO_BUF struct buf path = { 0 };
		AUTO_FD int fd = -1;

		message += strlen(trailer);
		for (size_t n = strspn(message, "0123456789abcdef") / 2; n; n--, message += 2)
			buf_putc(&path, (char)strtoul((char[]){ message[0], message[1], 0 }, NULL, 16));
		if (!path_is_plain(buf_str(&path)) || git_path_is_reserved(path.data))
			return err_msg(e, -EPERM, "the result names '%s', which cannot be a submodule",
				       buf_str(&path));
		fd = open_beneath(top, path.data, O_PATH | O_DIRECTORY, 0);
		if (fd < 0 || !file_exists(fd, ".git"))
			return err_msg(e, -ENOTDIR,
				       "the run changed the submodule '%s', which is no longer checked out; "
				       "run 'git submodule update --init' first",
				       path.data);
		strv_add(out, path.data);
	}
	strv_sort(out);
	return 0;
}

int result_read(const char *root, const char *prefix, const char *run_id, struct result *out, struct err *e)
{
	AUTO_FREE char *dir = xformat("%s/%s", root, prefix);
	AUTO_FREE char *ref = result_ref(run_id);
	AUTO_BUF struct buf text = { 0 };
	AUTO_BUF struct buf base = { 0 };
	const struct git g = { .dir = dir };

	*out = (struct result){ 0 };
	if (!file_exists(AT_FDCWD, dir))
		return err_msg(e, -ENOENT, "the repo of run %s is no longer at %s", run_id, root);
	if (result_resolve(&g, ref, &out->id, e) < 0)
		return e->code;
	if (!*out->id.s)
		return err_msg(e, -ENOENT, "the changes of run %s are gone: %s has no %s", run_id, dir, ref);
	if (read_commit(&g, out->id.s, &text, &out->base, &out->tip, e) < 0)
		return e->code;
	if (!*out->base.s)
		return err_msg(e, -EBADMSG, "%s is not the result of a run: it has no parent", ref);
	if (read_commit(&g, out->base.s, &base, &out->head, NULL, e) < 0)
		return e->code;
	if (!*out->tip.s)
		out->tip = out->head;
	return result_submodules(dir, buf_str(&text), &out->submodules, e);
}

void result_free(struct result *r)
{
	strv_free(&r->submodules);
}

bool version_same(const struct version *a, const struct version *b)
{
	return a->mode == b->mode && (!a->mode || text_is(a->id.s, b->id.s));
}

static int by_path(const void *a, const void *b)
{
	return strcmp(((const struct change *)a)->path, ((const struct change *)b)->path);
}

int changes_read(const struct git *g, const char *from, const char *to, struct changes *out, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };
	AUTO_STRV struct strv fields = { 0 };
	struct oid_text empty = { 0 };

	*out = (struct changes){ 0 };
	if ((!*from || !*to) && git_id(g, ARGV("hash-object", "-t", "tree", "--stdin"), NULL, empty.s, e) < 0)
		return e->code;
	if (git_check(g,
		      ARGV("diff-tree", "-r", "-z", "--raw", "--no-abbrev", "--no-renames",
			   "--ignore-submodules=none", *from ? from : empty.s, *to ? to : empty.s, "--"),
		      NULL, &text, e) < 0)
		return e->code;
	strv_split(&fields, buf_str(&text), text.len, '\0');
	out->v = xresize(NULL, fields.n / 2 + 1, sizeof(*out->v));
	for (size_t i = 0; i < fields.n; i += 2) {
		struct change c = { 0 };

		/* NOLINTNEXTLINE(cert-err34-c): six octal digits cannot overflow */
		if (i + 1 == fields.n || sscanf(fields.v[i], ":%6o %6o %64s %64s", &c.from.mode, &c.to.mode,
						c.from.id.s, c.to.id.s) != 4)
			return err_msg(e, -EBADMSG, "git listed a change that wks cannot read");
		c.path = xstrdup(fields.v[i + 1]);
		out->v[out->n++] = c;
	}
	qsort(out->v, out->n, sizeof(*out->v), by_path);
	return 0;
}

int changes_check(const struct changes *c, struct err *e)
{
	for (size_t i = 0; i < c->n; i++) {
		AUTO_FREE char *above = xstrdup(c->v[i].path);
		bool twice = i && text_is(c->v[i - 1].path, above);

		if (!path_is_plain(above) || git_path_is_reserved(above))
			return err_msg(
				e, -EPERM,
				"the result holds '%s', which is outside the working tree or in a .git",
				above);
		for (char *slash; !twice && c->v[i].to.mode && (slash = strrchr(above, '/'));) {
			const struct change *other;

			*slash = '\0';
			other = changes_find(c, above);
			twice = other && other->to.mode;
		}
		if (twice)
			return err_msg(e, -EPERM, "the result holds '%s' twice", above);
	}
	return 0;
}

struct change *changes_find(const struct changes *c, const char *path)
{
	const struct change key = { .path = (char *)path };

	return c->n ? bsearch(&key, c->v, c->n, sizeof(key), by_path) : NULL;
}

void changes_free(struct changes *c)
{
	for (size_t i = 0; i < c->n; i++)
		free(c->v[i].path);
	free(c->v);
	*c = (struct changes){ 0 };
}

bool paths_select(const struct strv *paths, const char *path)
{
	if (!paths || !paths->n)
		return true;
	for (size_t i = 0; i < paths->n; i++) {
		if (!*paths->v[i] || path_below(path, paths->v[i]) || fnmatch(paths->v[i], path, 0) == 0)
			return true;
	}
	return false;
}

int index_git(const struct git *g, const char *index, const char *const *args, const struct buf *input,
	      struct buf *output, struct err *e)
{
	AUTO_STRV struct strv env = { 0 };
	AUTO_STRV struct strv all = { 0 };
	struct git own = *g;

	strv_add_all(&env, g->env);
	strv_addf(&env, "GIT_INDEX_FILE=%s", index);
	own.env = strv_items(&env);
	STRV_ADD(&all, "-c", "core.sparseCheckout=false", "-c", "index.sparse=false", "-c",
		 "core.splitIndex=false", "-c", "core.ignoreStat=false", "-c", "core.safecrlf=false", "-c",
		 "submodule.recurse=false");
	strv_add_all(&all, args);
	return git_check(&own, strv_items(&all), input, output, e);
}

void index_edit(struct buf *edits, const char *path, const struct version *v)
{
	buf_printf(edits, "%o %s\t%s", v->mode, v->id.s, path);
	buf_putc(edits, '\0');
}

int index_load(const struct git *g, const char *index, const char *tree, const struct buf *edits,
	       struct err *e)
{
	if (unlink(index) < 0 && errno != ENOENT)
		return err_set(e, -errno, "remove %s", index);
	if (*tree && index_git(g, index, ARGV("read-tree", tree), NULL, NULL, e) < 0)
		return e->code;
	if (!edits->len)
		return 0;
	return index_git(g, index, ARGV("update-index", "-z", "--index-info"), edits, NULL, e);
}

int index_tree(const struct git *g, const char *index, struct oid_text *out, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };

	/* A partial clone lacks some of the files. */
	if (index_git(g, index, ARGV("write-tree", "--missing-ok"), NULL, &text, e) < 0)
		return e->code;
	buf_trim(&text);
	snprintf(out->s, sizeof(out->s), "%s", buf_str(&text));
	return 0;
}
