#include "base/text.h"
#include "repo/result.h"

enum { SNIFFED_BYTES = 8000, CONFLICTS_MAX = 127 }; /* both are git's */
enum style { STYLE_TEXT, STYLE_UNION, STYLE_WHOLE };

void merge_free(struct merge *m)
{
	free(TAKE(m->styles));
}

/* Each answer of git check-attr is a path, an attribute and a value. */
static const char *next_value(const struct buf *answers, size_t *at)
{
	const char *field = "";

	for (int i = 0; i < 3 && *at < answers->len; i++, *at += strlen(field) + 1)
		field = answers->data + *at;
	return field;
}

/* git reads the whole index each time that it is asked, so it is asked once. A merge driver of the user's is
 * a command, so it is not run on a guest's files. */
static uint8_t *read_styles(const struct merge *m, struct err *e)
{
	AUTO_BUF struct buf paths = { 0 }, answers = { 0 };
	uint8_t *styles;

	for (size_t i = 0; i < m->files->n; i++)
		buf_add(&paths, m->files->v[i].path, strlen(m->files->v[i].path) + 1);
	if (git_check(m->git, ARGV("check-attr", "-z", "--stdin", "merge", "filter"), &paths, &answers, e) <
	    0)
		return NULL;
	styles = xalloc(m->files->n);
	for (size_t i = 0, at = 0; i < m->files->n; i++) {
		const char *driver = next_value(&answers, &at), *filter = next_value(&answers, &at);

		if (text_is(driver, "unset") || text_is(driver, "binary") || text_is(filter, "lfs"))
			styles[i] = STYLE_WHOLE;
		else
			styles[i] = text_is(driver, "union") ? STYLE_UNION : STYLE_TEXT;
	}
	return styles;
}

static int style_of(struct merge *m, const char *path, struct err *e)
{
	if (!m->styles)
		m->styles = read_styles(m, e);
	return m->styles ? m->styles[changes_find(m->files, path) - m->files->v] : e->code;
}

/* Returns 1 when the version is text and is now in the file, and 0 when it is not text. */
static int unpack(const struct merge *m, const struct version *v, const char *file, struct err *e)
{
	AUTO_FD int fd = open(file, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	struct git g = *m->git;
	char start[SNIFFED_BYTES];
	ssize_t len;

	if (fd < 0)
		return err_set(e, -errno, "create %s", file);
	g.out = fd;
	if (S_ISREG(v->mode) && git_check(&g, ARGV("cat-file", "blob", v->id.s), NULL, NULL, e) < 0)
		return e->code;
	len = pread(fd, start, sizeof(start), 0);
	if (len < 0)
		return err_set(e, -errno, "read %s", file);
	return !memchr(start, 0, (size_t)len) && lseek(fd, 0, SEEK_END) <= MERGE_BYTES_MAX;
}

static int merge_text(struct merge *m, const char *path, const struct version *const sides[3],
		      struct oid_text *out, struct err *e)
{
	AUTO_STRV struct strv args = { 0 };
	AUTO_BUF struct buf text = { 0 };
	int style = style_of(m, path, e), status;

	if (style < 0 || style == STYLE_WHOLE)
		return style < 0 ? style : MERGED_NOT;
	STRV_ADD(&args, "merge-file", "-p", "-L", "yours", "-L", "base", "-L", m->label);
	if (style == STYLE_UNION)
		strv_add(&args, "--union");
	for (size_t i = 0; i < 3; i++) {
		strv_addf(&args, "%s/side%zu", m->scratch, i);
		status = unpack(m, sides[i], args.v[args.n - 1], e);
		if (status <= 0)
			return status < 0 ? status : MERGED_NOT;
	}
	status = git_run(m->git, strv_items(&args), NULL, &text, e);
	if (status < 0 || status > CONFLICTS_MAX)
		return e->code;
	if (git_id(m->git, ARGV("hash-object", "-w", "--no-filters", "--stdin"), &text, out->s, e) < 0)
		return e->code;
	if (status)
		return MERGED_MARKED;
	/* Against no base, an empty file would yield to the other without a word. */
	return S_ISREG(sides[1]->mode) || style == STYLE_UNION ? MERGED_CLEAN : MERGED_NOT;
}

int merge_versions(struct merge *m, const char *path, const struct version *base, const struct version *ours,
		   const struct version *theirs, struct version *out, struct err *e)
{
	struct version both = *ours;
	int merged = MERGED_CLEAN;

	*out = version_same(base, theirs) ? *ours : *theirs;
	if (version_same(base, theirs) || version_same(base, ours) || version_same(ours, theirs))
		return MERGED_CLEAN;
	if (!S_ISREG(ours->mode) || !S_ISREG(theirs->mode))
		return MERGED_NOT;
	if (base->mode != theirs->mode)
		both.mode = theirs->mode;
	if (S_ISREG(base->mode) && text_is(base->id.s, ours->id.s))
		both.id = theirs->id;
	else if (!text_is(base->id.s, theirs->id.s) && !text_is(ours->id.s, theirs->id.s))
		merged = merge_text(m, path, (const struct version *[]){ ours, base, theirs }, &both.id, e);
	if (merged == MERGED_CLEAN || merged == MERGED_MARKED)
		*out = both;
	return merged;
}
