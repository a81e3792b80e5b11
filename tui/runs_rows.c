#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "tui/board.h"
#include "tui/run_text.h"
#include "tui/runs_state.h"

enum { MARK_WIDTH = 2, LABEL_WIDTH = 9, COMMAND_LEAST = 10, TABLE_LEAST = 46, ROOMY = 60, FACT_INDENT = 10 };

static struct short_text brief(const char *fmt, ...) PRINTF_LIKE(1, 2);
static struct short_text brief(const char *fmt, ...)
{
	struct short_text text;
	va_list args;

	va_start(args, fmt);
	vsnprintf(text.s, sizeof(text.s), fmt, args);
	va_end(args);
	return text;
}

/* In four columns: "950", "1.2k", "35M". */
static struct short_text scaled(double value, double step)
{
	const char *unit = " kMGTPE";

	for (; value >= 999.5 && unit[1]; unit++)
		value /= step;
	if (*unit == ' ')
		return value > 0 ? brief("%.0f", value) : (struct short_text){ "" };
	return brief("%.*f%c", value < 9.95, value, *unit);
}

/* Has the pane woken when the text will change. */
static struct short_text age_text(struct pane *p, const struct listed *l)
{
	static const struct {
		int64_t ms;
		char letter;
	} units[] = { { 86400000, 'd' }, { 3600000, 'h' }, { 60000, 'm' } };
	const int64_t now = clock_now() / 1000000, then = l->run.started / 1000000;
	const int64_t ms = now > then ? now - then : 0;
	size_t i = 0;

	while (i + 1 < COUNT(units) && ms < units[i].ms)
		i++;
	pane_again(p, (int)(units[i].ms - ms % units[i].ms));
	return ms < units[i].ms ? brief("now") : brief("%" PRId64 "%c", ms / units[i].ms, units[i].letter);
}

static struct short_text tokens_text(struct pane *p, const struct listed *l)
{
	if (!l->counted)
		pane_again(p, 0);
	return scaled((double)l->tokens, 1000);
}

static struct short_text cpu_text(struct pane *p, const struct listed *l)
{
	(void)p;
	return l->live && !l->live->silent && l->live->cpu_percent >= 0 ? brief("%d%%", l->live->cpu_percent)
									: (struct short_text){ "" };
}

static struct short_text memory_text(struct pane *p, const struct listed *l)
{
	(void)p;
	return scaled(l->live ? (double)l->live->memory : 0, 1024);
}

/* What a live run is up to that its record does not say, or NULL. */
static const char *trouble_of(const struct listed *l)
{
	if (!l->live)
		return NULL;
	return l->live->silent      ? "silent"
	       : l->live->ask_count ? "waiting"
	       : l->live->blocked   ? "blocked"
				    : NULL;
}

static struct short_text state_text(const struct listed *l)
{
	static const char *const shorter[][2] = {
		{ "exit 0", "ok" },
		{ "interrupted", "cut off" },
		{ "timed out", "timeout" },
		{ "out of tokens", "tokens" },
		{ "out of memory", "memory" },
		{ "out of disk", "disk" },
		{ "wks failed", "failed" },
	};
	AUTO_FREE char *text = trouble_of(l) ? xstrdup(trouble_of(l)) : run_status_text(&l->run);

	for (size_t i = 0; i < COUNT(shorter); i++)
		if (text_is(text, shorter[i][0]))
			return brief("%s", shorter[i][1]);
	return brief("%s", text);
}

static enum style state_style(const struct listed *l)
{
	return trouble_of(l) ? STYLE_YELLOW : run_status_style(&l->run);
}

enum fact { FACT_STATE, FACT_AGE, FACT_TOKENS, FACT_CPU, FACT_MEMORY, FACT_REPO, FACT_TIER, FACTS };

