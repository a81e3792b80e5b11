#include "recipe/yaml.h"

#include <errno.h>
#include <yaml.h>

#include "base/dl.h"
#include "base/text.h"

#define YAML_CALLS(X) \
	X(yaml_parser_initialize) \
	X(yaml_parser_set_input_string) X(yaml_parser_parse) X(yaml_parser_delete) X(yaml_event_delete)
DL_DECLARE(libyaml, YAML_CALLS);
DL_DEFINE(libyaml, YAML_CALLS, "libyaml", "libyaml-0.so.2");

enum { VALUE_COST = 128, OBJECT_COST = 768 };

struct reader {
	const char *name, *data;
	yaml_parser_t parser;
	yaml_event_t event;
	struct json_object *anchors;
	size_t *budget;
	struct err *e;
};

static void origin_free(struct json_object *value, void *origin)
{
	(void)value;
	free(((struct yaml_origin *)origin)->written);
	free(origin);
}

static void origin_set(struct json_object *value, const struct yaml_origin *from)
{
	struct yaml_origin *origin;

	if (!value || !from)
		return;
	origin = xalloc(sizeof(*origin));
	*origin = *from;
	origin->written = from->written ? xstrdup(from->written) : NULL;
	json_object_set_userdata(value, origin, origin_free);
}

struct yaml_origin *yaml_origin(struct json_object *value)
{
	return value ? json_object_get_userdata(value) : NULL;
}

enum yaml_mark yaml_mark(struct json_object *value)
{
	const struct yaml_origin *origin = yaml_origin(value);

	return origin ? origin->mark : MARK_NONE;
}

struct json_object *yaml_in_place_of(struct json_object *fresh, struct json_object *old)
{
	origin_set(fresh, yaml_origin(old));
	return fresh;
}

static int blame(const struct yaml_origin *at, struct err *e)
{
	return at ? err_wrap(e, "%s:%u:%u", at->file, at->line, at->column) : e->code;
}

int yaml_blame(struct json_object *value, struct err *e)
{
	return blame(yaml_origin(value), e);
}

int yaml_spend(size_t *budget, size_t bytes, struct err *e)
{
	if (bytes > *budget)
		return err_msg(e, -E2BIG,
			       "with aliases and variables written out, this is over the limit of %s",
			       text_size(YAML_BUDGET).s);
	*budget -= bytes;
	return 0;
}

static int too_deep(struct err *e)
{
	return err_msg(e, -E2BIG, "nested deeper than the limit of %d levels", YAML_DEPTH_MAX);
}

static int copy(struct json_object *value, unsigned depth, size_t *budget, struct json_object **out,
		struct err *e)
{
	const enum json_type type = json_object_get_type(value);
	const struct yaml_origin *origin = yaml_origin(value);
	AUTO_JSON struct json_object *made = NULL;
	struct json_object *item = NULL;

	if (depth > YAML_DEPTH_MAX)
		return too_deep(e);
	if (yaml_spend(budget,
		       (type == json_type_object ? OBJECT_COST : VALUE_COST) +
			       (size_t)json_object_get_string_len(value) +
			       (origin && origin->written ? strlen(origin->written) : 0),
		       e) < 0)
		return e->code;
	if (type == json_type_object) {
		made = json_object_new_object();
		json_object_object_foreach (value, key, member) {
			if (yaml_spend(budget, strlen(key), e) < 0 ||
			    copy(member, depth + 1, budget, &item, e) < 0)
				return e->code;
			json_set(made, key, item);
		}
	} else if (type == json_type_array) {
		made = json_object_new_array();
		for (size_t i = 0; i < json_object_array_length(value); i++) {
			if (copy(json_object_array_get_idx(value, i), depth + 1, budget, &item, e) < 0)
				return e->code;
			json_object_array_add(made, item);
		}
	} else if (type == json_type_int) {
		made = json_object_new_int64(json_object_get_int64(value));
	} else if (type == json_type_boolean) {
		made = json_object_new_boolean(json_object_get_boolean(value));
	} else if (value) {
		made = json_object_new_string(json_object_get_string(value));
	}
	*out = yaml_in_place_of(TAKE(made), value);
	return 0;
}

