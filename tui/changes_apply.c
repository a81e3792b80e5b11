/* changes_apply.c: the question before an apply, and its outcome. */
#include "base/text.h"
#include "tui/board.h"
#include "tui/changes.h"
#include "tui/job.h"
#include "tui/run_text.h"
#include "tui/runs.h"

enum { REPORT_BYTES_MAX = 4 << 20 };

struct applying {
	char run[RUN_ID_LEN + 1];
	struct strv words;
};

static unsigned begun, ended;

bool apply_is_busy(void)
{
	return begun != ended;
}

unsigned apply_count(void)
{
	return ended;
}

static void applying_end(struct applying *a)
{
	strv_free(&a->words);
	free(a);
	ended++;
}

static void add_conflicts(struct buf *out, const char *run, struct json_object *report)
{
	AUTO_STRV struct strv paths = { 0 };
	AUTO_STRV struct strv reasons = { 0 };

	json_get_list(report, "conflicts", &paths);
	json_get_list(report, "reasons", &reasons);
	buf_printf(out, "Nothing was applied, because of %zu conflict%s with your working tree:\n\n", paths.n,
		   PLURAL(paths.n));
	for (size_t i = 0; i < min_size(paths.n, reasons.n); i++) {
		AUTO_FREE char *path = text_shown(paths.v[i]);

		buf_printf(out, "  %s: %s\n", path, reasons.v[i]);
	}
	buf_printf(out,
		   "\nChoose the other files in Changes, or in a shell:\n\n"
		   "  wks apply %s --conflicts\n    applies it with git's conflict markers\n"
		   "  wks apply %s --branch NAME\n    puts it on a branch",
		   run, run);
}

static void show_report(struct board *b, const char *run, struct json_object *report)
{
	AUTO_STRV struct strv files = { 0 };
	AUTO_STRV struct strv notes = { 0 };
	AUTO_BUF struct buf text = { 0 };
	const bool applied = json_get_bool(report, "applied");

	json_get_list(report, "written", &files);
	json_get_list(report, "removed", &files);
	json_get_list(report, "notes", &notes);
	if (!applied)
		add_conflicts(&text, run, report);
	else if (files.n)
		buf_printf(&text, "Applied run %s: %zu file%s changed.", run, files.n, PLURAL(files.n));
	else
		buf_printf(&text, "Nothing new to apply from run %s.", run);
	for (size_t i = 0; i < notes.n; i++) {
		AUTO_FREE char *note = text_shown(notes.v[i]);

		buf_printf(&text, "\n\n%s", note);
	}
	board_say(b, applied ? STYLE_GREEN : STYLE_PLAIN, "%s", text.data);
}

static void applied(struct pane *p, struct wks_result *result, void *ctx)
{
	struct applying *a = ctx;
	AUTO_JSON struct json_object *report = json_read_own(buf_str(&result->out), result->out.len);

	if (p && json_get(report, "applied") && (!result->status || !json_get_bool(report, "applied")))
		show_report(p->board, a->run, report);
	else if (p)
		board_say(p->board, STYLE_RED, "%s", result->said);
	applying_end(a);
	if (p)
		board_stir(p->board, STIR_STORE);
}

static void answered(struct board *b, int key, void *ctx)
{
	struct applying *a = ctx;

	if (key != 'y') {
		strv_free(&a->words);
		free(a);
		begun--;
		return;
	}
	board_say(b, STYLE_DIM, "Applying run %s", a->run);
	/* From outside the repo, paths count from its root. The list's pane stays whatever is selected. */
	job_wks(board_pane(b, &view_runs), "/", strv_items(&a->words), REPORT_BYTES_MAX, applied, a);
}

void apply_ask(struct board *b, const struct apply_request *q)
{
	static const struct choice choices[] = { { 'y', "apply" }, { 0 } };
	struct applying *a = xalloc(sizeof(*a));
	AUTO_FREE char *repo = short_path_text(q->run->repo);
	AUTO_FREE char *question = xformat(
		"Apply %s of run %s to %s?%s", q->what, q->run->name ? q->run->name : q->run->id, repo,
		!run_is_live(q->run) ? ""
		: q->version         ? " The run is live; only what is shown here is applied."
				     : " The run is live; this takes whatever it has changed by then.");

	memcpy(a->run, q->run->id, sizeof(a->run));
	STRV_ADD(&a->words, "apply", a->run, "--json");
	if (q->version)
		STRV_ADD(&a->words, "--seen", q->version);
	if (q->paths) {
		STRV_ADD(&a->words, "--exact", "--");
		strv_add_all(&a->words, strv_items(q->paths));
	}
	begun++;
	board_ask(b, question, choices, answered, a);
}

void changes_apply_all(struct pane *p)
{
	const struct run *run = runs_selected(p->board);
	AUTO_FREE char *counts = run_changes_text(run);
	AUTO_FREE char *what =
		*counts && !run_is_live(run) ? xformat("all changes (%s)", counts) : xstrdup("all changes");

	if (run->state == RUN_DONE && !run->files && !run_has_failed(run))
		board_say(p->board, STYLE_PLAIN, "Run %s changed no files, so there is nothing to apply.",
			  run->id);
	else
		apply_ask(p->board, &(struct apply_request){ .run = run, .what = what });
}
