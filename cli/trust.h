/* trust.h: a repo's settings, with the user's consent to what they ask for. */
#pragma once

#include "config/settings.h"

/* settings_load(), for a command that is about to use the settings. Requests that are not granted yet are put
 * to the user on a terminal; otherwise, or after a no, it fails and names `wks trust`. */
int settings_for_run(const char *repo_root, const struct settings *flags, struct settings *out,
		     struct err *e);
