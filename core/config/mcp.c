#include "config/mcp.h"

#include <errno.h>

#include "base/text.h"
#include "config/json_schema.h"
#include "config/jsonc.h"
#include "config/key_types.h"
#include "config/services.h"
#include "config/url.h"

struct check {
	struct json_object *blamed; /* after a failure, the value at fault */
	struct err *e;
};

/* NULL unless value is a string that a program can be given. */
static const char *text_of(struct check *c, struct json_object *value, const char *wanted)
{
	c->blamed = value ?: c->blamed;
	if (json_object_is_type(value, json_type_string) &&
	    strlen(json_object_get_string(value)) == (size_t)json_object_get_string_len(value))
		return json_object_get_string(value);
	err_msg(c->e, -EINVAL, "expected %s in double quotes", wanted);
	return NULL;
}

static int check_command(struct check *c, struct json_object *value)
{
	const char *text = text_of(c, value, "a program's name or path");

	if (!text)
		return c->e->code;
	if (!*text || text[strcspn(text, " /")] == ' ')
		return err_msg(c->e, -EINVAL, "name one program, and put its arguments in \"args\"");
	return 0;
}

static int check_args(struct check *c, struct json_object *value)
{
	if (!json_object_is_type(value, json_type_array))
		return err_msg(c->e, -EINVAL, "expected a list, as in [\"server.js\", \"--stdio\"]");
	for (size_t i = 0; i < json_object_array_length(value); i++)
		if (!text_of(c, json_object_array_get_idx(value, i), "a text"))
			return c->e->code;
	return 0;
}

static int check_env(struct check *c, struct json_object *object)
{
	if (!json_object_is_type(object, json_type_object))
		return err_msg(c->e, -EINVAL, "expected an object, as in {\"LOG_LEVEL\": \"debug\"}");
	json_object_object_foreach (object, name, value) {
		const char *text = text_of(c, value, "a value");

		if (!text)
			return c->e->code;
		if (!*name || strchr(name, '='))
			return err_msg(c->e, -EINVAL, "a variable's name cannot be empty or hold \"=\"");
		if (strstr(text, "${"))
			return err_msg(
				c->e, -EINVAL,
				"%.100s: a server starts before the run, so ${...} and secrets are not "
				"filled in; write the value out",
				name);
	}
	return 0;
}

static int check_url(struct check *c, struct json_object *value)
{
	const char *text = text_of(c, value, "a URL");
	struct url url;

	if (!text || url_parse(text, &url, c->e) < 0)
		return c->e->code;
	for (const char *at = text; *at; at++)
		if (*at <= ' ' || *at > '~' || strchr("\"'\\@", *at))
			return err_msg(c->e, -EINVAL, "expected a URL without spaces, quotes or a login");
	if (url.tls ||
	    !(text_is(url.host, "localhost") || text_is(url.host, "127.0.0.1") || text_is(url.host, "::1")))
		return err_msg(c->e, -EINVAL,
			       "the server runs in the sandbox, so expected a URL such as "
			       "http://localhost:3000/mcp");
	return 0;
}

/* The agents' own files have it, and are what people copy from. */
static int check_type(struct check *c, struct json_object *value)
{
	const char *text = text_of(c, value, "stdio or http");

	if (text_is(text, "stdio") || text_is(text, "http"))
		return 0;
	return err_msg(c->e, -EINVAL, "expected \"stdio\" or \"http\"");
}

static int check_member(struct check *c, const char *server, const char *name, struct json_object *value)
{
	static const char *const names[] = { "command", "args", "env", "url", "type", NULL };
	static int (*const checks[])(struct check * c, struct json_object * value) = {
		check_command, check_args, check_env, check_url, check_type,
	};
	const char *near = text_nearest(name, names);

	c->blamed = value;
	for (size_t i = 0; i < COUNT(checks); i++)
		if (text_is(name, names[i]))
			return checks[i](c, value) < 0 ? err_wrap(c->e, "%s.%s", server, name) : 0;
	if (near)
		return err_msg(c->e, -EINVAL, "%s has no setting '%.100s'; did you mean '%s'?", server, name,
			       near);
	return err_msg(c->e, -EINVAL, "%s has no setting '%.100s'; there are command, args, env and url",
		       server, name);
}

