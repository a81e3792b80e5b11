#include "config/json_schema.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "config/key_types.h"
#include "config/mcp.h"

#define TRIMMED(pattern) "^\\\\s*" pattern "\\\\s*$"

struct json_object *shape_of(const char *fmt, ...)
{
	AUTO_FREE char *text = NULL;
	va_list ap;

	va_start(ap, fmt);
	text = xvformat(fmt, ap);
	va_end(ap);
	for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
		*quote = '"';
	return json_read_own(text, strlen(text));
}

struct json_object *shape_object(void)
{
	return shape_of("{'type': ['object'], 'properties': {}, 'patternProperties': {'^//': {}},"
			" 'additionalProperties': false}");
}

static void allow_type(struct json_object *shape, const char *type)
{
	json_object_array_add(json_get(shape, "type"), json_object_new_string(type));
}

void shape_add(struct json_object *object, const char *name, const char *about, struct json_object *member)
{
	allow_type(member, "null");
	if (about)
		json_set_text(member, "description", about);
	json_set(json_get(object, "properties"), name, member);
}

struct json_object *shape_map(struct json_object *item)
{
	struct json_object *map = shape_object();

	allow_type(item, "null");
	json_set(map, "additionalProperties", item);
	json_set(map, "propertyNames", shape_of("{'pattern': '^//|^" SHAPE_PLAIN_NAME "$'}"));
	return map;
}

/* Editors offer the examples. An enum would refuse "VM", which wks takes. */
static struct json_object *isolation_shape(void)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_BUF struct buf either_case = { 0 };
	struct json_object *shape;

	for (const char *const *name = isolation_names; *name; name++) {
		strv_add(&names, *name);
		buf_puts(&either_case, either_case.len ? "|" : "");
		for (const char *c = *name; *c; c++)
			buf_printf(&either_case, "[%c%c]", *c, toupper((unsigned char)*c));
	}
	shape = shape_of("{'type': ['string'], 'pattern': '" TRIMMED("(%s)") "'}", buf_str(&either_case));
	json_set_list(shape, "examples", &names);
	return shape;
}

static struct json_object *range_shape(const char *type, uint64_t min, uint64_t max, const char *pattern)
{
	return shape_of("{'type': ['%s', 'string'], 'minimum': %" PRIu64 ", 'maximum': %" PRIu64
			", 'pattern': '" TRIMMED("%s") "'}",
			type, min, max, pattern);
}

static struct json_object *text_shape(const struct key *key)
{
	struct json_object *shape = shape_of("{'type': ['string'], 'maxLength': %d}", SETTING_TEXT_MAX);

	json_set_text(shape, "pattern", key->pattern ?: key->type == &path_type ? "^~?/" : "[^ ]");
	if (key->examples) {
		AUTO_STRV struct strv examples = { 0 };

		strv_add_all(&examples, key->examples);
		json_set_list(shape, "examples", &examples);
	}
	return shape;
}

/* One text may stand for a list of one. */
static struct json_object *list_shape(const struct key *key)
{
	struct json_object *shape = text_shape(key);

	allow_type(shape, "array");
	json_set(shape, "items", text_shape(key));
	json_set_int(shape, "maxItems", SETTING_ITEMS_MAX);
	if (key->type == &pairs_type) {
		allow_type(shape, "object");
		json_set(shape, "patternProperties", shape_of("{'^//': {}}"));
		json_set(shape, "additionalProperties",
			 shape_of("{'type': ['string', 'null'], 'pattern': ':[0-9]+\\\\s*$'}"));
	}
	return shape;
}

static struct json_object *key_shape(const struct key *key)
{
	struct json_object *shape;
	struct err ignored;

	if (key->type == &services_type)
		return services_shape();
	if (key->type == &mcp_type)
		return mcp_shape();
	if (key->type == &isolation_type)
		return isolation_shape();
	if (key->type == &count_type || key->type == &bound_type)
		return range_shape("integer", key->min, key->max, "[0-9]+");
	if (key->type == &size_type)
		return range_shape("number", key->min, key->max, SHAPE_NUMBER " ?([kKmMgGtT][iI]?)?[bB]?");
	if (key->type == &duration_type)
		return range_shape("number", key->min / 1000, key->max / 1000, SHAPE_DURATION);
	if (key->type->is_list)
		return list_shape(key);
	shape = text_shape(key);
	if (key->check && key->check("1", &ignored) == 0)
		allow_type(shape, "number");
	if (key->may_be_off || key->is_switch)
		allow_type(shape, "boolean");
	return shape;
}

/* The object that holds the member of a key such as "pool.size". */
static struct json_object *group_of(struct json_object *settings, const struct key *key)
{
	AUTO_FREE char *name = xstrndup(key->name, strcspn(key->name, "."));

	if (!json_get(json_get(settings, "properties"), name))
		shape_add(settings, name, key->about_group, shape_object());
	return json_get(json_get(settings, "properties"), name);
}

static struct json_object *settings_shape(enum schema_file file)
{
	const bool in_repo = file == SCHEMA_OF_DEVCONTAINER;
	struct json_object *settings = shape_object();

	shape_add(settings, "$schema", "Where editors find this schema.", shape_of("{'type': ['string']}"));
	for (const struct key *key = keys; key->name; key++) {
		const char *dot = strchr(key->name, '.');
		const bool needs_trust = in_repo && key->reach == KEY_NEEDS_TRUST;
		AUTO_FREE char *about = NULL;

		if (in_repo && key->reach == KEY_USER_ONLY)
			continue;
		if (key->about)
			about = xformat("%s%s", key->about, needs_trust ? " Each user must trust this." : "");
		if (dot)
			shape_add(group_of(settings, key), dot + 1, about, key_shape(key));
		shape_add(settings, key->name, about, key_shape(key));
	}
	return settings;
}

struct json_object *json_schema(enum schema_file file)
{
	struct json_object *schema = settings_shape(file);

	if (file == SCHEMA_OF_DEVCONTAINER) {
		struct json_object *tools = shape_of("{'type': ['object'], 'properties': {}}");

		shape_add(tools, "wks", "This repo's settings for wks; see man wks-config.", schema);
		schema = shape_of("{'type': ['object'], 'properties': {}}");
		shape_add(schema, "customizations", "Settings for particular tools.", tools);
	}
	json_set_text(schema, "$schema", "http://json-schema.org/draft-07/schema#");
	json_set_text(schema, "title",
		      file == SCHEMA_OF_CONFIG ? "wks's config.json" : "wks's part of devcontainer.json");
	json_set_bool(schema, "allowComments", true);
	json_set_bool(schema, "allowTrailingCommas", true);
	return schema;
}
