/* changes.c: the view of a run's changed files and their diffs. */
#include "tui/changes.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "tui/board.h"
#include "tui/changes_read.h"
#include "tui/job.h"
#include "tui/runs.h"

enum { POLL_MIN_MS = 2000, POLL_MAX_MS = 30000, HELD_BYTES_MAX = 4 << 20, TAB_COLUMNS = 4 };

struct review {
	struct listing listing;
	size_t rows;
	struct strv wanted; /* files that were opened before their diffs were read */
	bool loaded, busy, stale, folded;
	struct run record; /* the numbers alone, as they were at the last look */
	unsigned applies;
	int64_t next_poll;
	int poll_ms;
	struct err failure;
};

struct look {
	struct listing_request request;
	struct listing listing;
	struct err failure;
	int64_t began;
};

static size_t rows_of(const struct changed_file *f)
{
	return 1 + (f->open ? f->patch.count : 0);
}

static void lay_out(struct review *r)
{
	r->rows = 0;
	for (size_t i = 0; i < r->listing.count; i++) {
		r->listing.files[i].row = r->rows;
		r->rows += rows_of(&r->listing.files[i]);
	}
}

/* There must be files. */
static struct changed_file *file_at(const struct review *r, size_t row)
{
	size_t low = 0;

	for (size_t high = r->listing.count; high - low > 1;) {
		const size_t middle = (low + high) / 2;

		*(r->listing.files[middle].row <= row ? &low : &high) = middle;
	}
	return &r->listing.files[low];
}

/* Git lists files by name, so both listings are walked once. */
static void carry_over(struct pane *p, struct listing *fresh, const struct strv *wanted)
{
	struct review *r = p->state;
	const bool same = text_is(fresh->version.s, r->listing.version.s);
	struct changed_file *old = r->listing.files;
	size_t held = 0, at = 0, row = 0, cursor = p->cursor;

	for (struct changed_file *f = fresh->files; f < fresh->files + fresh->count; row += rows_of(f++)) {
		while (at < r->listing.count && strcmp(old[at].path, f->path) < 0)
			at++;
		if (at == r->listing.count || !text_is(old[at].path, f->path)) {
			f->open = f->patch.read && !r->folded;
			continue;
		}
		if (same && !f->patch.read && held < HELD_BYTES_MAX) {
			f->patch = old[at].patch;
			held += patch_bytes(&f->patch);
			old[at].patch = (struct patch){ .count = f->patch.count };
		}
		f->open = f->patch.read && (old[at].open || strv_has(wanted, f->path));
		f->chosen = old[at].chosen && (!f->applied || old[at].applied);
		if (p->cursor - old[at].row < rows_of(&old[at]))
			cursor = row + min_size(p->cursor - old[at].row, rows_of(f) - 1);
	}
	p->top = cursor - min_size(cursor, p->cursor - p->top);
	p->cursor = cursor;
	listing_free(&r->listing);
	r->listing = *fresh;
	*fresh = (struct listing){ 0 };
	lay_out(r);
}

static void look_work(void *ctx)
{
	struct look *l = ctx;

	if (listing_read(&l->request, &l->listing, &l->failure) == 0)
		l->failure.code = 0;
}

static void take_look(struct pane *p, struct look *l)
{
	struct review *r = p->state;
	const bool same = text_is(l->listing.version.s, r->listing.version.s);

	r->busy = false;
	r->loaded = true;
	r->failure = l->failure;
	if (l->request.collect) {
		/* The run is not kept saving for more than a tenth of its time. */
		const int64_t rest = 10 * (clock_ms() - l->began);

		r->poll_ms = (same || l->failure.code) && r->poll_ms
				     ? (int)min_size(2 * (size_t)r->poll_ms, POLL_MAX_MS)
				     : POLL_MIN_MS;
		r->next_poll = clock_ms() + (rest > r->poll_ms ? rest : r->poll_ms);
	}
	if (!l->failure.code)
		carry_over(p, &l->listing, &l->request.wanted);
	pane_again(p, 0);
}

static void look_done(struct pane *p, void *ctx)
{
	struct look *l = ctx;

	if (p)
		take_look(p, l);
	listing_free(&l->listing);
	strv_free(&l->request.wanted);
	free(l->request.repo);
	free(l);
}

