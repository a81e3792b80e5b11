/* compose_syntax.c: one spelling for all that Compose lets one write in several. */
#include "base/fs.h"
#include "recipe/compose_state.h"

enum { PORT_MAX = 65535, RANGE_MAX = 1024, PORT_COST = 1024, NAME_LENGTH_MAX = 200 };

struct syntax {
	struct compose *c;
	const char *dir;
	struct err *e;
};

/* Adds the long form of one item to a list or a mapping. */
typedef int item_fn(const struct syntax *s, struct json_object *item, struct json_object *out);

static bool is_given(struct json_object *value)
{
	return value && yaml_mark(value) != MARK_RESET;
}

static bool is_scalar(struct json_object *value)
{
	return value && !json_is(value, object) && !json_is(value, array);
}

struct json_object *compose_map(struct json_object *parent, const char *key)
{
	struct json_object *map = json_get(parent, key);

	if (!json_is(map, object)) {
		map = yaml_in_place_of(json_object_new_object(), map);
		json_set(parent, key, map);
	}
	return map;
}

static struct json_object *add_entry(struct json_object *list, struct json_object *item)
{
	struct json_object *entry = json_is(item, object) ? json_object_get(item)
							  : yaml_in_place_of(json_object_new_object(), item);

	json_object_array_add(list, entry);
	return entry;
}

static void make_absolute(const struct syntax *s, struct json_object *parent, const char *key)
{
	struct json_object *value = json_get(parent, key);
	const char *path = is_given(value) ? json_get_text(parent, key) : NULL;
	struct yaml_origin *origin = yaml_origin(parent);
	AUTO_FREE char *whole = NULL, *absolute = NULL;

	if (!path)
		return;
	if (origin && !origin->written && yaml_origin(value) && yaml_origin(value)->written)
		origin->written = xstrdup(yaml_origin(value)->written);
	if (path_below(path, "~")) {
		if (origin && !origin->written)
			origin->written = xstrdup(path);
		whole = xformat("%s%s", compose_variable(s->c, "HOME") ?: "/~", path + 1);
	}
	absolute = path_absolute(s->dir, whole ?: path);
	json_object_set_string(value, absolute);
}

static int pair_item(const struct syntax *s, struct json_object *item, struct json_object *out)
{
	const char *text = json_object_get_string(item), *equals = strchrnul(text, '=');
	AUTO_FREE char *name = xstrndup(text, (size_t)(equals - text));

	if (!is_scalar(item) || !*name)
		return yaml_fail(item, s->e, "expected NAME=value");
	json_set(out, name, *equals ? yaml_in_place_of(json_object_new_string(equals + 1), item) : NULL);
	return 0;
}

static int name_item(const struct syntax *s, struct json_object *item, struct json_object *out)
{
	if (!is_scalar(item))
		return yaml_fail(item, s->e, "expected a name");
	json_set(out, json_object_get_string(item), yaml_in_place_of(json_object_new_object(), item));
	return 0;
}

static int same_item(const struct syntax *s, struct json_object *item, struct json_object *out)
{
	if (!is_scalar(item))
		return yaml_fail(item, s->e, "expected a text");
	json_object_array_add(out,
			      yaml_in_place_of(json_object_new_string(json_object_get_string(item)), item));
	return 0;
}

static int source_item(const struct syntax *s, struct json_object *item, struct json_object *out)
{
	struct json_object *entry = add_entry(out, item);

	(void)s;
	if (entry != item)
		json_set_text(entry, "source", json_object_get_string(item));
	return 0;
}

static int env_file_item(const struct syntax *s, struct json_object *item, struct json_object *out)
{
	struct json_object *entry = add_entry(out, item);

	if (entry != item)
		json_set_text(entry, "path", json_object_get_string(item));
	if (!json_get_text(entry, "path"))
		return yaml_fail(item, s->e, "an env_file needs a path");
	make_absolute(s, entry, "path");
	return 0;
}

static void split_volume(const char *text, struct json_object *entry)
{
	AUTO_FREE char *copy = xstrdup(text);
	AUTO_STRV struct strv options = { 0 };
	char *rest = copy;
	const char *source = strsep(&rest, ":"), *target = strsep(&rest, ":");
	const bool bind = target && *source && strchr("./~", *source);

	json_set_text(entry, "type", bind ? "bind" : "volume");
	if (target)
		json_set_text(entry, "source", source);
	json_set_text(entry, "target", target ?: source);
	if (rest)
		strv_split(&options, rest, strlen(rest), ',');
	if (strv_has(&options, "ro"))
		json_set_bool(entry, "read_only", true);
	if (bind)
		json_set_bool(compose_map(entry, "bind"), "create_host_path", true);
	else if (strv_has(&options, "nocopy"))
		json_set_bool(compose_map(entry, "volume"), "nocopy", true);
}

