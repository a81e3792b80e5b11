/* trace_tree.h: a bounded window on a run's events, laid out as the rows of a tree. It holds their shape and
 * none of their text. A tree starts as { 0 }. */
#pragma once

#include "trace/event.h"

enum {
	TREE_WINDOW = 16384, /* events; a line of output counts as one */
	TREE_CLIMB = 64, /* generations of ancestors that are held from outside the window */
};

enum role {
	ROLE_OTHER,
	ROLE_OUTPUT,
	ROLE_EXEC,
	ROLE_CALL,
	ROLE_TURN,
	/* These are shown on the row of their parent, if that is of the fitting role. */
	ROLE_EXIT,
	ROLE_RESULT,
	ROLE_REPLY,
	ROLE_SPEECH,
};
enum role role_of(const struct event *event, struct json_object *fields);
bool role_is_part(enum role role, enum role of);

struct node {
	int64_t seq, parent;
	enum role role;
	uint32_t lines; /* its rows: the lines of an output; two for a turn with a prompt */
	bool is_alarm; /* a denial or a loss */
	bool is_pinned, has_asked; /* for its parent */

	/* Set by tree_settle(). Links are indexes of nodes, or 0: the first node stands above all roots. */
	uint32_t up, child, next;
	uint32_t end, first_speech, last_speech,
		earlier; /* its parts; speech is linked by next and earlier */
	uint32_t depth, below; /* `below` counts the rows of all its descendants */
	bool is_part, has_alarm_below;
};

struct tree_row {
	uint32_t node, line;
};

struct tree {
	int64_t after, through; /* the window, in seqs; whoever adds events widens it */
	struct node *nodes; /* by seq */
	size_t count, cap;
	size_t weight; /* of the window, to compare with TREE_WINDOW */
	struct tree_row *rows;
	size_t row_count;
	bool all_folded;
	int64_t *exceptions; /* to all_folded, in order */
	size_t exception_count;
};

/* In any order, and repeats do no harm. Nothing else may be used until tree_settle(). */
struct node *tree_add(struct tree *t, const struct event *event);
/* These rows, and no others, stay even if the window leaves them. */
void tree_pin(struct tree *t, size_t first_row, size_t count);

struct tree_source {
	bool (*fetch)(void *ctx, int64_t seq, struct event *out);
	void *ctx;
};
/* Fetches missing ancestors, narrows a window that is too large to its newest (direction 1) or oldest (-1)
 * events, and lays out the rows. */
void tree_settle(struct tree *t, int direction, struct tree_source source);

const struct node *tree_node(const struct tree *t, int64_t seq); /* or NULL */
/* The row that shows this event or hides it; if it is not held, that of one nearby. */
size_t tree_row_of(const struct tree *t, int64_t seq, uint32_t line);

/* Folds outlast the window. They take effect at tree_settle(). */
bool tree_is_folded(const struct tree *t, int64_t seq);
void tree_fold(struct tree *t, int64_t seq, bool folded);
void tree_fold_all(struct tree *t, bool folded);
void tree_reveal(struct tree *t, int64_t seq);

void tree_empty(struct tree *t); /* keeps the folds */
void tree_free(struct tree *t);