static void look(struct pane *p, const struct run *run, bool collect)
{
	struct review *r = p->state;
	struct look *l = xalloc(sizeof(*l));

	l->request = (struct listing_request){ .repo = xstrdup(run->repo),
					       .collect = collect,
					       .failed = run_has_failed(run),
					       .expected = run->files > 0,
					       .known = r->listing.version,
					       .wanted = r->wanted };
	memcpy(l->request.run, run->id, sizeof(run->id));
	l->began = clock_ms();
	r->wanted = (struct strv){ 0 };
	r->record = (struct run){ .state = run->state, .applied = run->applied };
	r->applies = apply_count();
	r->busy = true;
	r->stale = false;
	job_start(p, look_work, look_done, l);
}

static void changes_refresh(struct pane *p, unsigned stirred)
{
	struct review *r = p->state;
	const struct run *run = runs_selected(p->board);
	bool due;

	r->stale |= stirred == STIR_ALL;
	if (!run || r->busy)
		return;
	/* A newer result would make the apply refuse. */
	if (apply_is_busy()) {
		pane_again(p, POLL_MIN_MS);
		return;
	}
	due = run_is_live(run) && clock_ms() >= r->next_poll;
	if (due || r->stale || !r->loaded || r->wanted.n || r->applies != apply_count() ||
	    r->record.state != run->state || r->record.applied != run->applied)
		look(p, run, due);
	else if (run_is_live(run))
		pane_again(p, clock_left(r->next_poll));
}

static void changes_close(struct pane *p)
{
	struct review *r = p->state;

	listing_free(&r->listing);
	strv_free(&r->wanted);
}

static size_t changes_count(const struct pane *p)
{
	return ((const struct review *)p->state)->rows;
}

static void add_counts(struct row *out, uint64_t insertions, uint64_t deletions)
{
	if (insertions)
		row_addf(out, STYLE_GREEN, " +%" PRIu64, insertions);
	if (deletions)
		row_addf(out, STYLE_RED, " -%" PRIu64, deletions);
}

static void file_row(const struct changed_file *f, struct row *out)
{
	row_add(out, STYLE_DIM,
		f->patch.read && !f->patch.count ? " "
		: f->open                        ? glyph("\u25be", "v")
						 : glyph("\u25b8", ">"));
	row_add(out, f->chosen ? STYLE_MAGENTA : STYLE_DIM, f->chosen ? " [x] " : " [ ] ");
	row_addf(out,
		 f->status == 'A'   ? STYLE_GREEN
		 : f->status == 'D' ? STYLE_RED
				    : STYLE_YELLOW,
		 "%c ", f->status);
	if (f->from) {
		row_add(out, STYLE_PLAIN, f->from);
		row_add(out, STYLE_DIM, glyph(" \u2192 ", " -> "));
	}
	row_add(out, STYLE_BOLD, f->path);
	row_add(out, STYLE_PLAIN, " ");
	add_counts(out, f->insertions, f->deletions);
	if (f->binary)
		row_add(out, STYLE_DIM, " binary");
	if (f->patch.crlf)
		row_add(out, STYLE_DIM, " CRLF");
	if (f->applied)
		row_add(out, STYLE_CYAN, " applied");
}

static void add_code(struct row *out, enum style style, const char *text)
{
	const size_t start = out->width;

	for (size_t len;; text += len + 1) {
		AUTO_FREE char *piece = xstrndup(text, len = strcspn(text, "\t"));

		row_add(out, style, piece);
		if (!text[len])
			return;
		row_pad(out, out->width + TAB_COLUMNS - (out->width - start) % TAB_COLUMNS);
	}
}

static void line_row(const struct patch *patch, const struct patch_line *line, struct row *out)
{
	static const struct {
		enum style style;
		const char *sign;
	} looks[] = {
		[LINE_SAME] = { STYLE_PLAIN, "  " },  [LINE_ADDED] = { STYLE_GREEN, "+ " },
		[LINE_REMOVED] = { STYLE_RED, "- " }, [LINE_HUNK] = { STYLE_CYAN, "" },
		[LINE_REMARK] = { STYLE_DIM, "" },
	};

	if (line->number)
		row_addf(out, STYLE_DIM, "%5" PRIu32 " ", line->number);
	row_pad(out, 6);
	row_add(out, looks[line->kind].style, looks[line->kind].sign);
	add_code(out, looks[line->kind].style, patch->text.data + line->at);
}

static void changes_row(struct pane *p, size_t index, struct row *out)
{
	const struct changed_file *f = file_at(p->state, index);

	if (index == f->row)
		file_row(f, out);
	else
		line_row(&f->patch, &f->patch.lines[index - f->row - 1], out);
}

