#include "recipe/builtin.h"

#include <errno.h>

#include "base/text.h"

#pragma GCC diagnostic ignored "-Wunused-parameter" /* UNWRITTEN */
const char *const builtin_names[] = { "base", NULL };

const char *builtin_text(const char *name)
{
	return text_is(name, "base") ? "{}" : NULL;
}

const char *builtin_choose(const char *root, const char **reason)
{
	*reason = NULL;
	return "base";
}

void builtin_pins(const char *name, const char *root, const struct strv *user_env, struct strv *tools,
		  struct strv *notes)
{
}

void builtin_pins_digest(const char *name, const char *root, struct digest *d)
{
}
