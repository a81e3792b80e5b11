/* fan_report.h: how the runs of a fan-out went. */
#pragma once

#include "cli/cli.h"
#include "trace/event.h"

struct fan_result {
	struct run run; /* its id is "" if there was none */
	struct model_usage usage;
	int status; /* -1 if it was never started */
	char *error; /* wks's own failure, or NULL */
	const char *cause; /* with an error, a word or two for the table */
	bool changed_data, removed;
};

void fan_print_json(const struct fan_result *results, size_t count);
void fan_print_table(const struct fan_result *results, size_t count); /* and what to type next */
