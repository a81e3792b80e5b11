#include "config/schema.h"

#include <ctype.h>
#include <errno.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "config/json_schema.h"
#include "config/jsonc.h"
#include "config/key_types.h"
#include "config/mcp.h"
#include "config/rule.h"

static int check_step(const char *text, struct err *e)
{
	return text[strspn(text, " \t")]
		       ? 0
		       : err_msg(e, -EINVAL, "a step is a shell command, and cannot be empty");
}

static int check_package(const char *text, struct err *e)
{
	size_t len = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789+-.");

	if (len && (text[len] == ' ' || text[len] == ',') && text[len + 1])
		return err_msg(e, -EINVAL,
			       "'%s' is several names; give each its own item, as in [\"jq\", \"zip\"]",
			       text);
	/* To apt, a name that ends in "-" means removal, and one that ends in "." is a pattern. */
	if (text[len] || len < 2 || !isalnum((unsigned char)text[0]) || strchr("-.", text[len - 1]))
		return err_msg(e, -EINVAL,
			       "'%s' is not a Debian package name, which has lower-case letters, digits and "
			       "+ - . only",
			       text);
	return 0;
}

static int check_pattern(const char *text, struct err *e)
{
	AUTO_STRV struct strv parts = { 0 };

	strv_split(&parts, text, strlen(text), '/');
	if (!parts.n || (parts.n == 1 && text_is(parts.v[0], ".")))
		return err_msg(e, -EINVAL, "'%s' names no file; for every file, write '*'", text);
	if (strv_has(&parts, "..") || text_after(text, "~/"))
		return err_msg(e, -EINVAL, "'%s' leaves the repo; patterns start at its top", text);
	if (text[0] == '!')
		return err_msg(e, -EINVAL,
			       "'%s': a pattern cannot be negated; for a name that starts with !, write \\!",
			       text);
	return 0;
}

static int check_url(const char *text, struct err *e)
{
	const char *rest =
		text_after(text, "https://") ? text_after(text, "https://") : text_after(text, "http://");
	bool plain = rest && *rest && *rest != '/';

	for (; plain && *rest; rest++)
		plain = *rest > ' ' && *rest < 0x7f && !strchr("\"'\\<>", *rest);
	/* It may hold a password, so it is not quoted. */
	return plain ? 0
		     : err_msg(e, -EINVAL, "expected one http:// or https:// URL, without spaces or quotes");
}

static int check_rule(const char *text, struct err *e)
{
	struct rule rule;

	return rule_parse(text, &rule, e);
}

static int check_route(const char *text, struct err *e)
{
	struct route route;

	return route_parse(text, &route, e);
}

static int check_secret(const char *text, struct err *e)
{
	bool plain = *text && !isdigit((unsigned char)*text);

	for (; plain && *text; text++)
		plain = isalnum((unsigned char)*text) || *text == '_';
	/* It may be a value, so it is not quoted. */
	return plain ? 0
		     : err_msg(e, -EINVAL,
			       "expected a secret's name, such as GH_TOKEN, and never its value; `wks secret "
			       "ls` lists the names");
}

static int check_name(const char *text, struct err *e)
{
	for (const char *c = text; *c; c++)
		if ((unsigned char)*c < ' ')
			return err_msg(e, -EINVAL, "'%s' holds a control character", text);
	return text[strspn(text, " ")] ? 0 : err_msg(e, -EINVAL, "a value cannot be empty");
}

static int check_tool(const char *text, struct err *e)
{
	if (check_name(text, e) < 0)
		return e->code;
	if (*text != '/' && strpbrk(text, " ,"))
		return err_msg(e, -EINVAL,
			       "'%s' is several words; give each program by itself, with no arguments", text);
	if (*text == '/' ? !path_is_plain(text + 1)
			 : *text == '-' || strchr(text, '/') || !path_is_plain(text))
		return err_msg(e, -EINVAL,
			       "'%s' is neither a program's name, such as node, nor its full path", text);
	return 0;
}

