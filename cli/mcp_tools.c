/* mcp_tools.c: the tools. One table makes their schemas and checks their arguments. */
#include <errno.h>

#include "base/text.h"
#include "cli/mcp.h"
#include "cli/mcp_rpc.h"

enum { COMMAND_MAX = 100000, DAY = 24 * 3600, PATH_BYTES = 4000, LINES_MAX = 1000000000 };

#define PARAMS(...) ((const struct mcp_param[]){ __VA_ARGS__, { 0 } })
#define NO_PARAMS ((const struct mcp_param[]){ { 0 } })
#define FLAG(name, text) \
	{ \
		name, MCP_BOOLEAN, false, 0, 0, text \
	}
#define NAME(name, text) \
	{ \
		name, MCP_TEXT, false, 1, RUN_NAME_MAX, text \
	}
#define FILE_PATH \
	{ \
		"path", MCP_TEXT, true, 1, PATH_BYTES, \
			"A file in the sandbox: absolute, or relative to where commands start" \
	}
#define PROCESS \
	{ \
		"process", MCP_INTEGER, true, 1, INT32_MAX, "The number that exec returned" \
	}
#define MAX_OUTPUT \
	{ \
		"max_output_bytes", MCP_INTEGER, false, 100, MCP_READ_MAX, \
			"Longer output keeps its start and its end. Default 30000" \
	}

static const struct mcp_param sandbox_param =
	NAME("sandbox", "The id from create or fork. May be left out while there is just one sandbox");

