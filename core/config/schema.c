#include "config/schema.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>

#include "base/paths.h"
#include "base/text.h"
#include "config/jsonc.h"
#include "config/rule.h"

#define MB (UINT64_C(1) << 20)
#define GB (UINT64_C(1) << 30)
#define TB (UINT64_C(1) << 40)
#define DAY_MS UINT64_C(86400000)

static const char *const isolation_names[] = {
	[ISOLATION_AUTO] = "auto",         [ISOLATION_VM] = "vm", [ISOLATION_KVM] = "kvm",
	[ISOLATION_EMULATED] = "emulated", [ISOLATION_NS] = "ns", NULL,
};

const char *isolation_name(enum isolation isolation)
{
	return isolation_names[isolation];
}

static char *trimmed(const char *text)
{
	AUTO_BUF struct buf out = { 0 };

	buf_puts(&out, text + strspn(text, " \t"));
	buf_trim(&out);
	return buf_take(&out);
}

/* The field of isolation is the whole struct settings, since "auto" and "not set" differ. */
static int isolation_set(const struct key *key, void *field, const char *text, struct err *e)
{
	AUTO_FREE char *word = trimmed(text);
	const char *near = text_nearest(word, isolation_names);
	struct settings *s = field;

	(void)key;
	for (size_t i = 0; isolation_names[i]; i++)
		if (strcasecmp(word, isolation_names[i]) == 0) {
			s->isolation = (enum isolation)i;
			s->isolation_named = true;
			return 0;
		}
	return err_msg(e, -EINVAL, "'%s' is not one of auto, vm, kvm, emulated and ns%s%s%s", text,
		       near ? "; did you mean '" : "", near ? near : "", near ? "'?" : "");
}

static void isolation_merge(void *field, const void *from)
{
	const struct settings *other = from;
	struct settings *s = field;

	if (other->isolation_named || other->isolation != ISOLATION_AUTO) {
		s->isolation = other->isolation;
		s->isolation_named = true;
	}
}

static void isolation_texts(const void *field, struct strv *out)
{
	const struct settings *s = field;

	if (s->isolation_named || s->isolation != ISOLATION_AUTO)
		strv_add(out, isolation_name(s->isolation));
}

static int count_set(const struct key *key, void *field, const char *text, struct err *e)
{
	AUTO_FREE char *word = trimmed(text);
	uint64_t value;

	if (!parse_count(word, key->max, &value) || value < key->min)
		return err_msg(e, -EINVAL, "'%s' is not a whole number from %" PRIu64 " to %" PRIu64, text,
			       key->min, key->max);
	*(unsigned *)field = (unsigned)value;
	return 0;
}

static void count_merge(void *field, const void *from)
{
	if (*(const unsigned *)from)
		*(unsigned *)field = *(const unsigned *)from;
}

static void count_texts(const void *field, struct strv *out)
{
	if (*(const unsigned *)field)
		strv_addf(out, "%u", *(const unsigned *)field);
}

static int size_set(const struct key *key, void *field, const char *text, struct err *e)
{
	AUTO_FREE char *word = trimmed(text);
	uint64_t value;

	if (!parse_size(word, &value))
		return err_msg(e, -EINVAL, "'%s' is not a size such as 512M, 1.5G or 20G", text);
	if (value && value < MB && !word[strspn(word, "0123456789.")])
		return err_msg(e, -EINVAL, "'%s' has no unit; did you mean \"%s%c\"?", text, word,
			       value < 256 ? 'G' : 'M');
	if (value < key->min || value > key->max)
		return err_msg(e, -EINVAL, "'%s' is not between %s and %s", text, text_size(key->min).s,
			       text_size(key->max).s);
	*(uint64_t *)field = (value + MB - 1) / MB * MB;
	return 0;
}

static void size_merge(void *field, const void *from)
{
	if (*(const uint64_t *)from)
		*(uint64_t *)field = *(const uint64_t *)from;
}

static void size_texts(const void *field, struct strv *out)
{
	if (*(const uint64_t *)field)
		strv_addf(out, "%" PRIu64, *(const uint64_t *)field);
}

static int bound_set(const struct key *key, void *field, const char *text, struct err *e)
{
	struct bound *bound = field;

	if (count_set(key, &bound->value, text, e) < 0)
		return e->code;
	bound->set = true;
	return 0;
}

static void bound_merge(void *field, const void *from)
{
	if (((const struct bound *)from)->set)
		*(struct bound *)field = *(const struct bound *)from;
}

static void bound_texts(const void *field, struct strv *out)
{
	const struct bound *bound = field;

	if (bound->set)
		strv_addf(out, "%u", bound->value);
}

/* The field is a uint64_t of milliseconds, as are the key's bounds. */
static int duration_set(const struct key *key, void *field, const char *text, struct err *e)
{
	AUTO_FREE char *word = trimmed(text);
	int64_t ms;

	if (!parse_duration(word, &ms))
		return err_msg(e, -EINVAL, "'%s' is not a time such as 90s, 30m, 12h or 7d", text);
	if ((uint64_t)ms < key->min || (uint64_t)ms > key->max)
		return err_msg(e, -EINVAL, "'%s' is not between %s and %" PRIu64 "d", text,
			       text_duration((int64_t)key->min).s, key->max / DAY_MS);
	*(uint64_t *)field = (uint64_t)ms;
	return 0;
}