static int check_repo(const char *text, struct err *e)
{
	/* A URL may hold a password, so it is not quoted. */
	if (strstr(text, "://") || text_after(text, "git@"))
		return err_msg(e, -EINVAL,
			       "expected a local repo, as in \"../library\", and not a URL; clone it first");
	if (check_name(text, e) < 0)
		return e->code;
	if (text_is(text, ".") || text_is(text, "./"))
		return err_msg(e, -EINVAL, "'%s' is this repo; name another, as in \"../library\"", text);
	return 0;
}

static int check_image(const char *text, struct err *e)
{
	bool plain = isalnum((unsigned char)*text) || *text == '[';

	if (text_after(text, "archive:/"))
		return check_name(text, e);
	for (const char *c = text; plain && *c; c++)
		plain = isalnum((unsigned char)*c) || strchr("._-/:@[]", *c);
	/* It may hold a password, so it is not quoted. */
	if (!plain || strstr(text, "://") || text_after(text, "archive:"))
		return err_msg(e, -EINVAL,
			       "expected an image such as \"debian:13\", or \"archive:\" and a full path");
	return 0;
}

static int check_notify(const char *text, struct err *e)
{
	int64_t ms;

	if (text_is(text, "off") || parse_duration(text, &ms))
		return 0;
	return err_msg(e, -EINVAL, "'%s' is neither a time such as 30s or 5m, nor \"off\"", text);
}

static int check_switch(const char *text, struct err *e)
{
	return text_is(text, "true") || text_is(text, "false")
		       ? 0
		       : err_msg(e, -EINVAL, "'%s' is neither true nor false", text);
}

#define IN_REPO "^(?!!|~/|(.*/)?[.][.](/|$))."
#define FIELD(field, kind) .name = #field, .type = &kind##_type, .offset = offsetof(struct settings, field)

