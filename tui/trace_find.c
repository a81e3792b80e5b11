/* trace_find.c: search through a whole run, in the order of time and round its end. Each slice is a job, and
 * they grow, so that a near match is quick and a search that was given up soon stops. */
#include <ctype.h>
#include <errno.h>

#include "base/text.h"
#include "trace/output.h"
#include "trace/selection.h"
#include "tui/job.h"
#include "tui/trace.h"

enum { SLICE_FIRST = 512, SLICE_MAX = 65536, LEAD_IN = 64 };

struct trace_search {
	char run[RUN_ID_LEN + 1];
	char *text, *word;
	int direction;
	int64_t selected; /* the row that it started from, whose parts are passed over */
	int64_t next, end, left,
		size; /* the seq to look at, the run's last, how many remain, and per slice */
	int64_t first; /* of this slice */
	struct store *store;
	struct buf speech; /* the latest words of a turn, since a match may span pieces */
	int64_t speaker;
	int64_t found;
	uint32_t line;
	bool is_output, has_own_match;
	struct err e;
};

/* The longest run of letters and digits. The members of a file or process that matches hold it as it is. */
static char *longest_word(const char *text)
{
	const char *best = text;
	size_t best_len = 0, len = 0;

	for (const char *c = text; *c; c++) {
		len = (unsigned char)*c < 0x80 && isalnum((unsigned char)*c) ? len + 1 : 0;
		if (len > best_len) {
			best_len = len;
			best = c + 1 - len;
		}
	}
	return xstrndup(best, best_len);
}

static bool speech_holds(struct trace_search *s, const struct event *event, const char *piece)
{
	if (s->speaker != event->parent)
		buf_cut(&s->speech, 0);
	s->speaker = event->parent;
	buf_skip(&s->speech, s->speech.len - min_size(s->speech.len, strlen(s->text) - 1));
	buf_puts(&s->speech, piece ? piece : "");
	return text_find(buf_str(&s->speech), s->text, NULL);
}

/* The nearest line of an output that lies beyond `from` in this direction and holds the text, or -1. */
static int64_t matching_line(const struct event *event, const char *text, int64_t from, int direction)
{
	const char *at = buf_str(&event->data), *end = at + event->data.len;
	int64_t found = -1;

	for (int64_t line = 0; at < end && (direction > 0 ? found < 0 : line < from); line++) {
		const char *newline = memchr(at, '\n', (size_t)(end - at)),
			   *next = newline ? newline + 1 : end;
		struct output_reader reader = { 0 };
		AUTO_BUF struct buf shown = { 0 };

		if (direction < 0 || line > from)
			output_plain(&reader, at, (size_t)(next - at), &shown);
		if (text_find(buf_str(&shown), text, NULL))
			found = line;
		at = next;
	}
	return found;
}

static int look_at(void *ctx, const struct event *event)
{
	struct trace_search *s = ctx;
	AUTO_JSON struct json_object *fields = NULL;
	enum role role;

	if ((event_is(event, EVENT_FILE) || event_is(event, EVENT_PROCESS)) && event->fields &&
	    !strcasestr(event->fields, s->word))
		return 0;
	fields = event_fields(event);
	role = role_of(event, fields);
	if (!(role == ROLE_SPEECH ? speech_holds(s, event, json_get_text(fields, "text"))
				  : event_holds(event, s->text)) ||
	    event->seq < s->first)
		return 0;
	if (event->seq == s->selected || (role >= ROLE_EXIT && event->parent == s->selected)) {
		s->has_own_match = true;
		return 0;
	}
	s->found = event->seq;
	s->is_output = role == ROLE_OUTPUT;
	s->line = s->is_output ? (uint32_t)matching_line(event, s->text, s->direction > 0 ? -1 : INT64_MAX,
							 s->direction)
			       : 0;
	return s->direction > 0 ? -ECANCELED : 0;
}

static void search_slice(void *ctx)
{
	struct trace_search *s = ctx;
	struct event_query query = { .after = s->first > LEAD_IN ? s->first - LEAD_IN : 0,
				     .through = s->first + s->size - 1 };

	s->speaker = 0;
	if (!s->store)
		s->store = store_open(&s->e);
	if (s->store)
		store_events(s->store, s->run, &query, look_at, s, &s->e);
}

static void conclude(struct pane *p, const struct trace_search *s)
{
	struct trace *t = p->state;

	t->search = NULL;
	if (s->found) {
		if (s->is_output && !t->shows_output) {
			t->shows_output = true;
			tree_empty(&t->tree);
		}
		t->match = s->found;
		t->direction = s->direction;
		trace_go_to(p, s->found, s->line);
	} else if (s->e.code) {
		board_say(p->board, STYLE_RED, "%s", s->e.msg);
	} else {
		board_say(p->board, STYLE_YELLOW, "no %smatch for '%s'", s->has_own_match ? "other " : "",
			  s->text);
	}
}

static void go_on(struct pane *p, void *ctx)
{
	struct trace_search *s = ctx;
	const bool is_wanted = p && ((struct trace *)p->state)->search == s;

	if (is_wanted && !s->found && !s->e.code && s->left) {
		const int64_t at = s->next > s->end ? 1 : s->next < 1 ? s->end : s->next;
		const int64_t ahead = s->direction > 0 ? s->end - at + 1 : at;
		const size_t wish = min_size(SLICE_FIRST + 4 * (size_t)s->size, SLICE_MAX);

		s->size = (int64_t)min_size(wish, min_size((size_t)ahead, (size_t)s->left));
		s->first = s->direction > 0 ? at : at - s->size + 1;
		s->next = at + s->direction * s->size;
		s->left -= s->size;
		job_start(p, search_slice, go_on, s);
		return;
	}
	if (is_wanted)
		conclude(p, s);
	store_close(s->store);
	buf_free(&s->speech);
	free(s->text);
	free(s->word);
	free(s);
}

/* An event of output is many rows, so the rest of the selected one comes first. */
static bool find_in_output(struct pane *p, const struct node *n, const char *text, int direction)
{
	const struct tree *tree = &((struct trace *)p->state)->tree;
	const uint32_t from = tree->rows[min_size(p->cursor, tree->row_count - 1)].line;
	AUTO_EVENT struct event event = { 0 };
	const int64_t line =
		trace_fetch(p, n->seq, &event) ? matching_line(&event, text, from, direction) : -1;

	if (line >= 0)
		trace_go_to(p, n->seq, (uint32_t)line);
	return line >= 0;
}

void trace_find(struct pane *p, const char *text, int direction)
{
	struct trace *t = p->state;
	const struct node *n = trace_selected(p), *match = tree_node(&t->tree, t->match);
	struct trace_search *s;

	t->search = NULL;
	if (!*text || (n && n->role == ROLE_OUTPUT && find_in_output(p, n, text, direction)))
		return;
	t->search = s = xalloc(sizeof(*s));
	memcpy(s->run, t->run, sizeof(s->run));
	s->text = xstrdup(text);
	s->word = longest_word(text);
	s->direction = direction;
	s->selected = n ? n->seq : 0;
	s->next = (match && match->is_part && match->parent == s->selected ? t->match : s->selected) +
		  direction;
	s->end = s->left = t->end;
	go_on(p, s);
}

int trace_find_percent(const struct trace *t)
{
	const struct trace_search *s = t->search;

	return (int)((s->end - s->left - s->size) * 100 / s->end);
}