static int volume_item(const struct syntax *s, struct json_object *item, struct json_object *out)
{
	struct json_object *entry = add_entry(out, item);
	const char *target;
	AUTO_FREE char *plain = NULL;

	if (entry != item)
		split_volume(json_object_get_string(item), entry);
	if (text_is(json_get_text(entry, "type"), "bind")) {
		if (!json_get_text(entry, "source") || !is_given(json_get(entry, "source")))
			return yaml_fail(item, s->e, "a bind needs a source");
		make_absolute(s, entry, "source");
	}
	target = json_get_str(entry, "target");
	plain = path_absolute("/", target);
	if (*target == '/' && plain[1] && (entry == item || *json_object_get_string(item) != ':')) {
		json_set_text(entry, "target", plain);
		return 0;
	}
	err_msg(s->e, -EINVAL,
		"expected a volume with an absolute path in the container, as in ./data:/data");
	if (!yaml_origin(entry) || !yaml_origin(entry)->written)
		return yaml_blame(item, s->e);
	/* A variable that is not set yet may mend it. */
	compose_defer(s->c, item, s->e);
	json_set_text(entry, "target", *target == '/' && plain[1] ? plain : "/unset");
	return 0;
}

static bool parse_range(const char *text, uint64_t *first, uint64_t *count)
{
	const char *dash = strchrnul(text, '-');
	AUTO_FREE char *start = xstrndup(text, (size_t)(dash - text));
	uint64_t last;

	if (!parse_count(start, PORT_MAX, first) || !parse_count(*dash ? dash + 1 : start, PORT_MAX, &last) ||
	    last < *first)
		return false;
	*count = last - *first + 1;
	return true;
}

/* Cuts off what follows the last `at`, and returns that; NULL if there is none. */
static char *cut_last(char *text, char at)
{
	char *found = strrchr(text, at);

	if (found)
		*found++ = '\0';
	return found;
}

static int port_item(const struct syntax *s, struct json_object *item, struct json_object *out)
{
	AUTO_FREE char *text = xstrdup(json_is(item, object) ? "" : json_object_get_string(item));
	const char *protocol = cut_last(text, '/'), *target = cut_last(text, ':');
	const char *after_address = target ? cut_last(text, ':') : NULL;
	const char *published = after_address ?: target ? text : "";
	uint64_t first, count, outer = 0, outer_count = 0;

	if (json_is(item, object))
		return json_object_array_add(out, json_object_get(item));
	if (!parse_range(target ?: text, &first, &count) || count > RANGE_MAX ||
	    (*published &&
	     (!parse_range(published, &outer, &outer_count) || (count > 1 && outer_count != count)))) {
		err_msg(s->e, -EINVAL, "expected [[ADDRESS:]PORT:]PORT, or ranges of at most %d ports",
			RANGE_MAX);
		if (!yaml_origin(item) || !yaml_origin(item)->written)
			return yaml_blame(item, s->e);
		compose_defer(s->c, item, s->e);
		return 0;
	}
	if (yaml_spend(&s->c->budget, count * (PORT_COST + (size_t)json_object_get_string_len(item)), s->e) <
	    0)
		return yaml_blame(item, s->e);
	if (after_address)
		cut_last(text, ']');
	for (uint64_t i = 0; i < count; i++) {
		struct json_object *entry = add_entry(out, item);
		AUTO_FREE char *one = xformat("%u", (unsigned)(outer + i));

		if (after_address && *text)
			json_set_text(entry, "host_ip", text + (*text == '['));
		json_set_int(entry, "target", (int64_t)(first + i));
		if (*published)
			json_set_text(entry, "published", count > 1 ? one : published);
		json_set_text(entry, "protocol", protocol ?: "tcp");
	}
	return 0;
}

struct form {
	const char *key;
	item_fn *item;
	bool is_map;
};

static int reshape(const struct syntax *s, struct json_object *parent, const struct form *form)
{
	struct json_object *old = json_get(parent, form->key);
	AUTO_JSON struct json_object *fresh = NULL;

	if (!is_given(old) || (form->is_map && json_is(old, object))) {
		if (!old)
			json_object_object_del(parent, form->key);
		return 0;
	}
	if (json_is(old, object))
		return yaml_fail(old, s->e, "%s must be a list", form->key);
	fresh = yaml_in_place_of(form->is_map ? json_object_new_object() : json_object_new_array(), old);
	if (is_scalar(old) && form->item(s, old, fresh) < 0)
		return s->e->code;
	FOR_ITEMS (item, old) {
		if (!item || json_is(item, array))
			return yaml_fail(item ?: old, s->e, "an item of %s is empty, or a list itself",
					 form->key);
		if (form->item(s, item, fresh) < 0)
			return s->e->code;
	}
	json_set(parent, form->key, TAKE(fresh));
	return 0;
}

/* It has no place of its own in the file, so it shares that of its mapping. */
static void inherit_variable(const struct syntax *s, struct json_object *map, const char *name)
{
	struct json_object *value;

	strv_free(&s->c->drawn);
	json_set_text(map, name, compose_variable(s->c, name));
	value = json_get(map, name);
	if (value && yaml_origin(yaml_in_place_of(value, map)))
		yaml_origin(value)->mark = MARK_NONE;
	if (value)
		compose_note_private(s->c, value);
}