/* The last are the first to go when there is no room. */
static const struct {
	const char *title;
	size_t width;
	struct short_text (*number)(struct pane *p, const struct listed *l);
} facts[FACTS] = {
	[FACT_STATE] = { "STATE", 8, NULL },       [FACT_AGE] = { "AGE", 3, age_text },
	[FACT_TOKENS] = { "TOK", 4, tokens_text }, [FACT_CPU] = { "CPU", 4, cpu_text },
	[FACT_MEMORY] = { "MEM", 4, memory_text }, [FACT_REPO] = { "REPO", 8, NULL },
	[FACT_TIER] = { "TIER", 4, NULL },
};

struct layout {
	size_t label, command, facts;
};

static struct layout lay_out(size_t columns)
{
	const size_t spare = columns > ROOMY ? columns - ROOMY : 0;
	struct layout t = { .label = LABEL_WIDTH + min_size(LABEL_WIDTH, spare / 4) };

	t.command = columns - MARK_WIDTH - t.label - 2; /* a space after the label, and one at the edge */
	while (t.facts < FACTS && t.command > COMMAND_LEAST + facts[t.facts].width)
		t.command -= facts[t.facts++].width + 1;
	return t;
}

static void add_fact(struct pane *p, const struct listed *l, size_t fact, struct row *out)
{
	const size_t width = facts[fact].width;

	row_add(out, STYLE_PLAIN, " ");
	if (facts[fact].number)
		row_number(out, l->live ? STYLE_PLAIN : STYLE_DIM, facts[fact].number(p, l).s, width);
	else if (fact == FACT_STATE)
		row_cell(out, state_style(l), state_text(l).s, width);
	else
		row_cell(out, STYLE_DIM, fact == FACT_REPO ? path_base(l->run.repo) : l->run.tier, width);
}

static void add_mark(const struct listed *l, size_t width, struct row *out)
{
	if (l->live && l->live->ask_count)
		row_add(out, STYLE_YELLOW, "!");
	else if (l->live)
		row_add(out, STYLE_CYAN, glyph("•", "*"));
	row_pad(out, width);
}

/* A shell's script says more than "sh -c". */
static char *command_text(const struct run *run)
{
	const char *const *words = strv_items(&run->command);

	if (run->command.n == 3 && *words[1] == '-' && text_ends(words[1], "c") &&
	    (text_is(words[0], "sh") || text_is(words[0], "bash")))
		return xstrdup(words[2]);
	return text_command(words);
}

void runs_row(struct pane *p, size_t index, struct row *out)
{
	const struct listed *l = runs_at(p, index);
	AUTO_FREE char *command = l ? command_text(&l->run) : NULL;
	const struct layout t = lay_out(p->columns < TABLE_LEAST ? TABLE_LEAST : p->columns);
	AUTO_ROW struct row tail = { 0 };

	if (!l)
		return;
	add_mark(l, p->columns < TABLE_LEAST ? 1 : MARK_WIDTH, out);
	row_cell(out, l->run.name ? STYLE_BOLD : STYLE_PLAIN, run_label(&l->run), t.label);
	row_add(out, STYLE_PLAIN, " ");
	if (p->columns >= TABLE_LEAST) {
		row_cell(out, STYLE_PLAIN, command, t.command);
		for (size_t i = 0; i < t.facts; i++)
			add_fact(p, l, i, out);
		return;
	}
	row_fit(out, STYLE_PLAIN, command, p->columns);
	/* The mark says that it runs, which leaves room for more of its command. */
	row_addf(&tail, state_style(l), " %s",
		 l->live && l->run.state == RUN_RUNNING && !trouble_of(l) ? age_text(p, l).s
									  : state_text(l).s);
	row_tail(out, &tail, p->columns);
}

/* What a narrow pane has no columns for, of the selected run. */
static void add_selected(struct pane *p, const struct listed *l, struct row *out)
{
	AUTO_ROW struct row tail = { 0 };

	row_addf(&tail, STYLE_DIM, " %s", l->run.tier);
	for (size_t i = 0; i < FACTS; i++) {
		const struct short_text text =
			facts[i].number ? facts[i].number(p, l) : (struct short_text){ "" };

		if (*text.s)
			row_addf(&tail, STYLE_DIM, " %s%s", text.s, i == FACT_TOKENS ? " tok" : "");
	}
	row_add(out, STYLE_DIM, path_base(l->run.repo));
	row_tail(out, &tail, p->columns);
}

