/* trace.h: what the files of view_trace share. trace.c moves the window and has the keys. */
#pragma once

#include "tui/board.h"
#include "tui/trace_tree.h"

struct trace_search;

struct trace {
	char run[RUN_ID_LEN + 1];
	char *workspace; /* paths within it are shown from there; or NULL */
	char *problem; /* why the store could not be read, or NULL */
	int64_t end; /* the run's last seq */
	struct tree tree;
	bool shows_output;
	int direction; /* in which the user last moved */
	size_t cursor; /* as we last saw or left it */

	/* The output event that was last drawn, and where one of its lines starts. */
	struct event output;
	size_t output_offset;
	uint32_t output_line;

	struct trace_search *search; /* under way, or NULL */
	int64_t match; /* the seq last found */
};

/* trace.c */
bool trace_fetch(void *pane, int64_t seq, struct event *out);
const struct node *trace_selected(const struct pane *p); /* NULL if there are no rows */
void trace_go_to(struct pane *p, int64_t seq, uint32_t line); /* unfolds to it, and stops following */

/* trace_row.c */
void trace_row(struct pane *p, size_t index, struct row *out);
void trace_heading(struct pane *p, struct row *out);

/* trace_detail.c */
void trace_open(struct pane *p);
void event_page(struct pane *p, const char *run_id, int64_t seq); /* over any view */

/* trace_find.c */
void trace_find(struct pane *p, const char *text, int direction);
int trace_find_percent(const struct trace *t);
