#include "repo/diff.h"

#include <signal.h>
#include <stdio.h>

#include "base/text.h"

/* The two sides of a result with submodules, as edits to the top trees. */
struct graft {
	struct buf from, to;
	struct buf alternates;
};

static int add_alternate(struct graft *graft, const struct git *g, struct err *e)
{
	AUTO_FREE char *dir = result_git_path(g, "--git-common-dir", e);

	if (!dir)
		return e->code;
	buf_putc(&graft->alternates, '"');
	for (const char *c = dir; *c; c++)
		buf_printf(&graft->alternates, "\\%03o", (unsigned char)*c);
	buf_puts(&graft->alternates, "/objects\"\n");
	return 0;
}

/* The results that a diff goes between. One that is NULL stands for the base of the other. */
struct span {
	const char *from, *to;
};

struct sides {
	struct result from, to;
	struct oid_text old, new;
	struct strv submodules; /* of either */
};

static void sides_free(struct sides *s)
{
	result_free(&s->from);
	result_free(&s->to);
	strv_free(&s->submodules);
}
#define AUTO_SIDES __attribute__((cleanup(sides_free)))

static int sides_read(const char *root, const char *prefix, struct span span, struct sides *s, struct err *e)
{
	if ((span.from && result_read(root, prefix, span.from, &s->from, e) < 0) ||
	    (span.to && result_read(root, prefix, span.to, &s->to, e) < 0))
		return e->code;
	s->old = span.from ? s->from.id : s->to.base;
	s->new = span.to ? s->to.id : s->from.base;
	strv_add_all(&s->submodules, strv_items(&s->from.submodules));
	strv_add_all(&s->submodules, strv_items(&s->to.submodules));
	strv_sort(&s->submodules);
	return 0;
}

static int collect(struct graft *graft, const char *root, const char *prefix, struct span span,
		   unsigned depth, struct err *e)
{
	AUTO_FREE char *dir = xformat("%s/%s", root, prefix);
	AUTO_SIDES struct sides r = { 0 };
	AUTO_CHANGES struct changes changes = { 0 };
	const struct git g = { .dir = dir };

	if (depth > SUBMODULE_DEPTH_MAX)
		return err_msg(e, -ELOOP, "submodules are nested more than %d deep", SUBMODULE_DEPTH_MAX);
	if (sides_read(root, prefix, span, &r, e) < 0 || add_alternate(graft, &g, e) < 0 ||
	    changes_read(&g, r.old.s, r.new.s, &changes, e) < 0 || changes_check(&changes, e) < 0)
		return e->code;
	for (const struct change *c = changes.v; c < changes.v + changes.n; c++) {
		AUTO_FREE char *path = xformat("%s%s", prefix, c->path);

		if (c->from.mode)
			index_edit(&graft->from, path, &c->from);
		if (c->to.mode)
			index_edit(&graft->to, path, &c->to);
	}
	for (size_t i = 0; i < r.submodules.n; i++) {
		AUTO_FREE char *inner = xformat("%s%s/", prefix, r.submodules.v[i]);
		size_t from = graft->from.len, to = graft->to.len;
		AUTO_FREE char *path = xformat("%s%s", prefix, r.submodules.v[i]);
		const struct version none = { .id = r.new };
		const struct span within = { strv_has(&r.from.submodules, r.submodules.v[i]) ? span.from
											     : NULL,
					     strv_has(&r.to.submodules, r.submodules.v[i]) ? span.to : NULL };

		if (collect(graft, root, inner, within, depth + 1, e) < 0)
			return e->code;
		/* A file within a submodule displaces its gitlink, which must then leave the other side too.
		 */
		if (graft->from.len > from || graft->to.len > to) {
			index_edit(&graft->from, path, &none);
			index_edit(&graft->to, path, &none);
		}
	}
	return 0;
}

/* Makes two trees of the changed files alone, in an object store that borrows from every repo involved. */
static int flatten(struct diff *d, struct span span, struct err *e)
{
	AUTO_FREE char *index = xformat("%s/index", d->scratch.path);
	AUTO_FREE char *info = xformat("%s/objects/info", d->scratch.path);
	AUTO_FREE char *alternates = xformat("%s/alternates", info);
	struct graft graft = { 0 };
	struct git g = { .dir = d->root };
	bool failed;

	strv_addf(&d->env, "GIT_OBJECT_DIRECTORY=%s/objects", d->scratch.path);
	g.env = strv_items(&d->env);
	failed = collect(&graft, d->root, "", span, 0, e) < 0 || dir_make(AT_FDCWD, info, 0700, e) < 0 ||
		 file_replace(AT_FDCWD, alternates, graft.alternates.data, graft.alternates.len, 0600, e) <
			 0 ||
		 index_load(&g, index, "", &graft.from, e) < 0 || index_tree(&g, index, &d->from, e) < 0 ||
		 index_load(&g, index, "", &graft.to, e) < 0 || index_tree(&g, index, &d->to, e) < 0;
	buf_free(&graft.from);
	buf_free(&graft.to);
	buf_free(&graft.alternates);
	return failed ? e->code : 0;
}