int yaml_copy(struct json_object *value, size_t *budget, struct json_object **out, struct err *e)
{
	return copy(value, 0, budget, out, e);
}

static struct yaml_origin origin_at(const struct reader *r, yaml_mark_t mark)
{
	return (struct yaml_origin){ .file = r->name,
				     .line = (unsigned)mark.line + 1,
				     .column = (unsigned)mark.column + 1 };
}

static int blame_mark(const struct reader *r, yaml_mark_t mark)
{
	const struct yaml_origin at = origin_at(r, mark);

	return blame(&at, r->e);
}

#define fail_here(r, ...) (err_msg((r)->e, -EINVAL, __VA_ARGS__), blame_mark(r, (r)->event.start_mark))

static int advance(struct reader *r)
{
	const yaml_parser_t *p = &r->parser;
	yaml_mark_t mark = { 0 };

	libyaml.yaml_event_delete(&r->event);
	if (libyaml.yaml_parser_parse(&r->parser, &r->event))
		return 0;
	err_msg(r->e, -EINVAL, "%s%s%s", p->problem ?: "not YAML", p->context ? " " : "", p->context ?: "");
	if (p->error != YAML_READER_ERROR)
		return blame_mark(r, p->problem_mark);
	for (size_t i = 0; i < p->problem_offset; i++) {
		mark.line += r->data[i] == '\n';
		mark.column = r->data[i] == '\n' ? 0 : mark.column + 1;
	}
	return blame_mark(r, mark);
}

static struct json_object *plain_scalar(const char *text)
{
	const char *octal = text_after(text, "0o");
	char *end;
	long long number;

	if (text_among(text, ARGV("", "~", "null", "Null", "NULL")))
		return NULL;
	if (text_among(text, ARGV("true", "True", "TRUE", "false", "False", "FALSE")))
		return json_object_new_boolean(*text == 't' || *text == 'T');
	errno = 0;
	number = octal && *octal ? strtoll(octal, &end, 8) : strtoll(text, &end, 0);
	return *end || errno ? json_object_new_string(text) : json_object_new_int64(number);
}

static int read_value(struct reader *r, unsigned depth, struct json_object **out);

static int read_list(struct reader *r, unsigned depth, struct json_object *list)
{
	while (advance(r) == 0) {
		struct json_object *item = NULL;

		if (r->event.type == YAML_SEQUENCE_END_EVENT)
			return 0;
		if (read_value(r, depth + 1, &item) < 0)
			break;
		json_object_array_add(list, item);
	}
	return r->e->code;
}

static bool add_missing(struct json_object *map, struct json_object *from)
{
	if (!json_object_is_type(from, json_type_object))
		return false;
	json_object_object_foreach (from, key, value)
		if (!json_object_object_get_ex(map, key, NULL))
			json_set(map, key, json_object_get(value));
	return true;
}

/* The map's own keys win, and then the earliest of those merged. */
static int apply_merge_key(struct json_object *map, struct err *e)
{
	AUTO_JSON struct json_object *from = json_object_get(json_get(map, "<<"));
	const bool several = json_object_is_type(from, json_type_array);

	json_object_object_del(map, "<<");
	for (size_t i = 0; i < (several ? json_object_array_length(from) : from != NULL); i++)
		if (!add_missing(map, several ? json_object_array_get_idx(from, i) : from))
			return yaml_fail(from, e, "<< takes a mapping, or a list of them");
	return 0;
}

static int read_map(struct reader *r, unsigned depth, struct json_object *map)
{
	while (advance(r) == 0) {
		struct json_object *value = NULL;
		AUTO_FREE char *key = NULL;

		if (r->event.type == YAML_MAPPING_END_EVENT)
			return apply_merge_key(map, r->e);
		if (r->event.type != YAML_SCALAR_EVENT)
			return fail_here(r, "a key must be plain text");
		key = xstrdup((const char *)r->event.data.scalar.value);
		if (json_object_object_get_ex(map, key, NULL))
			return fail_here(r, "the key '%.100s' is given twice; remove one", key);
		if (advance(r) < 0 || read_value(r, depth + 1, &value) < 0)
			break;
		json_set(map, key, value);
	}
	return r->e->code;
}