const struct key keys[] = {
	{ .name = "isolation",
	  .type = &isolation_type,
	  .reach = KEY_HARMLESS,
	  .about = "What holds the sandbox. A repo can only raise it." },
	{ FIELD(cpus, count), .reach = KEY_HARMLESS, .min = 1, .max = 64,
	  .about = "The number of processors." },
	{ FIELD(memory, size), .reach = KEY_HARMLESS, .min = 256 * MB, .max = TB,
	  .about = "The memory of a sandbox, from 256M to 1T." },
	{ FIELD(disk, size), .reach = KEY_HARMLESS, .min = GB, .max = 16 * TB,
	  .about = "The disk of a sandbox, from 1G to 16T." },
	{ FIELD(packages, list), .reach = KEY_HARMLESS, .check = check_package,
	  .pattern = "^[a-z0-9][a-z0-9+.-]*[a-z0-9+]$",
	  .about = "Packages of the image's distribution to add to it." },
	{ FIELD(artifacts, list), .reach = KEY_HARMLESS, .check = check_pattern, .pattern = IN_REPO,
	  .about = "Patterns of files to keep after each run, ignored ones too." },
	{ FIELD(exclude, list), .reach = KEY_HARMLESS, .check = check_pattern, .pattern = IN_REPO,
	  .about = "Patterns of untracked files to keep out of the sandbox." },
	{ FIELD(include, list), .check = check_pattern, .request = "copy ignored files into the sandbox",
	  .pattern = IN_REPO, .about = "Patterns of ignored files to copy into the sandbox." },
	{ FIELD(allow, list), .check = check_rule, .request = "reach over the network",
	  .examples = preset_names,
	  .about = "What a sandbox may reach: [METHOD ]HOST[:PORT][/PATH], or a preset." },
	{ FIELD(deny, list), .reach = KEY_HARMLESS, .check = check_rule, .examples = preset_names,
	  .about = "What it may not reach, whatever else allows it." },
	{ FIELD(secrets, list), .check = check_secret, .request = "use your secret",
	  .pattern = "^[A-Za-z_][A-Za-z0-9_]*$",
	  .about = "Names from 'wks secret add' that each run may use." },
	{ FIELD(routes, pairs), .check = check_route, .request = "read and write a service outside",
	  .pattern = "=", .about = "For each NAME:PORT inside, the HOST:PORT outside that it leads to." },
	{ .name = "caFile",
	  .type = &path_type,
	  .offset = offsetof(struct settings, ca_file),
	  .reach = KEY_USER_ONLY,
	  .about = "A PEM file of further certificate authorities to trust." },
	{ FIELD(kernel, path), .reach = KEY_USER_ONLY, .about = "The path of the guest's kernel." },
	{ FIELD(mirror, string), .reach = KEY_USER_ONLY, .check = check_url,
	  .pattern = "^https?://[^/ ][^ ]*$",
	  .about = "The URL of the Debian mirror that images are built from." },
	{ FIELD(tools, list), .check = check_tool, .request = "copy this program of yours into the sandbox",
	  .pattern = "^(/.+|[^-/ ,][^/ ,]*)$", .about = "Programs to carry in from your PATH." },
	{ FIELD(recipe, string), .reach = KEY_USER_ONLY, .check = check_name,
	  .about = "The default for --recipe." },
	{ .name = "defaultImage",
	  .type = &string_type,
	  .offset = offsetof(struct settings, default_image),
	  .reach = KEY_USER_ONLY,
	  .check = check_image,
	  .about = "Where the default image comes from on a host with no apt." },
	{ FIELD(setup, steps), .reach = KEY_HARMLESS, .check = check_step,
	  .about = "Shell commands that run once, in order, when the template is built." },
	{ FIELD(health, steps), .reach = KEY_HARMLESS, .check = check_step,
	  .about = "Shell commands that must succeed before the template is frozen." },
	{ .name = "preCommit",
	  .type = &string_type,
	  .offset = offsetof(struct settings, pre_commit),
	  .reach = KEY_HARMLESS,
	  .check = check_switch,
	  .is_switch = true,
	  .pattern = "^(true|false)$",
	  .about = "Whether the template holds pre-commit and the environments of its hooks." },
	{ FIELD(services, services), .reach = KEY_HARMLESS,
	  .about = "What runs beside the command: databases, and Docker." },
	{ FIELD(mcp, mcp), .reach = KEY_HARMLESS,
	  .about = "MCP servers to run inside, and to register with agents." },
	{ FIELD(notify, string), .reach = KEY_USER_ONLY, .check = check_notify, .may_be_off = true,
	  .pattern = "^(off|" SHAPE_DURATION ")$",
	  .about = "How long a run must be for its end to be announced, or off." },
	{ FIELD(cache, folders), .reach = KEY_HARMLESS,
	  .pattern = "^(?!(.*/)?([.][.]|[.]git)(/|$))[^*?\\[]+$",
	  .about = "Folders that carry over from the last run, from the repo's top or from ~/." },
	{ FIELD(repos, list), .check = check_repo, .request = "copy this repo into the sandbox",
	  .pattern = "^(?!git@|.*://).", .about = "Further local repos to clone beside the main one." },
	{ FIELD(pool.size, bound), .reach = KEY_USER_ONLY, .max = 16,
	  .about_group = "Bounds on the warm sandboxes.",
	  .about = "The most warm sandboxes for one repo; 0 turns the pool off." },
	{ FIELD(pool.memory, size), .reach = KEY_USER_ONLY, .min = MB, .max = TB,
	  .about = "The memory that all warm sandboxes may take together." },
	{ FIELD(pool.idle, duration), .reach = KEY_USER_ONLY, .min = 1000, .max = 30 * DAY_MS,
	  .about = "How long a repo keeps warm sandboxes after its last use, from 1s to 30d." },
	{ FIELD(retention.runs, duration), .reach = KEY_USER_ONLY, .min = 1000, .max = 36500 * DAY_MS,
	  .about_group = "Bounds on what stays on disk.",
	  .about = "How long a run is kept after its end, such as 30d." },
	{ FIELD(retention.size, size), .reach = KEY_USER_ONLY, .min = MB, .max = 1024 * TB,
	  .about = "What the cache may take, not counting live sandboxes." },
	{ 0 },
};

