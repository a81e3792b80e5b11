/* A half-typed command line, a word to a line. The table has no kind of word that reads the user's files. */
#include "base/text.h"
#include "cli/complete.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct flag flags[] = {
	{ "tier", 't', "TIER", "" }, { "tool", 0, "PROGRAM", "" }, { "quiet", 'q', NULL, "" }, { 0 }
};
static const struct command *const table[] = {
	&(const struct command){ .name = "r", .usage = "[--] CMD...", .flags = flags },
	&(const struct command){ .name = "g a", .usage = "[KIND] DIR [-- PATH...]", .flags = flags },
	&(const struct command){ .name = "g", .usage = "i -- CMD... | u|v RULE..." },
	&(const struct command){ .name = "h", .usage = "[COMMAND]" },
	&(const struct command){ .name = "n" },
	NULL,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *text = xstrndup(size ? (const char *)data : "", size);
	AUTO_STRV struct strv line = { 0 };
	struct completion c;

	for (char *rest = text; rest;)
		strv_add(&line, strsep(&rest, "\n"));
	complete(table, &line, &c);
	if (c.shell == SHELL_COMMAND && c.command_at >= line.n)
		abort();
	for (size_t i = 0; i < c.offers.n; i++)
		if (!text_after(c.offers.v[i], c.typed) || strchr(c.offers.v[i], '\n'))
			abort();
	completion_free(&c);
	return 0;
}