void runs_heading(struct pane *p, struct row *out)
{
	const struct listed *l = runs_at(p, p->cursor);
	struct layout t;

	if (l && p->columns < TABLE_LEAST)
		add_selected(p, l, out);
	if (!l || p->columns < TABLE_LEAST)
		return;
	t = lay_out(p->columns);
	row_pad(out, MARK_WIDTH);
	row_cell(out, STYLE_DIM, "RUN", t.label + 1);
	row_cell(out, STYLE_DIM, "COMMAND", t.command);
	for (size_t i = 0; i < t.facts; i++) {
		row_add(out, STYLE_PLAIN, " ");
		(facts[i].number ? row_number : row_cell)(out, STYLE_DIM, facts[i].title, facts[i].width);
	}
}

/* Takes over text, and adds nothing if that is empty. */
static void add_line(struct sheet *s, size_t columns, const char *label, enum style style, char *text)
{
	struct sheet lines = { 0 };

	if (*text)
		sheet_wrap(&lines, style, text, 0, columns > FACT_INDENT + 8 ? columns - FACT_INDENT : 8);
	for (size_t i = 0; i < lines.count; i++) {
		struct row *row = sheet_add(s);

		row_cell(row, STYLE_DIM, i ? "" : label, FACT_INDENT);
		row_append(row, &lines.rows[i]);
	}
	sheet_free(&lines);
	free(text);
}

static void add_live_lines(struct sheet *s, size_t columns, const struct live *live)
{
	if (live->cpu_percent >= 0)
		add_line(s, columns, "CPU", STYLE_PLAIN, xformat("%d%%", live->cpu_percent));
	if (live->memory)
		add_line(s, columns, "Memory", STYLE_PLAIN, xstrdup(text_size(live->memory).s));
	if (live->idle_since)
		add_line(s, columns, "Idle", STYLE_PLAIN,
			 xstrdup(text_duration(clock_ms() - live->idle_since).s));
	if (live->blocked)
		add_line(s, columns, "Network", STYLE_YELLOW, xstrdup("blocked"));
	for (size_t i = 0; i < live->ask_count; i++)
		add_line(s, columns, i ? "" : "Waiting", STYLE_YELLOW, xstrdup(live->asks[i].target));
	if (live->silent)
		add_line(s, columns, "Silent", STYLE_YELLOW, xstrdup("its supervisor is busy or stopped"));
}

void runs_show_facts(struct pane *p)
{
	const struct listed *l = runs_at(p, p->cursor);
	const struct run *run = l ? &l->run : NULL;
	const size_t columns = board_page_columns(p);
	struct sheet s = { 0 };

	if (!l)
		return;
	add_line(&s, columns, "Run", STYLE_BOLD, xstrdup(run->id));
	add_line(&s, columns, "Name", STYLE_BOLD, xstrdup(run->name ? run->name : ""));
	add_line(&s, columns, "Command", STYLE_PLAIN, text_command(strv_items(&run->command)));
	add_line(&s, columns, "State", run_status_style(run), run_status_text(run));
	add_line(&s, columns, "Repo", STYLE_PLAIN, short_path_text(run->repo));
	add_line(&s, columns, "Folder", STYLE_PLAIN, xstrdup(run->cwd));
	add_line(&s, columns, "Branch", STYLE_PLAIN, xstrdup(run->branch));
	add_line(&s, columns, "Tier", STYLE_PLAIN, xformat("%s, %s", run->tier, run_start_name(run->start)));
	add_line(&s, columns, "Started", STYLE_PLAIN, run_age_text(run));
	add_line(&s, columns, "Duration", STYLE_PLAIN, run_duration_text(run));
	add_line(&s, columns, "Changes", STYLE_PLAIN, run_changes_text(run));
	if (l->tokens)
		add_line(&s, columns, "Tokens", STYLE_PLAIN, xformat("%" PRId64, l->tokens));
	if (l->live)
		add_live_lines(&s, columns, l->live);
	board_page(p, "Info", &s);
}