static void duration_texts(const void *field, struct strv *out)
{
	if (*(const uint64_t *)field)
		strv_addf(out, "%" PRIu64 "ms", *(const uint64_t *)field);
}

static void string_release(void *field)
{
	free(*(char **)field);
}

static void string_merge(void *field, const void *from)
{
	if (!*(char *const *)from)
		return;
	string_release(field);
	*(char **)field = xstrdup(*(char *const *)from);
}

static int string_set(const struct key *key, void *field, const char *text, struct err *e)
{
	if (key->check(text, e) < 0)
		return e->code;
	string_merge(field, &text);
	return 0;
}

static int path_set(const struct key *key, void *field, const char *text, struct err *e)
{
	AUTO_FREE char *path = text_after(text, "~/") ? xformat("%s%s", home_dir(), text + 1) : xstrdup(text);

	(void)key;
	if (path[0] != '/')
		return err_msg(e, -EINVAL, "'%s' is not a full path; start it with / or ~/", text);
	string_merge(field, &path);
	return 0;
}

static void string_texts(const void *field, struct strv *out)
{
	if (*(char *const *)field)
		strv_add(out, *(char *const *)field);
}

static int list_set(const struct key *key, void *field, const char *text, struct err *e)
{
	if (key->check(text, e) < 0)
		return e->code;
	if (!strv_has(field, text))
		strv_add(field, text);
	return 0;
}

static void list_merge(void *field, const void *from)
{
	for (const char *const *item = strv_items(from); *item; item++)
		if (!strv_has(field, *item))
			strv_add(field, *item);
}

static void list_texts(const void *field, struct strv *out)
{
	strv_add_all(out, strv_items(field));
}

static void list_release(void *field)
{
	strv_free(field);
}

static const struct key_type isolation_type = { false, isolation_set, isolation_merge, isolation_texts,
						NULL };
static const struct key_type count_type = { false, count_set, count_merge, count_texts, NULL };
static const struct key_type size_type = { false, size_set, size_merge, size_texts, NULL };
static const struct key_type bound_type = { false, bound_set, bound_merge, bound_texts, NULL };
static const struct key_type duration_type = { false, duration_set, size_merge, duration_texts, NULL };
static const struct key_type string_type = { false, string_set, string_merge, string_texts, string_release };
static const struct key_type path_type = { false, path_set, string_merge, string_texts, string_release };
/* Steps keep their order, and may repeat. */
static int steps_set(const struct key *key, void *field, const char *text, struct err *e)
{
	if (key->check(text, e) < 0)
		return e->code;
	strv_add(field, text);
	return 0;
}

static void steps_merge(void *field, const void *from)
{
	strv_add_all(field, strv_items(from));
}

static int check_step(const char *text, struct err *e)
{
	return text[strspn(text, " \t")]
		       ? 0
		       : err_msg(e, -EINVAL, "a step is a shell command, and cannot be empty");
}

static const struct key_type steps_type = { true, steps_set, steps_merge, list_texts, list_release };
static const struct key_type list_type = { true, list_set, list_merge, list_texts, list_release };
/* A list of KEY=VALUE, which files write as an object. */
static const struct key_type pairs_type = { true, list_set, list_merge, list_texts, list_release };

/* Stores one spelling: no "./", and no slash at either end. */
static int folders_set(const struct key *key, void *field, const char *text, struct err *e)
{
	AUTO_STRV struct strv parts = { 0 }, plain = { 0 };
	AUTO_FREE char *path = NULL;

	(void)key;
	strv_split(&parts, text, strlen(text), '/');
	for (size_t i = 0; i < parts.n; i++)
		if (!text_is(parts.v[i], "."))
			strv_add(&plain, parts.v[i]);
	path = strv_join(&plain, "/");
	if (!*path || text_is(path, "~") || strv_has(&plain, "..") || strv_has(&plain, ".git") ||
	    (*text == '/' && plain.n > 1) || (*path == '~' && !text_after(text, "~/")) || *path == '$')
		return err_msg(
			e, -EINVAL,
			"'%s' cannot be cached; name a folder from the top of the repo, as in \"build\", "
			"or in the sandbox's home, as in \"~/.cache/go-build\"",
			text);
	if (strpbrk(path, "*?[\\"))
		return err_msg(e, -EINVAL, "'%s' is a pattern; name each folder in full", text);
	if (!strv_has(field, path))
		strv_add(field, path);
	return 0;
}

static const struct key_type folders_type = { true, folders_set, list_merge, list_texts, list_release };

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

#define FIELD(field, kind) .name = #field, .type = &kind##_type, .offset = offsetof(struct settings, field)