static int put_server(struct check *c, struct strv *servers, const char *name, struct json_object *object)
{
	AUTO_JSON struct json_object *kept = json_object_new_object();
	const char *type = json_get_text(object, "type");

	c->blamed = object;
	if (!service_name_is_plain(name))
		return err_msg(c->e, -EINVAL,
			       "'%.100s' is no plain name; use up to 63 letters, digits, _ and -", name);
	if (!json_object_is_type(object, json_type_object))
		return err_msg(c->e, -EINVAL, "%s: expected an object, as in {\"command\": \"node\"}", name);
	json_object_object_foreach (object, member, value) {
		if (!value || text_after(member, "//"))
			continue;
		if (check_member(c, name, member, value) < 0)
			return c->e->code;
		json_set(kept, member, json_object_get(value));
	}
	c->blamed = object;
	if (!json_get(kept, "command"))
		return err_msg(c->e, -EINVAL, "%s: add the \"command\" that starts it in the sandbox", name);
	if (type && text_is(type, "http") != (json_get(kept, "url") != NULL))
		return err_msg(c->e, -EINVAL, "%s: the type http needs a \"url\", and stdio has none", name);
	if (strlen(json_text(kept)) > MCP_TEXT_MAX)
		return err_msg(c->e, -E2BIG, "%s: larger than the limit of %s", name,
			       text_size(MCP_TEXT_MAX).s);
	strv_setenv(servers, name, json_text(kept));
	return 0;
}

int mcp_read(const char *file, struct json_object *object, struct strv *servers, struct err *e)
{
	struct check c = { .e = e };

	if (!json_object_is_type(object, json_type_object)) {
		err_msg(e, -EINVAL, "mcp: expected an object, as in {\"docs\": {\"command\": \"node\"}}");
		return jsonc_blame(file, object, e);
	}
	if (json_object_object_length(object) > MCP_SERVERS_MAX) {
		err_msg(e, -E2BIG, "mcp: more than the limit of %d servers", MCP_SERVERS_MAX);
		return jsonc_blame(file, object, e);
	}
	json_object_object_foreach (object, name, value) {
		if (value && !text_after(name, "//") && put_server(&c, servers, name, value) < 0) {
			err_wrap(e, "mcp");
			return jsonc_blame(file, c.blamed, e);
		}
	}
	return 0;
}

struct json_object *mcp_shape(void)
{
	static const char *const members[][3] = {
		{ "command", "The program that starts it in the sandbox.",
		  "{'type': ['string'], 'pattern': '^([^ /]*/|[^ /]+$)'}" },
		{ "args", "The program's arguments.", "{'type': ['array'], 'items': {'type': 'string'}}" },
		{ "env", "Its variables, written out.",
		  "{'type': ['object'], 'propertyNames': {'pattern': '^[^=]+$'},"
		  " 'additionalProperties': {'type': 'string', 'not': {'pattern': '[$][{]'}}}" },
		{ "url", "Where it listens, on the sandbox's loopback, if it does not speak on stdio.",
		  "{'type': ['string'], 'not': {'pattern': '^https:'}}" },
		{ "type", "http if it has a url, or else stdio.",
		  "{'type': ['string'], 'enum': ['stdio', 'http', null]}" },
	};
	struct json_object *server = shape_object();
	AUTO_STRV struct strv required = { 0 };

	for (size_t i = 0; i < COUNT(members); i++)
		shape_add(server, members[i][0], members[i][1], shape_of("%s", members[i][2]));
	strv_add(&required, "command");
	json_set_list(server, "required", &required);
	json_set(server, "not", shape_of("{'type': 'object', 'properties': {'command': {'type': 'null'}}}"));
	return shape_map(server);
}

struct json_object *mcp_item(const char *item, char **name)
{
	const char *equals = strchrnul(item, '=');

	*name = xstrndup(item, (size_t)(equals - item));
	return *equals ? json_read_own(equals + 1, strlen(equals + 1)) : NULL;
}

static int mcp_set(const struct key *key, void *field, const char *text, struct err *e)
{
	AUTO_FREE char *name = NULL;
	AUTO_JSON struct json_object *object = mcp_item(text, &name);

	(void)key;
	return put_server(&(struct check){ .e = e }, field, name, object);
}

static void mcp_merge(void *field, const void *from)
{
	strv_merge_env(field, from);
}

const struct key_type mcp_type = { true, mcp_set, mcp_merge, list_texts, list_release };