static int read_alias(struct reader *r, unsigned depth, struct json_object **out)
{
	const char *name = (const char *)r->event.data.alias.anchor;
	struct json_object *value;

	if (!json_object_object_get_ex(r->anchors, name, &value))
		return fail_here(r, "no anchor &%.100s is complete before this alias", name);
	return copy(value, depth, r->budget, out, r->e) < 0 ? blame_mark(r, r->event.start_mark) : 0;
}

static int read_scalar(struct reader *r, bool typed, struct json_object **out)
{
	const char *text = (const char *)r->event.data.scalar.value;

	if (strlen(text) != r->event.data.scalar.length)
		return fail_here(r, "a text cannot hold a NUL character");
	*out = typed && r->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE ? plain_scalar(text)
									      : json_object_new_string(text);
	return 0;
}

static int read_value(struct reader *r, unsigned depth, struct json_object **out)
{
	const yaml_event_type_t type = r->event.type;
	struct yaml_origin origin = origin_at(r, r->event.start_mark);
	AUTO_JSON struct json_object *value = NULL;
	AUTO_FREE char *anchor = NULL;
	const char *tag;
	int status;

	if (type == YAML_ALIAS_EVENT)
		return read_alias(r, depth, out);
	if ((depth > YAML_DEPTH_MAX && too_deep(r->e)) ||
	    yaml_spend(r->budget, type == YAML_MAPPING_START_EVENT ? OBJECT_COST : VALUE_COST, r->e) < 0)
		return blame(&origin, r->e);
	/* The three kinds of event begin with the same two members. */
	tag = (const char *)r->event.data.scalar.tag;
	if (r->event.data.scalar.anchor)
		anchor = xstrdup((const char *)r->event.data.scalar.anchor);
	if (text_is(tag, "!reset"))
		origin.mark = MARK_RESET;
	else if (text_is(tag, "!override"))
		origin.mark = MARK_OVERRIDE;
	if (type == YAML_SCALAR_EVENT) {
		status = read_scalar(r, origin.mark != MARK_RESET && !text_is(tag, YAML_STR_TAG), &value);
	} else if (type == YAML_SEQUENCE_START_EVENT) {
		value = json_object_new_array();
		status = read_list(r, depth, value);
	} else {
		value = json_object_new_object();
		status = read_map(r, depth, value);
	}
	if (status < 0)
		return status;
	origin_set(value, &origin);
	if (anchor)
		json_set(r->anchors, anchor, json_object_get(value));
	*out = TAKE(value);
	return 0;
}

static int read_documents(struct reader *r, struct json_object *documents)
{
	while (advance(r) == 0) {
		struct json_object *document = NULL;

		if (r->event.type == YAML_STREAM_END_EVENT)
			return 0;
		if (r->event.type != YAML_DOCUMENT_START_EVENT)
			continue;
		if (advance(r) < 0 || read_value(r, 0, &document) < 0)
			break;
		json_object_array_add(documents, document);
	}
	return r->e->code;
}

int yaml_read(const char *name, const char *data, size_t len, size_t *budget, struct json_object **out,
	      struct err *e)
{
	AUTO_JSON struct json_object *documents = json_object_new_array(),
				     *anchors = json_object_new_object();
	struct reader r = { .name = name, .data = data, .anchors = anchors, .budget = budget, .e = e };
	int status;

	if (libyaml_load(e) < 0)
		return e->code;
	if (yaml_spend(budget, len, e) < 0)
		return err_wrap(e, "%s", name);
	if (!libyaml.yaml_parser_initialize(&r.parser))
		return err_set(e, -ENOMEM, "read %s", name);
	libyaml.yaml_parser_set_input_string(&r.parser, (const unsigned char *)data, len);
	status = read_documents(&r, documents);
	libyaml.yaml_event_delete(&r.event);
	libyaml.yaml_parser_delete(&r.parser);
	if (status == 0)
		*out = TAKE(documents);
	return status;
}
