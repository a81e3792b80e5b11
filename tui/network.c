/* network.c: the view of a run's network decisions, by host. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "tui/board.h"
#include "tui/network_hosts.h"
#include "tui/network_keys.h"
#include "tui/runs.h"
#include "tui/trace.h"

enum {
	MARGIN = 8, /* the fold's mark and the verdict */
	COUNT_WIDTH = 5,
	BYTES_WIDTH = 9,
	BOTH_SIZES_FROM = 72, /* columns; a narrower pane adds sent and received */
	ONE_LINE_FROM = 96, /* a narrower one has the remarks under the host */
	NAME_MIN = 12,
	NAME_USUAL = 22,
	REMARKS_MIN = 24,
};

enum line_kind { LINE_WAITING, LINE_HOST, LINE_REMARKS, LINE_REQUEST, LINE_EARLIER, LINE_FORGOTTEN };

struct line {
	enum line_kind kind;
	size_t index; /* in `waiting` or `hosts` */
	int64_t seq; /* of a request */
};

struct network_view {
	char run[RUN_ID_LEN + 1];
	struct hosts hosts;
	struct strv waiting;
	struct line *lines;
	size_t count, cap;
	size_t longest; /* of the names */
	int more; /* as hosts_read() last said */
	struct err e;
};

static const struct line *line_at_cursor(const struct pane *p)
{
	const struct network_view *v = p->state;

	return p->cursor < v->count ? &v->lines[p->cursor] : NULL;
}

static struct host_tally *host_of(struct network_view *v, const struct line *line)
{
	return line && line->kind != LINE_WAITING && line->kind != LINE_FORGOTTEN ? &v->hosts.v[line->index]
										  : NULL;
}

static const char *target_of(struct network_view *v, const struct line *line)
{
	const struct host_tally *h = host_of(v, line);

	return h ? h->target : line && line->kind == LINE_WAITING ? v->waiting.v[line->index] : NULL;
}

static void add_line(struct network_view *v, enum line_kind kind, size_t index, int64_t seq)
{
	if (v->count == v->cap) {
		v->cap = v->cap ? v->cap * 2 : 64;
		v->lines = xresize(v->lines, v->cap, sizeof(*v->lines));
	}
	v->lines[v->count++] = (struct line){ kind, index, seq };
}

static void lay_out(struct pane *p)
{
	struct network_view *v = p->state;

	v->count = 0;
	for (size_t i = 0; i < v->waiting.n; i++)
		add_line(v, LINE_WAITING, i, 0);
	for (size_t i = 0; i < v->hosts.n; i++) {
		const struct host_tally *h = &v->hosts.v[i];

		add_line(v, LINE_HOST, i, 0);
		if (p->columns < ONE_LINE_FROM && (h->rule || h->reason || h->secrets.n))
			add_line(v, LINE_REMARKS, i, 0);
		for (size_t k = 0; h->unfolded && k < h->recent_count; k++)
			add_line(v, LINE_REQUEST, i, h->recent[k]);
		if (h->unfolded && h->allowed + h->denied > h->recent_count)
			add_line(v, LINE_EARLIER, i, 0);
	}
	if (v->hosts.forgotten)
		add_line(v, LINE_FORGOTTEN, 0, 0);
	v->longest = NAME_USUAL;
	for (size_t i = 0; i < v->count; i++) {
		const char *target = target_of(v, &v->lines[i]);

		if (target && strlen(target) > v->longest)
			v->longest = strlen(target);
	}
}

/* The same line if it is still there, or else its host's. At the top, new lines push the old ones down. */
static void put_cursor(struct pane *p, const char *target, struct line was)
{
	struct network_view *v = p->state;
	const size_t below_top = p->cursor - min_size(p->top, p->cursor);

	for (size_t i = 0; i < v->count; i++) {
		const struct line *line = &v->lines[i];
		const bool same = line->kind == was.kind && line->seq == was.seq;

		if ((same || (line->kind == LINE_HOST && was.kind != LINE_WAITING)) &&
		    text_is(target_of(v, line), target))
			p->cursor = i;
	}
	if (p->top)
		p->top = p->cursor - min_size(below_top, p->cursor);
}

static void refresh(struct pane *p, unsigned stirred)
{
	struct network_view *v = p->state;
	const struct line *at = line_at_cursor(p);
	const struct line was = at ? *at : (struct line){ 0 };
	const char *named = target_of(v, at);
	AUTO_FREE char *target = named ? xstrdup(named) : NULL;
	const struct waiting *waiting;
	const size_t count = runs_waiting(p->board, &waiting);

	(void)stirred;
	if (!*v->run)
		memcpy(v->run, runs_selected(p->board)->id, sizeof(v->run));
	strv_free(&v->waiting);
	for (size_t i = 0; i < count; i++)
		if (text_is(waiting[i].run, v->run))
			strv_add(&v->waiting, waiting[i].target);
	v->more = hosts_read(&v->hosts, board_store(p->board), v->run, &v->e);
	if (v->more > 0)
		pane_again(p, 0);
	lay_out(p);
	/* On the first line it stays there, to meet the next request that waits. */
	if (p->cursor)
		put_cursor(p, target, was);
}

