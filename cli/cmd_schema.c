/* cmd_schema.c: wks schema. */
#include "base/text.h"
#include "cli/cli.h"
#include "config/json_schema.h"

static int run_schema(const struct args *args, struct err *e)
{
	const char *file = args->words.n ? args->words.v[0] : "config";
	AUTO_JSON struct json_object *schema = NULL;

	(void)e;
	if (!text_is(file, "config") && !text_is(file, "devcontainer"))
		return args_refuse(args, "there is no schema for '%.80s'; choose config or devcontainer",
				   file);
	schema = json_schema(text_is(file, "config") ? SCHEMA_OF_CONFIG : SCHEMA_OF_DEVCONTAINER);
	print_json(schema);
	return 0;
}

const struct command cmd_schema = {
	.name = "schema",
	.usage = "[config|devcontainer]",
	.summary = "Print a JSON Schema of the settings, for editors",
	.max_words = 1,
	.run = run_schema,
};