static const struct mcp_tool tools[] = {
	{ "create",
	  "Make a disposable Linux sandbox that holds a copy of the user's git working tree, with the "
	  "project's tools and "
	  "databases, and return its id. Call this first, and use the sandbox for the whole task. Nothing "
	  "done in it touches "
	  "the user's files. The first one for a project may take minutes.",
	  MCP_NEEDS_NOTHING, MCP_ADDS, NO_PARAMS, mcp_create },
	{ "exec",
	  "Run a POSIX sh command line in the sandbox, and return its stdout and stderr, then its exit code. "
	  "Each call starts "
	  "anew in the repo, with no terminal and no input: files last, but cd and variables do not. For a "
	  "server or a long "
	  "job set background, and do not use '&'. The network reaches only hosts that the user has allowed; "
	  "if one is "
	  "denied, ask the user.",
	  MCP_NEEDS_LIVE, MCP_REACHES_OUT,
	  PARAMS({ "command", MCP_TEXT, true, 1, COMMAND_MAX,
		   "The command line, such as: cd src && make test" },
		 { "timeout_seconds", MCP_INTEGER, false, 1, DAY,
		   "Kill it after this long. Default 120, or never in the background" },
		 FLAG("background", "Return a process number at once, for process_output and process_stop"),
		 MAX_OUTPUT),
	  mcp_exec },
	{ "process_output",
	  "Return what a background process has printed since the last such call, and whether it still runs "
	  "or its exit code.",
	  MCP_NEEDS_LIVE, MCP_READS,
	  PARAMS(PROCESS, { "wait_seconds", MCP_INTEGER, false, 0, 3600,
			    "First wait up to this long for it to end. Default 0" }),
	  mcp_process_output },
	{ "process_stop", "Kill a background process with its children, and return the rest of its output.",
	  MCP_NEEDS_LIVE, MCP_ALTERS, PARAMS(PROCESS), mcp_process_stop },
	{ "read_file",
	  "Read a file in the sandbox: by lines, or with byte_offset or base64 by bytes. If there is more, a "
	  "last line in "
	  "brackets, which is not part of the file, says how to go on.",
	  MCP_NEEDS_LIVE, MCP_READS,
	  PARAMS(FILE_PATH,
		 { "start_line", MCP_INTEGER, false, 1, LINES_MAX,
		   "The first line to read, counting from 1" },
		 { "line_count", MCP_INTEGER, false, 1, LINES_MAX, "At most this many lines. Default 2000" },
		 { "byte_offset", MCP_INTEGER, false, 0, 1LL << 50,
		   "The first byte to read, counting from 0" },
		 { "max_bytes", MCP_INTEGER, false, 1, MCP_READ_MAX,
		   "At most this many bytes. Default 30000" },
		 FLAG("base64", "Return the bytes in base64, as a binary file needs")),
	  mcp_read_file },
	{ "write_file",
	  "Create a file in the sandbox, with its folders, or replace all of its content. For a part of a "
	  "file use edit_file.",
	  MCP_NEEDS_LIVE, MCP_ALTERS,
	  PARAMS(FILE_PATH, { "content", MCP_BYTES, true, 0, RPC_LINE_MAX, "The whole file, up to 8 MB" },
		 FLAG("base64", "The content is base64, for a binary file")),
	  mcp_write_file },
	{ "edit_file",
	  "Replace one piece of a file in the sandbox. Fails, changing nothing, unless old_text is in the "
	  "file exactly once.",
	  MCP_NEEDS_LIVE, MCP_ALTERS,
	  PARAMS(FILE_PATH,
		 { "old_text", MCP_BYTES, true, 1, MCP_FILE_MAX, "The exact text, white space included" },
		 { "new_text", MCP_BYTES, true, 0, MCP_FILE_MAX, "What takes its place" },
		 FLAG("replace_all", "Replace it wherever it occurs")),
	  mcp_edit_file },
	{ "list_files",
	  "List a folder in the sandbox, a name on each line. Folders end in '/', and symlinks in '@'.",
	  MCP_NEEDS_LIVE, MCP_READS,
	  PARAMS({ "path", MCP_TEXT, false, 1, PATH_BYTES, "The folder. Default: where commands start" },
		 { "depth", MCP_INTEGER, false, 1, 32,
		   "How many levels to list; .git is not entered. Default 1" }),
	  mcp_list_files },
	{ "diff",
	  "Show as a git patch how the sandbox's code differs from the working tree that it started with, "
	  "without ignored "
	  "files. This is what the user would apply. Works after destroy too.",
	  MCP_NEEDS_RECORD, MCP_READS,
	  PARAMS({ "path", MCP_TEXT, false, 1, PATH_BYTES,
		   "Only this file or folder, relative to the top of the repo" },
		 FLAG("stat", "Only count the changed lines of each file"), MAX_OUTPUT),
	  mcp_diff },
	{ "db_diff", "Show how the schema and rows of the sandbox's databases have changed since it started.",
	  MCP_NEEDS_RECORD, MCP_READS,
	  PARAMS({ "service", MCP_TEXT, false, 1, PATH_BYTES, "Only this database service" },
		 FLAG("sql", "Show it as a script that makes the changes"), MAX_OUTPUT),
	  mcp_db_diff },
	{ "checkpoint",
	  "Save the whole sandbox, databases included, for rollback or fork. Do this before a risky step, "
	  "and after good "
	  "progress: a sandbox that dies can only go on from a checkpoint.",
	  MCP_NEEDS_LIVE, MCP_ADDS,
	  PARAMS(NAME("name",
		      "Letters, digits, '.', '_' and '-'; replaces one of that name. Default: a number")),
	  mcp_checkpoint },
	{ "rollback",
	  "Take the sandbox back to a checkpoint, also after it has died. Its id stays. Running commands "
	  "end, so start "
	  "background processes again.",
	  MCP_NEEDS_RECORD, MCP_ALTERS, PARAMS(NAME("checkpoint", "Its name. Default: the one saved last")),
	  mcp_rollback },
	{ "fork",
	  "Make a second, independent sandbox as a copy of this one, to try another approach, and return its "
	  "id.",
	  MCP_NEEDS_RECORD, MCP_ADDS,
	  PARAMS(NAME("checkpoint", "Copy this checkpoint, not the sandbox as it is now")), mcp_fork },
	{ "publish_artifact",
	  "Keep files such as a report or a build for the user, as they are now, even if git ignores them. "
	  "They outlast the sandbox.",
	  MCP_NEEDS_LIVE, MCP_ADDS,
	  PARAMS({ "path", MCP_TEXT, true, 1, PATH_BYTES,
		   "A file, folder or pattern in the repo, as in .gitignore: dist/*.whl" }),
	  mcp_publish },
	{ "destroy",
	  "End the sandbox, and drop its checkpoints. Its changes to the code and its artifacts are saved. "
	  "Only the user can "
	  "apply them, so tell the user the commands that this returns.",
	  MCP_NEEDS_RECORD, MCP_ALTERS, NO_PARAMS, mcp_destroy },
};

/* Its parameters, with "sandbox" first; NULL after the last. */
static const struct mcp_param *param_at(const struct mcp_tool *tool, size_t i)
{
	if (tool->needs != MCP_NEEDS_NOTHING && i-- == 0)
		return &sandbox_param;
	return tool->params[i].name ? &tool->params[i] : NULL;
}

