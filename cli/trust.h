/* trust.h: a repo's settings and recipe, with the user's consent to what they ask for. */
#pragma once

#include "recipe/recipe.h"

/* recipe_load() with this process's variables, and with notes on the terminal. */
int recipe_load_here(const char *repo_root, const struct settings *flags, struct recipe *recipe,
		     struct settings *settings, struct trust_request *trust, struct err *e);

/* The same for a command that is about to use the result. Requests that are not granted yet are put to the
 * user on a terminal; otherwise, or after a no, it fails and names `wks trust`. */
int settings_for_run(const char *repo_root, const struct settings *flags, struct settings *out,
		     struct recipe *recipe, struct err *e);

void trust_show(const struct trust_request *request);
/* Shows the request, asks, and grants it after a yes. */
int trust_obtain(const char *repo_root, const struct settings *flags, const struct trust_request *request,
		 struct err *e);