/* Makes each value a text. One that is left out comes from the variable of its name. */
static int fill_variables(const struct syntax *s, struct json_object *map)
{
	if (!is_given(map))
		return 0;
	json_object_object_foreach (map, name, value) {
		if (!*name || strchr(name, '='))
			return yaml_fail(value ?: map, s->e, "'%.100s' cannot be a variable's name", name);
		if (!value)
			inherit_variable(s, map, name);
		else if (is_scalar(value))
			json_set(map, name,
				 yaml_in_place_of(json_object_new_string(json_object_get_string(value)),
						  value));
		else if (is_given(value))
			return yaml_fail(value, s->e, "the value of %.100s must be a text; put it in quotes",
					 name);
	}
	return 0;
}

static int lengthen_contexts(const struct syntax *s, struct json_object *build)
{
	struct json_object *contexts;

	if (reshape(s, build, &(struct form){ "additional_contexts", pair_item, true }) < 0)
		return s->e->code;
	contexts = json_get(build, "additional_contexts");
	if (!is_given(contexts))
		return 0;
	json_object_object_foreach (contexts, name, value)
		if (json_is(value, string) && !strchr(json_object_get_string(value), ':'))
			make_absolute(s, contexts, name);
	return 0;
}

static int lengthen_build(const struct syntax *s, struct json_object *service)
{
	AUTO_JSON struct json_object *old = json_object_get(json_get(service, "build"));
	struct json_object *build;
	const char *context;

	if (!is_given(old))
		return 0;
	if (!json_is(old, string) && !json_is(old, object))
		return yaml_fail(old, s->e, "build must be a folder or a mapping");
	build = compose_map(service, "build");
	if (build != old)
		json_set_text(build, "context", json_object_get_string(old));
	context = json_get_text(build, "context");
	if (context && !strstr(context, "://") && !text_after(context, "git@"))
		make_absolute(s, build, "context");
	json_set_text(build, "x-folder", s->dir);
	if (reshape(s, build, &(struct form){ "args", pair_item, true }) < 0 ||
	    lengthen_contexts(s, build) < 0)
		return s->e->code;
	return fill_variables(s, json_get(build, "args"));
}

static int lengthen_service(const struct syntax *s, const char *name, struct json_object *service)
{
	static const struct form forms[] = {
		{ "environment", pair_item, true }, { "labels", pair_item, true },
		{ "annotations", pair_item, true }, { "sysctls", pair_item, true },
		{ "depends_on", name_item, true },  { "networks", name_item, true },
		{ "volumes", volume_item, false },  { "env_file", env_file_item, false },
		{ "ports", port_item, false },      { "secrets", source_item, false },
		{ "configs", source_item, false },  { "profiles", same_item, false },
		{ "links", same_item, false },      { "volumes_from", same_item, false },
		{ "tmpfs", same_item, false },      { "dns", same_item, false },
		{ "dns_search", same_item, false },
	};
	const size_t len = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-");

	if (!len || name[len] || *name == '-' || len > NAME_LENGTH_MAX)
		return yaml_fail(service, s->e,
				 "'%.100s' cannot name a service; use letters, digits and . _ -", name);
	if (!json_is(service, object))
		return yaml_fail(service, s->e, "the service %s must be a mapping", name);
	for (size_t i = 0; i < COUNT(forms); i++)
		if (reshape(s, service, &forms[i]) < 0)
			return s->e->code;
	if (fill_variables(s, json_get(service, "environment")) < 0)
		return s->e->code;
	return lengthen_build(s, service);
}

struct json_object *compose_bound_device(struct json_object *volume)
{
	struct json_object *options = json_get(volume, "driver_opts");

	return strstr(json_get_str(options, "o"), "bind") && json_get_text(options, "device") ? options
											      : NULL;
}

int compose_lengthen(struct compose *c, struct json_object *document, const char *dir, struct err *e)
{
	const struct syntax s = { c, dir, e };

	for (const char *const *key = ARGV("services", "volumes", "networks", "secrets", "configs"); *key;
	     key++) {
		struct json_object *section = json_get(document, *key);

		if (!is_given(section))
			continue;
		if (!json_is(section, object))
			return yaml_fail(section, e, "%s must be a mapping", *key);
		json_object_object_foreach (section, name, value) {
			if (!value) {
				value = yaml_in_place_of(json_object_new_object(), section);
				yaml_origin(value)->mark = MARK_NONE;
				json_set(section, name, value);
			}
			if (text_is(*key, "volumes") && compose_bound_device(value))
				make_absolute(&s, compose_bound_device(value), "device");
			else if (!text_is(*key, "services"))
				make_absolute(&s, value, "file");
			else if (is_given(value) && lengthen_service(&s, name, value) < 0)
				return e->code;
		}
	}
	return 0;
}