static struct json_object *input_schema(const struct mcp_tool *tool)
{
	static const char *const types[] = { [MCP_TEXT] = "string",
					     [MCP_BYTES] = "string",
					     [MCP_INTEGER] = "integer",
					     [MCP_BOOLEAN] = "boolean" };
	struct json_object *schema = json_object_new_object(), *properties = json_object_new_object();
	AUTO_STRV struct strv required = { 0 };
	const struct mcp_param *p;

	for (size_t i = 0; (p = param_at(tool, i)); i++) {
		struct json_object *property = json_object_new_object();

		json_set_text(property, "type", types[p->type]);
		json_set_text(property, "description", p->description);
		if (p->type == MCP_INTEGER) {
			json_set_int(property, "minimum", p->min);
			json_set_int(property, "maximum", p->max);
		}
		json_set(properties, p->name, property);
		if (p->required)
			strv_add(&required, p->name);
	}
	json_set_text(schema, "type", "object");
	json_set(schema, "properties", properties);
	if (required.n)
		json_set_list(schema, "required", &required);
	json_set_bool(schema, "additionalProperties", false);
	return schema;
}

struct json_object *mcp_tools_list(void)
{
	struct json_object *result = json_object_new_object(), *list = json_object_new_array();

	for (const struct mcp_tool *tool = tools; tool < tools + COUNT(tools); tool++) {
		struct json_object *item = json_object_new_object(), *hints = json_object_new_object();

		json_set_bool(hints, "readOnlyHint", tool->effect == MCP_READS);
		json_set_bool(hints, "destructiveHint", tool->effect >= MCP_ALTERS);
		json_set_bool(hints, "openWorldHint", tool->effect == MCP_REACHES_OUT);
		json_set_text(item, "name", tool->name);
		json_set_text(item, "description", tool->description);
		json_set(item, "inputSchema", input_schema(tool));
		json_set(item, "annotations", hints);
		json_object_array_add(list, item);
	}
	json_set(result, "tools", list);
	return result;
}

const struct mcp_tool *mcp_tool_find(const char *name, struct err *e)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_FREE char *list = NULL;

	for (const struct mcp_tool *tool = tools; tool < tools + COUNT(tools); tool++) {
		if (text_is(name, tool->name))
			return tool;
		strv_add(&names, tool->name);
	}
	list = strv_join(&names, ", ");
	err_msg(e, -ENOENT, "there is no tool '%.64s'; the tools are: %s", name ? name : "", list);
	return NULL;
}

static int check_value(const struct mcp_param *p, struct json_object *value, struct err *e)
{
	const double number = json_object_get_double(value);
	const int64_t len = json_object_get_string_len(value);

	if (!value)
		return p->required ? err_msg(e, -EINVAL, "%s is required", p->name) : 0;
	if (p->type == MCP_BOOLEAN)
		return json_object_is_type(value, json_type_boolean)
			       ? 0
			       : err_msg(e, -EINVAL, "%s must be true or false", p->name);
	if (p->type == MCP_INTEGER) {
		if ((json_object_is_type(value, json_type_int) ||
		     json_object_is_type(value, json_type_double)) &&
		    number >= (double)p->min && number <= (double)p->max && number <= (double)(int64_t)number)
			return 0;
		return err_msg(e, -EINVAL, "%s must be a whole number from %lld to %lld", p->name,
			       (long long)p->min, (long long)p->max);
	}
	if (!json_object_is_type(value, json_type_string) || len < p->min || len > p->max)
		return err_msg(e, -EINVAL, "%s must be a string of %lld to %lld bytes", p->name,
			       (long long)p->min, (long long)p->max);
	if (p->type == MCP_TEXT && strlen(json_object_get_string(value)) != (size_t)len)
		return err_msg(e, -EINVAL, "%s cannot hold a NUL character", p->name);
	return 0;
}

int mcp_tool_check(const struct mcp_tool *tool, struct json_object *arguments, struct err *e)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_FREE char *list = NULL;
	const struct mcp_param *p;

	if (!json_object_is_type(arguments, json_type_object))
		return err_msg(e, -EINVAL, "the arguments must be an object");
	for (size_t i = 0; (p = param_at(tool, i)); i++)
		strv_add(&names, p->name);
	list = strv_join(&names, ", ");
	json_object_object_foreach (arguments, key, value) {
		(void)value;
		if (!strv_has(&names, key))
			return err_msg(e, -EINVAL, "%s has no argument '%.64s'; it takes %s", tool->name, key,
				       names.n ? list
					       : "none, as only the user sets a sandbox up, with options of "
						 "'wks mcp'");
	}
	for (size_t i = 0; (p = param_at(tool, i)); i++)
		if (check_value(p, json_get(arguments, p->name), e) < 0)
			return e->code;
	return 0;
}