int diff_open_between(struct diff *d, const char *root, const char *from, const char *to, struct err *e)
{
	const struct span span = { from, to };
	AUTO_SIDES struct sides r = { 0 };

	*d = (struct diff){ .root = xstrdup(root) };
	strv_add(&d->env, "GIT_LITERAL_PATHSPECS");
	if (sides_read(root, "", span, &r, e) < 0)
		return e->code;
	d->from = r.old;
	d->to = r.new;
	if (!r.submodules.n)
		return 0;
	return scratch_new(&d->scratch, e) < 0 ? e->code : flatten(d, span, e);
}

int diff_open(struct diff *d, const char *root, const char *run_id, struct err *e)
{
	return diff_open_between(d, root, NULL, run_id, e);
}

int diff_write(const struct diff *d, const char *const *format, const struct strv *paths, struct buf *output,
	       int fd, struct err *e)
{
	const struct git g = {
		.dir = d->root, .env = strv_items(&d->env), .out = output ? 0 : fd, .limit = d->limit
	};
	AUTO_STRV struct strv args = { 0 };
	int status;

	STRV_ADD(&args, "diff", "--no-color", "--no-ext-diff", "--no-textconv", "--no-relative",
		 "--src-prefix=a/", "--dst-prefix=b/", "--submodule=short", "--ignore-submodules=none");
	strv_add_all(&args, format);
	STRV_ADD(&args, d->from.s, d->to.s, "--");
	for (size_t i = 0; paths && i < paths->n; i++)
		strv_addf(&args, "./%s", paths->v[i]);
	status = git_run(&g, strv_items(&args), NULL, output, e);
	return status == 0 || status == 128 + SIGPIPE ? 0 : e->code;
}

int diff_version(const struct diff *d, struct oid_text *out, struct err *e)
{
	AUTO_FREE char *tree = xformat("%s^{tree}", d->to.s);
	const struct git g = { .dir = d->root, .env = strv_items(&d->env) };

	return git_id(&g, ARGV("rev-parse", "--verify", tree), NULL, out->s, e);
}

void diff_close(struct diff *d)
{
	scratch_free(&d->scratch);
	strv_free(&d->env);
	free(TAKE(d->root));
}

int diff_colors_read(const char *root, struct diff_colors *out, struct err *e)
{
	const struct {
		const char *key, *fallback;
		char *color;
	} slots[] = {
		{ "color.diff.meta", "bold", out->meta },
		{ "color.diff.frag", "cyan", out->frag },
		{ "color.diff.old", "red", out->old },
		{ "color.diff.new", "green", out->new },
	};

	for (size_t i = 0; i < COUNT(slots); i++) {
		AUTO_BUF struct buf text = { 0 };

		if (git_check(&(struct git){ .dir = root },
			      ARGV("config", "--get-color", slots[i].key, slots[i].fallback), NULL, &text,
			      e) < 0)
			return e->code;
		snprintf(slots[i].color, sizeof(out->meta), "%s",
			 text.len < sizeof(out->meta) ? buf_str(&text) : "");
	}
	return 0;
}

static void paint(struct buf *out, const char *color, const char *text, size_t len)
{
	if (!len)
		return;
	buf_puts(out, color);
	text_clean(out, text, len, TEXT_KEEP_LINES);
	if (*color)
		buf_puts(out, "\033[m");
}

/* A line of --stat ends in a space, pluses and minuses. */
static void paint_stat(const struct diff_colors *colors, const char *line, size_t len, struct buf *out)
{
	size_t minus = len, plus;

	while (minus && line[minus - 1] == '-')
		minus--;
	for (plus = minus; plus && line[plus - 1] == '+';)
		plus--;
	if (!plus || line[0] != ' ' || line[plus - 1] != ' ')
		plus = minus = len;
	paint(out, "", line, plus);
	paint(out, colors->new, line + plus, minus - plus);
	paint(out, colors->old, line + minus, len - minus);
}

void diff_paint(struct diff_painter *p, const char *line, size_t len, struct buf *out)
{
	int first = len ? line[0] : ' ';

	if (len > 11 && memcmp(line, "diff --git ", 11) == 0) {
		p->in_patch = true;
		p->in_hunk = false;
	}
	if (!p->in_patch) {
		paint_stat(&p->colors, line, len, out);
	} else if (first == '@') {
		const char *end = len > 2 ? memmem(line + 2, len - 2, "@@", 2) : NULL;
		size_t head = end ? (size_t)(end - line) + 2 : len;

		p->in_hunk = true;
		paint(out, p->colors.frag, line, head);
		paint(out, "", line + head, len - head);
	} else if (!p->in_hunk) {
		paint(out, p->colors.meta, line, len);
	} else {
		bool cr = len && line[len - 1] == '\r';

		paint(out, first == '+' ? p->colors.new : first == '-' ? p->colors.old : "", line, len - cr);
		if (cr && (first == '+' || first == '-'))
			buf_puts(out, "^M");
	}
	buf_putc(out, '\n');
}