static void changes_heading(struct pane *p, struct row *out)
{
	const struct review *r = p->state;
	const struct listing *l = &r->listing;
	uint64_t insertions = 0, deletions = 0;
	size_t chosen = 0, applied = 0;

	if (!l->count)
		return;
	for (const struct changed_file *f = l->files; f < l->files + l->count; f++) {
		insertions += f->insertions;
		deletions += f->deletions;
		chosen += f->chosen;
		applied += f->applied;
	}
	row_addf(out, STYLE_PLAIN, "%s%zu file%s", l->cut ? "the first " : "", l->count, PLURAL(l->count));
	add_counts(out, insertions, deletions);
	if (chosen)
		row_addf(out, STYLE_MAGENTA, "  %zu chosen", chosen);
	if (applied)
		row_addf(out, STYLE_CYAN, "  %zu applied", applied);
	if (r->failure.code)
		row_addf(out, STYLE_RED, "  %s", r->failure.msg);
	else if (file_at(r, p->top)->row < p->top)
		row_addf(out, STYLE_DIM, "  in %s", file_at(r, p->top)->path);
	else if (run_is_live(&r->record))
		row_add(out, STYLE_DIM, "  so far");
}

static const char *changes_empty(const struct pane *p)
{
	const struct review *r = p->state;

	return r->failure.code           ? r->failure.msg
	       : !r->loaded              ? "Reading the changes."
	       : run_is_live(&r->record) ? "The run has changed no files yet."
					 : "The run changed no files.";
}

static bool has_files(const struct pane *p)
{
	return changes_count(p) > 0;
}

static void fold(struct pane *p)
{
	struct review *r = p->state;
	struct changed_file *f = file_at(r, p->cursor);

	p->cursor = f->row;
	f->open = !f->open && f->patch.read;
	lay_out(r);
	if (f->patch.read)
		return;
	strv_add(&r->wanted, f->path);
	pane_again(p, 0);
}

static void fold_all(struct pane *p)
{
	struct review *r = p->state;
	const struct changed_file *here = file_at(r, p->cursor);

	r->folded = r->rows > r->listing.count;
	for (size_t i = 0; i < r->listing.count; i++)
		r->listing.files[i].open = !r->folded && r->listing.files[i].patch.read;
	lay_out(r);
	p->cursor = here->row;
	p->top = 0;
}

static void next_file(struct pane *p)
{
	const struct changed_file *f = file_at(p->state, p->cursor);

	if (f->row + rows_of(f) < changes_count(p))
		p->cursor = f->row + rows_of(f);
}

static void previous_file(struct pane *p)
{
	p->cursor = file_at(p->state, p->cursor - (p->cursor > 0))->row;
}

static void choose(struct pane *p)
{
	file_at(p->state, p->cursor)->chosen ^= true;
	next_file(p);
}

static void look_now(struct pane *p)
{
	struct review *r = p->state;

	r->stale = true;
	r->next_poll = r->poll_ms = 0;
	pane_again(p, 0);
}

static void apply_shown(struct pane *p)
{
	const struct run *run = runs_selected(p->board);
	const struct listing *l = &((const struct review *)p->state)->listing;
	AUTO_STRV struct strv paths = { 0 };
	AUTO_FREE char *what = NULL;
	size_t chosen = 0;

	for (const struct changed_file *f = l->files; f < l->files + l->count; f++) {
		if (f->chosen)
			STRV_ADD(&paths, f->path, f->from);
		chosen += f->chosen;
	}
	if (chosen)
		what = xformat("%zu chosen file%s", chosen, PLURAL(chosen));
	else
		what = xformat("all changes (%s%zu file%s)", l->cut ? "over " : "", l->count,
			       PLURAL(l->count));
	apply_ask(p->board, &(struct apply_request){ run, l->version.s, chosen ? &paths : NULL, what });
}

const struct view view_changes = {
	.title = "Changes",
	.of_run = true,
	.has_cursor = true,
	.state_size = sizeof(struct review),
	.close = changes_close,
	.refresh = changes_refresh,
	.count = changes_count,
	.row = changes_row,
	.empty = changes_empty,
	.heading = changes_heading,
	.bindings =
		(const struct binding[]){
			{ { PRESS_ENTER }, "fold", "show or hide this file's diff", fold, has_files },
			{ { ' ' }, "choose", "choose this file for applying, or not", choose, has_files },
			{ { 'A' }, "apply", "apply the chosen files, or all", apply_shown, has_files },
			{ { '-' }, "fold all", "show or hide all diffs", fold_all, has_files },
			{ { '}' }, NULL, "go to the next file", next_file, has_files },
			{ { '{' }, NULL, "go to the previous file", previous_file, has_files },
			{ { 'r' }, NULL, "read the changes again now", look_now, NULL },
			{ .run = NULL },
		},
};