const struct key *key_find(const char *name, struct err *e)
{
	const char *names[COUNT(keys)] = { 0 }, *near;

	for (size_t i = 0; keys[i].name; i++) {
		names[i] = keys[i].name;
		if (text_is(name, names[i]))
			return &keys[i];
	}
	near = text_nearest(name, names);
	if (text_is(name, "customizations") || text_is(name, "wks"))
		err_msg(e, -EINVAL, "'%s' does not belong here; write the settings in it one level up", name);
	else if (near)
		err_msg(e, -EINVAL, "unknown setting '%.100s'; did you mean '%s'?", name, near);
	else
		err_msg(e, -EINVAL, "unknown setting '%.100s'; `man wks-config` lists them", name);
	return NULL;
}

static int set_text(const struct key *key, struct settings *s, const char *text, struct err *e)
{
	if (key->type != &services_type && key->type != &mcp_type && strlen(text) > SETTING_TEXT_MAX)
		return err_msg(e, -E2BIG, "%s: a value is longer than the limit of %d bytes", key->name,
			       SETTING_TEXT_MAX);
	return key->type->set(key, key_field(key, s), text, e) < 0 ? err_wrap(e, "%s", key->name) : 0;
}

int settings_set(struct settings *s, const char *key, const char *text, struct err *e)
{
	const struct key *found = key_find(key, e);
	AUTO_FREE char *here = NULL, *path = NULL;

	if (!found)
		return e->code;
	if (!text_is(key, "recipe") || !recipe_is_path(text) || *text == '/')
		return set_text(found, s, text, e);
	/* Other processes, in other folders, read a run's flags later. */
	here = getcwd(NULL, 0);
	if (!here)
		return err_set(e, -errno, "find the current folder");
	path = xformat("%s/%s", here, text);
	return set_text(found, s, path, e);
}

static int set_scalar(const struct key *key, struct settings *s, struct json_object *value, struct err *e)
{
	enum json_type type = json_object_get_type(value);
	AUTO_FREE char *number = NULL;

	if (type == json_type_string)
		return set_text(key, s, json_object_get_string(value), e);
	if (type == json_type_boolean && key->may_be_off)
		return json_object_get_boolean(value) ? 0 : set_text(key, s, "off", e);
	if (key->is_switch)
		return set_text(key, s, json_object_get_string(value) ?: "null", e);
	if (key->type->is_list)
		return err_msg(e, -EINVAL, "%s: expected a list of texts in double quotes", key->name);
	if (type != json_type_int && type != json_type_double)
		return err_msg(e, -EINVAL, "%s: expected one %s", key->name,
			       key->max ? "number or size" : "text in double quotes");
	number = xformat("%.15g", json_object_get_double(value));
	return set_text(key, s, number, e);
}

static int read_pairs(const char *file, const struct key *key, struct json_object *object, struct settings *s,
		      struct err *e)
{
	if (json_object_object_length(object) > SETTING_ITEMS_MAX) {
		err_msg(e, -E2BIG, "%s: more than the limit of %d items", key->name, SETTING_ITEMS_MAX);
		return jsonc_blame(file, object, e);
	}
	json_object_object_foreach (object, name, value) {
		AUTO_FREE char *pair = NULL;

		if (!value || text_after(name, "//"))
			continue;
		if (!json_object_is_type(value, json_type_string)) {
			err_msg(e, -EINVAL, "%s: expected \"HOST:PORT\" in double quotes", key->name);
			return jsonc_blame(file, value, e);
		}
		pair = xformat("%s=%s", name, json_object_get_string(value));
		if (set_text(key, s, pair, e) < 0)
			return jsonc_blame(file, value, e);
	}
	return 0;
}

