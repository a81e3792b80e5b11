/* trace_format.h: the forms in which wks trace prints. Each keeps its own state behind `state`. */
#pragma once

#include "cli/cli.h"
#include "trace/export.h"

struct printer {
	struct store *store;
	const struct run *run;
	const struct strv *kinds; /* empty: all */
	const char *grep; /* or NULL */
	bool content;
	struct output_reader readers[OUTPUT_STREAM_COUNT];
	void *state;
	struct err *e;
};

struct format {
	const char *name;
	bool is_tree; /* it would rather have each event's descendants right after it */
	int (*begin)(struct printer *p); /* this and `end` may be NULL */
	int (*event)(struct printer *p, const struct event *event);
	void (*end)(struct printer *p); /* after any `begin` that succeeded */
};

extern const struct format format_text, format_asciicast, format_otlp;
extern const struct format *const trace_formats[]; /* ends with NULL */
