#include "tui/changes_read.h"

#include "base/text.h"
#include "client/control.h"
#include "repo/diff.h"
#include "run/rescue.h"

enum { LIST_BYTES_MAX = 1 << 20, LINE_BYTES_MAX = 2000 };
/* What is read without being asked for. */
enum { EAGER_FILES = 50, EAGER_LINES = 1000, EAGER_BYTES = 2 << 20 };

size_t patch_bytes(const struct patch *p)
{
	return p->text.cap + p->count * sizeof(*p->lines);
}

void patch_free(struct patch *p)
{
	buf_free(&p->text);
	free(p->lines);
	*p = (struct patch){ 0 };
}

void listing_free(struct listing *l)
{
	for (size_t i = 0; i < l->count; i++) {
		free(l->files[i].path);
		free(l->files[i].from);
		patch_free(&l->files[i].patch);
	}
	free(l->files);
	*l = (struct listing){ 0 };
}

static void add_line(struct patch *p, enum line_kind kind, uint32_t number, const char *text, size_t len)
{
	if (!(p->count & (p->count - 1)))
		p->lines = xresize(p->lines, p->count ? 2 * p->count : 1, sizeof(*p->lines));
	p->lines[p->count++] = (struct patch_line){ kind, (uint32_t)p->text.len, number };
	/* Git looks for binary content only at a file's start. */
	for (size_t i = 0; i < min_size(len, LINE_BYTES_MAX); i++)
		if (text[i])
			buf_putc(&p->text, text[i]);
		else
			buf_puts(&p->text, "\\x00");
	if (len > LINE_BYTES_MAX)
		buf_printf(&p->text, " [and %zu more bytes]", len - LINE_BYTES_MAX);
	buf_putc(&p->text, '\0');
}

static void add_remark(struct patch *p, const char *text)
{
	add_line(p, LINE_REMARK, 0, text, strlen(text));
}

/* Of the lines before the first hunk, those that say more than the file's own row. */
static bool is_telling(const char *line)
{
	return text_after(line, "old mode ") || text_after(line, "new mode ") ||
	       ((text_after(line, "new file mode ") || text_after(line, "deleted file mode ")) &&
		!text_ends(line, " 100644"));
}

/* A change of line ends must stay in sight, so they are dropped only if all are alike. */
static void drop_returns(struct patch *p)
{
	size_t returns = 0;

	for (const struct patch_line *l = p->lines; l && l < p->lines + p->count; l++) {
		const bool is_ended = l + 1 == p->lines + p->count || l[1].kind != LINE_REMARK;

		if (l->kind == LINE_HUNK || l->kind == LINE_REMARK)
			continue;
		if (text_ends(p->text.data + l->at, "\r") != is_ended)
			return;
		returns += is_ended;
	}
	p->crlf = returns > 0;
	for (size_t i = 0; p->crlf && i < p->count; i++) {
		char *text = p->text.data + p->lines[i].at;

		if (text_ends(text, "\r"))
			text[strlen(text) - 1] = '\0';
	}
}

static bool read_lines(struct buf *text, struct patch *p)
{
	uint32_t old = 0, new = 0;
	bool in_hunk = false;

	for (char *line = text->data, *end;
	     line && (end = memchr(line, '\n', text->len - (size_t)(line - text->data))); line = end + 1) {
		const size_t len = (size_t)(end - line);

		*end = '\0';
		if (p->count >= PATCH_LINES_MAX)
			return false;
		if (text_after(line, "diff --git ")) {
			/* A change of type has two parts; anything else is from a folder that took the name.
			 */
			if (!text_is(line, text->data))
				break;
			in_hunk = false;
		} else if (text_after(line, "@@ -") && strchr(line, '+')) {
			old = (uint32_t)strtoul(line + strlen("@@ -"), NULL, 10);
			new = (uint32_t)strtoul(strchr(line, '+'), NULL, 10);
			in_hunk = true;
			add_line(p, LINE_HUNK, 0, line, len);
		} else if (in_hunk ? *line == '\\' : is_telling(line)) {
			add_remark(p, line);
		} else if (in_hunk && *line == '+') {
			add_line(p, LINE_ADDED, new ++, line + 1, len - 1);
		} else if (in_hunk && *line == '-') {
			add_line(p, LINE_REMOVED, old++, line + 1, len - 1);
		} else if (in_hunk) {
			old++;
			add_line(p, LINE_SAME, new ++, line + (len > 0), len - (len > 0));
		}
	}
	return true;
}

bool patch_parse(struct buf *text, struct patch *p)
{
	const bool whole = read_lines(text, p);

	drop_returns(p);
	return whole;
}

static int read_patch(struct diff *d, struct changed_file *f, struct err *e)
{
	AUTO_STRV struct strv paths = { 0 };
	AUTO_BUF struct buf text = { 0 };
	int code;

	STRV_ADD(&paths, f->path, f->from);
	d->limit = PATCH_BYTES_MAX;
	code = diff_write(d, ARGV("--patch", "--find-renames", "-O/dev/null"), &paths, &text, 0, e);
	if (code < 0 && code != -EFBIG)
		return code;
	if (!patch_parse(&text, &f->patch) || code == -EFBIG)
		add_remark(&f->patch, "The rest is too long to show; 'wks diff' has all of it.");
	f->patch.read = true;
	return 0;
}