static size_t name_width(const struct pane *p)
{
	const size_t sizes = p->columns < BOTH_SIZES_FROM ? 1 : 2;
	const size_t rest = MARGIN + 2 * (size_t)COUNT_WIDTH + sizes * BYTES_WIDTH +
			    (p->columns < ONE_LINE_FROM ? 1 : REMARKS_MIN);

	return min_size(((const struct network_view *)p->state)->longest,
			p->columns > rest + NAME_MIN ? p->columns - rest : NAME_MIN);
}

static void heading(struct pane *p, struct row *out)
{
	const struct network_view *v = p->state;

	if (v->more < 0) {
		row_add(out, STYLE_RED, v->e.msg);
	} else if (runs_is_blocked(p->board, v->run)) {
		row_add(out, STYLE_RED, " This run is blocked: b lets it connect again");
	} else if (v->count) {
		row_pad(out, MARGIN);
		row_cell(out, STYLE_DIM, v->more ? "host (still reading)" : "host", name_width(p));
		row_number(out, STYLE_DIM, "ok", COUNT_WIDTH);
		row_number(out, STYLE_DIM, "deny", COUNT_WIDTH);
		if (p->columns >= BOTH_SIZES_FROM)
			row_number(out, STYLE_DIM, "sent", BYTES_WIDTH);
		row_number(out, STYLE_DIM, p->columns < BOTH_SIZES_FROM ? "bytes" : "received", BYTES_WIDTH);
		if (p->columns >= ONE_LINE_FROM)
			row_add(out, STYLE_DIM, "  why");
	}
}

static void add_count(struct row *out, enum style style, uint64_t n)
{
	AUTO_FREE char *text = n < 10000     ? xformat("%" PRIu64, n)
			       : n < 1000000 ? xformat("%" PRIu64 "k", n / 1000)
					     : xformat("%" PRIu64 "M", n / 1000000);

	row_number(out, style, n ? text : "", COUNT_WIDTH);
}

static void add_size(struct row *out, uint64_t bytes)
{
	row_number(out, STYLE_PLAIN, bytes ? text_size(bytes).s : "", BYTES_WIDTH);
}

static void add_remarks(struct row *out, const struct host_tally *h)
{
	AUTO_FREE char *secrets = strv_join(&h->secrets, ", ");

	if (h->secrets.n)
		row_addf(out, STYLE_MAGENTA, "secret %s  ", secrets);
	if (h->rule && !(h->reason && strstr(h->reason, h->rule)))
		row_addf(out, STYLE_DIM, "%s%s  ", text_after(h->rule, "route ") ? "" : "rule ", h->rule);
	row_add(out, h->refused ? STYLE_DIM : STYLE_YELLOW, h->reason);
}

/* The end of a name says whose it is, so a long one loses its start. */
static void add_name(struct row *out, const char *target, size_t columns)
{
	AUTO_FREE char *shown = text_shown(target);
	const char *mark = glyph("\u2026", "..."), *end = shown;
	const size_t until = out->width + columns, len = strlen(shown);

	if (len > columns) {
		row_add(out, STYLE_DIM, mark);
		end += len - (until - out->width);
	}
	row_cell(out, STYLE_PLAIN, end, until - out->width);
}

static void host_row(const struct pane *p, const struct host_tally *h, struct row *out)
{
	row_add(out, STYLE_DIM, h->unfolded ? glyph("\u25be ", "- ") : glyph("\u25b8 ", "+ "));
	row_add(out, h->refused ? STYLE_RED : STYLE_GREEN,
		h->refused   ? "DENY"
		: h->inbound ? "from"
			     : "allow");
	row_pad(out, MARGIN);
	add_name(out, h->target, name_width(p));
	add_count(out, STYLE_PLAIN, h->allowed);
	add_count(out, STYLE_RED, h->denied);
	if (p->columns >= BOTH_SIZES_FROM)
		add_size(out, h->sent);
	add_size(out, h->received + (p->columns < BOTH_SIZES_FROM ? h->sent : 0));
	if (p->columns >= ONE_LINE_FROM) {
		row_add(out, STYLE_PLAIN, "  ");
		add_remarks(out, h);
	}
}