const struct key keys[] = {
	{ .name = "isolation", .type = &isolation_type, .reach = KEY_HARMLESS },
	{ FIELD(cpus, count), .reach = KEY_HARMLESS, .min = 1, .max = 64 },
	{ FIELD(memory, size), .reach = KEY_HARMLESS, .min = 256 * MB, .max = TB },
	{ FIELD(disk, size), .reach = KEY_HARMLESS, .min = GB, .max = 16 * TB },
	{ FIELD(packages, list), .reach = KEY_HARMLESS, .check = check_package },
	{ FIELD(artifacts, list), .reach = KEY_HARMLESS, .check = check_pattern },
	{ FIELD(exclude, list), .reach = KEY_HARMLESS, .check = check_pattern },
	{ FIELD(include, list), .check = check_pattern, .request = "copy ignored files into the sandbox" },
	{ FIELD(allow, list), .check = check_rule, .request = "reach over the network" },
	{ FIELD(deny, list), .reach = KEY_HARMLESS, .check = check_rule },
	{ FIELD(secrets, list), .check = check_secret, .request = "use your secret" },
	{ FIELD(routes, pairs), .check = check_route, .request = "read and write a service outside" },
	{ .name = "caFile",
	  .type = &path_type,
	  .offset = offsetof(struct settings, ca_file),
	  .reach = KEY_USER_ONLY },
	{ FIELD(kernel, path), .reach = KEY_USER_ONLY },
	{ FIELD(mirror, string), .reach = KEY_USER_ONLY, .check = check_url },
	{ FIELD(tools, list), .check = check_step, .request = "copy this program of yours into the sandbox" },
	{ FIELD(recipe, string), .reach = KEY_USER_ONLY, .check = check_step },
	{ .name = "defaultImage",
	  .type = &string_type,
	  .offset = offsetof(struct settings, default_image),
	  .reach = KEY_USER_ONLY,
	  .check = check_step },
	{ FIELD(setup, steps), .reach = KEY_HARMLESS, .check = check_step },
	{ FIELD(health, steps), .reach = KEY_HARMLESS, .check = check_step },
	{ .name = "services" },
	{ .name = "mcp" },
	{ FIELD(cache, folders), .reach = KEY_HARMLESS },
	{ FIELD(repos, list), .check = check_step, .request = "copy this repo into the sandbox" },
	{ FIELD(pool.size, bound), .reach = KEY_USER_ONLY, .max = 16 },
	{ FIELD(pool.memory, size), .reach = KEY_USER_ONLY, .min = MB, .max = TB },
	{ FIELD(pool.idle, duration), .reach = KEY_USER_ONLY, .min = 1000, .max = 30 * DAY_MS },
	{ FIELD(retention.runs, duration), .reach = KEY_USER_ONLY, .min = 1000, .max = 36500 * DAY_MS },
	{ FIELD(retention.size, size), .reach = KEY_USER_ONLY, .min = MB, .max = 1024 * TB },
	{ 0 },
};

const struct key *key_find(const char *name, struct err *e)
{
	const char *names[COUNT(keys)] = { 0 }, *near;

	for (size_t i = 0; keys[i].name; i++) {
		names[i] = keys[i].name;
		if (!text_is(name, names[i]))
			continue;
		if (keys[i].type)
			return &keys[i];
		err_msg(e, -ENOTSUP, "this version of wks does not support the setting '%s'; remove it",
			name);
		return NULL;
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
	if (strlen(text) > SETTING_TEXT_MAX)
		return err_msg(e, -E2BIG, "%s: a value is longer than the limit of %d bytes", key->name,
			       SETTING_TEXT_MAX);
	return key->type->set(key, key_field(key, s), text, e) < 0 ? err_wrap(e, "%s", key->name) : 0;
}

int settings_set(struct settings *s, const char *key, const char *text, struct err *e)
{
	const struct key *found = key_find(key, e);

	return found ? set_text(found, s, text, e) : e->code;
}

static int set_scalar(const struct key *key, struct settings *s, struct json_object *value, struct err *e)
{
	enum json_type type = json_object_get_type(value);
	AUTO_FREE char *number = NULL;

	if (type == json_type_string)
		return set_text(key, s, json_object_get_string(value), e);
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
static const char *group_member(const char *word)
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
			group_member(group));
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
		if ((group_member(word) ? read_group : read_key)(name, word, value, from_repo, out, e) < 0)
			return e->code;
	}
	return 0;
}

struct json_object *settings_to_json(const struct settings *s)
{
	struct json_object *json = json_object_new_object();

	for (const struct key *key = keys; key->name; key++) {
		AUTO_STRV struct strv texts = { 0 };

		if (key->type)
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
		AUTO_STRV struct strv texts = { 0 };

		if (json_object_is_type(value, json_type_string))
			strv_add(&texts, json_object_get_string(value));
		json_get_list(json, word, &texts);
		for (size_t i = 0; i < texts.n; i++)
			if (settings_set(out, word, texts.v[i], e) < 0) {
				settings_free(out);
				return e->code;
			}
	}
	return 0;
}

void settings_free(struct settings *s)
{
	for (const struct key *key = keys; key->name; key++)
		if (key->type && key->type->release)
			key->type->release(key_field(key, s));
	*s = (struct settings){ 0 };
}