/* Splits git's list into its whole fields. */
static int read_fields(struct diff *d, const char *format, struct strv *out, bool *cut, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };
	int code;

	d->limit = LIST_BYTES_MAX;
	code = diff_write(d, ARGV(format, "-z", "--find-renames", "-O/dev/null"), NULL, &text, 0, e);
	if (code < 0 && code != -EFBIG)
		return code;
	*cut |= code == -EFBIG;
	while (text.len && text.data[text.len - 1])
		buf_cut(&text, text.len - 1);
	strv_split(out, buf_str(&text), text.len, '\0');
	return 0;
}

/* Both lists have one order. A rename takes one more field of the names, and two more of the counts. */
static int read_files(struct diff *d, struct listing *l, struct err *e)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_STRV struct strv counts = { 0 };

	if (read_fields(d, "--name-status", &names, &l->cut, e) < 0 ||
	    read_fields(d, "--numstat", &counts, &l->cut, e) < 0)
		return e->code;
	l->files = xresize(NULL, min_size(names.n / 2, LISTED_FILES_MAX) + 1, sizeof(*l->files));
	for (size_t i = 0, j = 0; i < names.n;) {
		const size_t moved = *names.v[i] == 'R';
		struct changed_file f = { .status = *names.v[i] };
		char *rest;

		if (i + 1 + moved >= names.n || j >= counts.n || l->count == LISTED_FILES_MAX) {
			l->cut = true;
			break;
		}
		f.path = xstrdup(names.v[i + 1 + moved]);
		f.from = moved ? xstrdup(names.v[i + 1]) : NULL;
		f.binary = *counts.v[j] == '-';
		f.insertions = strtoull(counts.v[j], &rest, 10);
		f.deletions = strtoull(rest, NULL, 10);
		l->files[l->count++] = f;
		i += 2 + moved;
		j += 1 + 2 * moved;
	}
	return 0;
}

/* A file is applied if an apply has taken it, and the run has not changed it since. */
static int mark_applied(const struct listing_request *q, struct listing *l, struct err *e)
{
	const struct git g = { .dir = q->repo, .limit = LIST_BYTES_MAX };
	AUTO_FREE char *ref = xformat("refs/wks-applied/%s", q->run);
	AUTO_RESULT struct result result = { 0 };
	AUTO_CHANGES struct changes taken = { 0 };
	AUTO_CHANGES struct changes left = { 0 };
	struct oid_text applied;

	if (result_resolve(&g, ref, &applied, e) < 0)
		return e->code;
	if (!*applied.s)
		return 0;
	if (result_read(q->repo, "", q->run, &result, e) < 0 ||
	    changes_read(&g, result.base.s, applied.s, &taken, e) < 0 ||
	    changes_read(&g, applied.s, result.id.s, &left, e) < 0)
		return e->code == -EFBIG ? 0 : e->code;
	for (struct changed_file *f = l->files; f < l->files + l->count; f++)
		f->applied = changes_find(&taken, f->path) && !changes_find(&left, f->path) &&
			     !(f->from && changes_find(&left, f->from));
	return 0;
}

static int read_patches(const struct listing_request *q, struct diff *d, struct listing *l, struct err *e)
{
	size_t eager = text_is(q->known.s, l->version.s) ? 0 : EAGER_FILES, bytes = 0;

	for (struct changed_file *f = l->files; f < l->files + l->count; f++) {
		if (strv_has(&q->wanted, f->path) && bytes < 2 * (size_t)EAGER_BYTES)
			eager++;
		else if (!eager || bytes > EAGER_BYTES || f->insertions + f->deletions > EAGER_LINES)
			continue;
		if (read_patch(d, f, e) < 0)
			return e->code;
		bytes += patch_bytes(&f->patch);
		eager--;
	}
	return 0;
}

int listing_read(const struct listing_request *q, struct listing *out, struct err *e)
{
	__attribute__((cleanup(diff_close))) struct diff d = { 0 };
	AUTO_MESSAGE struct message answer = { 0 };

	*out = (struct listing){ 0 };
	/* One that ends just now saves them anyway. */
	if (q->collect && control_call(q->run, message_new("collect"), CONTROL_SLOW, &answer, e) < 0 &&
	    e->code != -ESRCH)
		return e->code;
	/* What it saved before it went down is still worth showing. */
	if (q->failed && rescue_has_remains(q->run) && rescue_run(q->run, NULL, e) < 0 && !q->expected)
		return e->code;
	if (diff_open(&d, q->repo, q->run, e) < 0)
		return e->code == -ENOENT && !q->expected ? 0 : e->code;
	if (diff_version(&d, &out->version, e) < 0 || read_files(&d, out, e) < 0 ||
	    mark_applied(q, out, e) < 0)
		return e->code;
	return read_patches(q, &d, out, e);
}