static void request_row(struct pane *p, int64_t seq, struct row *out)
{
	const struct network_view *v = p->state;
	AUTO_EVENT struct event event = { 0 };
	AUTO_JSON struct json_object *fields = NULL;
	char clock[16];
	struct err e;
	struct tm tm;

	if (store_event(board_store(p->board), v->run, seq, &event, &e) <= 0)
		return;
	fields = event_fields(&event);
	if (localtime_r(&(time_t){ event.time / 1000000000 }, &tm) &&
	    strftime(clock, sizeof(clock), "%T ", &tm))
		row_add(out, STYLE_DIM, clock);
	if (!text_is(json_get_text(fields, "verdict"), "allow"))
		row_add(out, STYLE_RED, "DENY ");
	else if (json_get_int(fields, "status"))
		row_addf(out, json_get_int(fields, "status") < 400 ? STYLE_GREEN : STYLE_YELLOW,
			 "%-4" PRId64 " ", json_get_int(fields, "status"));
	else
		row_add(out, STYLE_GREEN, "ok   ");
	if (json_get_text(fields, "method"))
		row_addf(out, STYLE_PLAIN, "%s ", json_get_text(fields, "method"));
	row_add(out, STYLE_PLAIN,
		json_get_text(fields, "path") ? json_get_text(fields, "path") : "connection");
	if (json_get_text(fields, "reason"))
		row_addf(out, STYLE_DIM, "  %s", json_get_text(fields, "reason"));
	else
		row_addf(out, STYLE_DIM, "  %s, %s", text_size((uint64_t)json_get_int(fields, "received")).s,
			 text_duration((int64_t)(json_object_get_double(json_get(fields, "duration")) * 1000))
				 .s);
}

static void row(struct pane *p, size_t index, struct row *out)
{
	struct network_view *v = p->state;
	const struct line *line = &v->lines[index];
	const struct host_tally *h = &v->hosts.v[line->kind == LINE_WAITING ? 0 : line->index];

	switch (line->kind) {
	case LINE_WAITING:
		row_cell(out, STYLE_YELLOW, "? WAIT", MARGIN);
		add_name(out, v->waiting.v[line->index], name_width(p));
		if (index == (pane_has_focus(p) ? p->cursor : 0))
			row_add(out, STYLE_YELLOW, "  a allow, d deny");
		break;
	case LINE_HOST:
		host_row(p, h, out);
		break;
	case LINE_REMARKS:
		row_pad(out, MARGIN);
		add_remarks(out, h);
		break;
	case LINE_REQUEST:
		row_pad(out, MARGIN);
		request_row(p, line->seq, out);
		break;
	case LINE_EARLIER:
		row_pad(out, MARGIN);
		row_addf(out, STYLE_DIM, "%" PRIu64 " earlier: wks net log %s",
			 h->allowed + h->denied - h->recent_count, v->run);
		break;
	case LINE_FORGOTTEN:
		row_addf(out, STYLE_YELLOW, "%" PRIu64 " more to earlier hosts: wks net log %s",
			 v->hosts.forgotten, v->run);
		break;
	}
}

static void unfold(struct pane *p)
{
	const struct line at = *line_at_cursor(p);
	struct host_tally *h = host_of(p->state, &at);

	if (at.kind == LINE_REQUEST) {
		event_page(p, ((const struct network_view *)p->state)->run, at.seq);
		return;
	}
	h->unfolded = !h->unfolded;
	lay_out(p);
	put_cursor(p, h->target, (struct line){ .kind = LINE_HOST });
}

static bool on_host(const struct pane *p)
{
	return pane_has_focus(p) && host_of(p->state, line_at_cursor(p));
}

static bool on_target(const struct pane *p)
{
	return pane_has_focus(p) && target_of(p->state, line_at_cursor(p));
}

static void decide(struct pane *p, enum answer answer)
{
	struct network_view *v = p->state;
	const struct line *at = line_at_cursor(p);
	const struct host_tally *h = host_of(v, at);

	if (h && h->inbound)
		board_say(p->board, STYLE_YELLOW,
			  "rules are for connections out of a run; b also stops those into it");
	else
		network_ask(p->board, answer, v->run, target_of(v, at), h && h->refused ? h->rule : NULL);
}

static void allow(struct pane *p)
{
	decide(p, ANSWER_ALLOW);
}

static void deny(struct pane *p)
{
	decide(p, ANSWER_DENY);
}

static size_t count(const struct pane *p)
{
	return ((const struct network_view *)p->state)->count;
}

static const char *empty(const struct pane *p)
{
	const struct run *run = runs_selected(p->board);

	if (((const struct network_view *)p->state)->more > 0)
		return "Reading the trace...";
	if (!run || !run_is_live(run))
		return "This run made no connections.";
	return "No connections yet.\n\nEach shows here once it has ended.\n"
	       "With 'wks run --ask', a host that no rule\nallows waits here for your answer.";
}

static void close_view(struct pane *p)
{
	struct network_view *v = p->state;

	hosts_free(&v->hosts);
	strv_free(&v->waiting);
	free(v->lines);
}

static const struct binding bindings[] = {
	{ { PRESS_ENTER, ' ' }, "open", "show a host's latest requests, or all of one", unfold, on_host },
	{ { 'a' }, "allow", "allow this host: once, in this run, or always", allow, on_target },
	{ { 'd' }, "deny", "deny this host: once, in this run, or always", deny, on_target },
	{ .run = NULL },
};

const struct view view_network = {
	.title = "Network",
	.of_run = true,
	.has_cursor = true,
	.state_size = sizeof(struct network_view),
	.close = close_view,
	.refresh = refresh,
	.count = count,
	.row = row,
	.empty = empty,
	.bindings = bindings,
	.heading = heading,
};
