/* Each action is a wks command, so it does here what it does in a shell. */
#include "base/fs.h"
#include "base/text.h"
#include "client/kept.h"
#include "tui/board.h"
#include "tui/changes.h"
#include "tui/job.h"
#include "tui/run_text.h"
#include "tui/runs_state.h"

enum { OUTPUT_MAX = 4096 };

/* A command that waits for the user's yes. */
struct order {
	struct strv words;
	char *doing;
};

static bool is_live(const struct pane *p)
{
	const struct run *run = runs_selected(p->board);

	return run && run_is_live(run);
}

static bool is_shelved(const struct pane *p)
{
	const struct run *run = runs_selected(p->board);
	AUTO_FREE char *path = run && !run_is_live(run) ? kept_path(run->id, NULL) : NULL;

	return path && file_exists(AT_FDCWD, path);
}

static bool has_sandbox(const struct pane *p)
{
	return is_live(p) || is_shelved(p);
}

static bool has_run(const struct pane *p)
{
	return runs_selected(p->board) != NULL;
}

static void carry_out(struct board *b, int key, void *ctx)
{
	struct order *o = ctx;

	if (key == 'y') {
		board_say(b, STYLE_DIM, "%s%s", o->doing, glyph("…", "..."));
		job_wks(board_pane(b, &view_runs), NULL, strv_items(&o->words), OUTPUT_MAX, NULL, NULL);
	}
	strv_free(&o->words);
	free(o->doing);
	free(o);
}

/* Asks first, unless `question` is NULL. */
static void order(struct pane *p, const char *doing, const char *question, const char *const *words)
{
	static const struct choice choices[] = { { 'y', "yes" }, { 'n', "no" }, { 0 } };
	struct order *o = xalloc(sizeof(*o));

	strv_add_all(&o->words, words);
	o->doing = xformat("%s %s", doing, run_label(runs_selected(p->board)));
	if (question)
		board_ask(p->board, question, choices, carry_out, o);
	else
		carry_out(p->board, 'y', o);
}

static void open_shell(struct pane *p)
{
	AUTO_FREE char *id = xstrdup(runs_selected(p->board)->id);

	board_hand_over(p->board, NULL, ARGV("shell", id));
}

static void pause_run(struct pane *p)
{
	const struct run *run = runs_selected(p->board);
	AUTO_FREE char *question =
		text_is(run->tier, "ns")
			? xformat("Pause %s? On the ns tier its processes end, and only its files are kept.",
				  run_label(run))
			: NULL;

	order(p, "Pausing", question, ARGV("pause", run->id));
}

static void resumed(struct pane *p, struct wks_result *result, void *ctx)
{
	AUTO_FREE char *id = ctx;
	AUTO_RUN struct run run = { 0 };
	struct err e;

	if (!p)
		return;
	if (result->status || store_find(board_store(p->board), id, NULL, &run, &e) < 0)
		board_say(p->board, STYLE_RED, "%s", result->status ? result->said : e.msg);
	else
		board_say(p->board, STYLE_PLAIN, "run %s is live%s", id,
			  run.state == RUN_KEPT ? ", with no command running; s opens a shell in it" : "");
}

static void resume_run(struct pane *p)
{
	const struct run *run = runs_selected(p->board);

	board_say(p->board, STYLE_DIM, "Resuming %s%s", run_label(run), glyph("…", "..."));
	job_wks(p, NULL, ARGV("resume", run->id), OUTPUT_MAX, resumed, xstrdup(run->id));
}

static void forked(struct pane *p, struct wks_result *result, void *ctx)
{
	AUTO_FREE char *parent = ctx;
	const struct run *selected = p ? runs_selected(p->board) : NULL;

	if (!p)
		return;
	if (result->status) {
		board_say(p->board, STYLE_RED, "%s", result->said);
		return;
	}
	buf_trim(&result->out);
	if (selected && text_is(selected->id, parent))
		runs_select(p->board, buf_str(&result->out));
	board_say(p->board, STYLE_PLAIN, "run %s is a fork of %s", buf_str(&result->out), parent);
}

static void fork_run(struct pane *p)
{
	const struct run *run = runs_selected(p->board);

	board_say(p->board, STYLE_DIM, "Forking %s%s", run_label(run), glyph("…", "..."));
	job_wks(p, NULL, ARGV("fork", run->id), OUTPUT_MAX, forked, xstrdup(run->id));
}

static void stop_run(struct pane *p)
{
	const struct run *run = runs_selected(p->board);
	const struct live *live = runs_find_live(p->state, run->id);
	AUTO_FREE char *question =
		xformat("Stop %s? Its processes end. %s", run_label(run),
			run->state == RUN_KEPT || (live && live->keeps)
				? "Its changes and its sandbox's disk are kept."
				: "Its changes to the repo are saved, and the rest of its sandbox is lost.");

	order(p, "Stopping", question, ARGV("stop", run->id));
}

/* Changes are given up by force only if the question has named them. Otherwise `wks rm` looks for itself. */
static void remove_run(struct pane *p)
{
	const struct run *run = runs_selected(p->board);
	const bool unapplied = (run->files || run->commits) && !run->applied, sandbox = has_sandbox(p);
	AUTO_FREE char *changes = run_changes_text(run);
	AUTO_BUF struct buf question = { 0 };

	buf_printf(&question, "Remove %s? You lose its trace", run_label(run));
	if (run->artifacts)
		buf_puts(&question, " and artifacts");
	if (unapplied)
		buf_printf(&question, "%s its unapplied changes (%s)", sandbox ? "," : ", and", changes);
	if (sandbox)
		buf_printf(&question, ", and its %ssandbox with all unapplied work in it",
			   run_is_live(run) ? "live " : "");
	buf_putc(&question, '.');
	order(p, "Removing", question.data,
	      unapplied || sandbox ? ARGV("rm", "--force", run->id) : ARGV("rm", run->id));
}

const struct binding run_bindings[] = {
	{ { 's' }, "shell", "Open a shell in the run's sandbox", open_shell, has_sandbox },
	{ { 'p' }, "pause", "Pause the run: put its sandbox on disk", pause_run, is_live },
	{ { 'p' }, "resume", "Resume a run whose sandbox is on disk", resume_run, is_shelved },
	{ { 'F' }, NULL, "Fork the run: start a new one from a copy of its sandbox", fork_run, has_sandbox },
	{ { 'x' }, "stop", "Stop the run, and save its changes", stop_run, is_live },
	{ { 'X' }, NULL, "Remove the run, with its changes and its sandbox", remove_run, has_run },
	{ { 'A' },
	  "apply",
	  "Apply all of the run's changes to your working tree",
	  changes_apply_all,
	  has_run },
	{ { 'i' }, "info", "Show all the facts of the run", runs_show_facts, has_run },
	{ .run = NULL },
};
