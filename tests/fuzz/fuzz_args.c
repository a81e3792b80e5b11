/* A command line, with NUL between its words, and the parsers of flags' values. */
#include "base/text.h"
#include "cli/cli.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct flag flags[] = { { "quiet", 'q', NULL, "" }, { "env", 'e', "NAME", "" }, { 0 } };
	const struct command command = {
		.name = "x", .flags = flags, .max_words = 4, .runs_command = size % 2
	};
	AUTO_STRV struct strv words = { 0 };
	struct args args;
	struct err e;

	strv_split(&words, (const char *)data, size, '\0');
	if (args_parse(&command, strv_items(&words), &args, &e) == 0 &&
	    (args.names.n != args.values.n || args.before_dashes > args.words.n))
		abort();
	args_free(&args);
	for (size_t i = 0; i < words.n; i++) {
		uint64_t bytes;
		int64_t ms;

		parse_size(words.v[i], &bytes);
		if (parse_duration(words.v[i], &ms) && ms < 0)
			abort();
		glob_covers(words.v[0], words.v[i]);
	}
	return 0;
}
