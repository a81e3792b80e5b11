/* network_keys.h: the question that allows or denies a host. */
#pragma once

#include "tui/view.h"

enum answer { ANSWER_ALLOW, ANSWER_DENY };

/* target is host:port as the sandbox gave it, and is refused unless it names one port of one host.
 * `denied_by` is the deny rule that is known to cover it, or NULL. */
void network_ask(struct board *b, enum answer answer, const char *run_id, const char *target,
		 const char *denied_by);