static int read_member(const char *file, const struct key *key, struct json_object *value, struct settings *s,
		       struct err *e)
{
	if (key->type == &services_type)
		return services_read(file, value, key_field(key, s), e);
	if (key->type == &mcp_type)
		return mcp_read(file, value, key_field(key, s), e);
	if (key->type == &pairs_type && json_object_is_type(value, json_type_object))
		return read_pairs(file, key, value, s, e);
	if (!key->type->is_list || !json_object_is_type(value, json_type_array))
		return set_scalar(key, s, value, e) < 0 ? jsonc_blame(file, value, e) : 0;
	if (json_object_array_length(value) > SETTING_ITEMS_MAX) {
		err_msg(e, -E2BIG, "%s: more than the limit of %d items", key->name, SETTING_ITEMS_MAX);
		return jsonc_blame(file, value, e);
	}
	for (size_t i = 0; i < json_object_array_length(value); i++) {
		struct json_object *item = json_object_array_get_idx(value, i);

		if (set_scalar(key, s, item, e) < 0)
			return jsonc_blame(file, item ? item : value, e);
	}
	return 0;
}

static int read_key(const char *file, const char *word, struct json_object *value, bool from_repo,
		    struct settings *out, struct err *e)
{
	const struct key *key = key_find(word, e);

	if (!key)
		return jsonc_blame(file, value, e);
	if (from_repo && key->reach == KEY_USER_ONLY) {
		AUTO_FREE char *own = place_path(PLACE_CONFIG, "config.json");

		err_msg(e, -EPERM, "a repo cannot set '%s'; it belongs in %s", word, own);
		return jsonc_blame(file, value, e);
	}
	return value ? read_member(file, key, value, out, e) : 0;
}

/* The first member of a group: "size" for "pool", since there is a key "pool.size". NULL if it is no group.
 */
static const char *first_member(const char *word)
{
	for (const struct key *key = keys; key->name; key++) {
		const char *rest = text_after(key->name, word);

		if (rest && *rest == '.')
			return rest + 1;
	}
	return NULL;
}

static int read_group(const char *file, const char *group, struct json_object *object, bool from_repo,
		      struct settings *out, struct err *e)
{
	if (!object)
		return 0;
	if (!json_object_is_type(object, json_type_object)) {
		err_msg(e, -EINVAL, "%s: expected an object, as in {\"%s\": ...}", group,
			first_member(group));
		return jsonc_blame(file, object, e);
	}
	json_object_object_foreach (object, member, value) {
		AUTO_FREE char *word = xformat("%s.%s", group, member);

		if (!text_after(member, "//") && read_key(file, word, value, from_repo, out, e) < 0)
			return e->code;
	}
	return 0;
}

int settings_read(const char *name, struct json_object *object, bool from_repo, struct settings *out,
		  struct err *e)
{
	json_object_object_foreach (object, word, value) {
		if (text_is(word, "$schema") || text_after(word, "//"))
			continue;
		if ((first_member(word) ? read_group : read_key)(name, word, value, from_repo, out, e) < 0)
			return e->code;
	}
	return 0;
}

struct json_object *settings_to_json(const struct settings *s)
{
	struct json_object *json = json_object_new_object();

	for (const struct key *key = keys; key->name; key++) {
		AUTO_STRV struct strv texts = { 0 };

		key->type->texts(key_field(key, s), &texts);
		if (texts.n && key->type->is_list)
			json_set_list(json, key->name, &texts);
		else if (texts.n)
			json_set_text(json, key->name, texts.v[0]);
	}
	return json;
}

int settings_from_json(struct json_object *json, struct settings *out, struct err *e)
{
	*out = (struct settings){ 0 };
	if (!json_object_is_type(json, json_type_object))
		return err_msg(e, -EINVAL, "the settings are missing");
	json_object_object_foreach (json, word, value) {
		const struct key *key = key_find(word, e);
		AUTO_STRV struct strv texts = { 0 };

		if (json_object_is_type(value, json_type_string))
			strv_add(&texts, json_object_get_string(value));
		json_get_list(json, word, &texts);
		for (size_t i = 0; i < texts.n; i++)
			if (!key || set_text(key, out, texts.v[i], e) < 0) {
				settings_free(out);
				return e->code;
			}
	}
	return 0;
}

void settings_free(struct settings *s)
{
	for (const struct key *key = keys; key->name; key++)
		if (key->type->release)
			key->type->release(key_field(key, s));
	*s = (struct settings){ 0 };
}
