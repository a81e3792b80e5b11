#include "agent/profile.h"

#include <ctype.h>

#include "base/embed.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "config/jsonc.h"
#include "config/rule.h"

#define PROFILES(X) X(claude) X(codex) X(gemini)

#define TEXT(name) EMBED(profile_text_##name, "recipes/agents/" #name ".json");
#define ROW(name) { #name, profile_text_##name },

PROFILES(TEXT)

#define WORD "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

enum { NAME_LEN_MAX = 64 };
enum form { FORM_TEXT, FORM_VARIABLE, FORM_PATH, FORM_PACKAGE, FORM_HOST, FORM_RULE, FORM_ENV, FORM_OBJECT };

struct key {
	const char *name;
	const struct key *members; /* of an object; NULL for any */
	enum form form;
	bool list, required;
};

static const struct key credential_keys[] = {
	{ "variable", .form = FORM_VARIABLE, .required = true },
	{ "from", .form = FORM_VARIABLE },
	{ "file", .form = FORM_PATH },
	{ "member", .form = FORM_TEXT },
	{ "expiry", .form = FORM_TEXT },
	{ "kind", .form = FORM_TEXT },
	{ "hosts", .form = FORM_HOST, .list = true },
	{ "env", .form = FORM_ENV },
	{ 0 },
};

static const struct key settings_keys[] = {
	{ "path", .form = FORM_PATH, .required = true },
	{ "keep", .list = true },
	{ "drop", .list = true },
	{ "set", .form = FORM_OBJECT },
	{ "lines", .list = true },
	{ "mcpMember", .form = FORM_TEXT },
	{ "mcpStdio", .form = FORM_OBJECT },
	{ "mcpHttp", .form = FORM_OBJECT },
	{ 0 },
};

static const struct key profile_keys[] = {
	{ "npm", .form = FORM_PACKAGE },
	{ "folder", .form = FORM_PATH },
	{ "folderVariable", .form = FORM_VARIABLE },
	{ "variablesFile", .form = FORM_PATH },
	{ "hosts", .form = FORM_HOST, .list = true },
	{ "allow", .form = FORM_RULE, .list = true },
	{ "baseUrlVariable", .form = FORM_VARIABLE },
	{ "baseUrl", .form = FORM_TEXT },
	{ "serverFile", .form = FORM_PATH },
	{ "baseUrlKey", .form = FORM_TEXT },
	{ "providerKey", .form = FORM_TEXT },
	{ "provider", .form = FORM_TEXT },
	{ "credentials", credential_keys, FORM_OBJECT, .list = true },
	{ "advice", .form = FORM_TEXT },
	{ "env", .form = FORM_ENV },
	{ "pass", .form = FORM_VARIABLE, .list = true },
	{ "arguments", .list = true },
	{ "unless", .list = true },
	{ "headless", .list = true },
	{ "plain", .list = true },
	{ "continue", .list = true },
	{ "lasting", .list = true },
	{ "carry", .form = FORM_PATH, .list = true },
	{ "settings", settings_keys, FORM_OBJECT, .list = true },
	{ 0 },
};

static int check_text(enum form form, const char *text, struct err *e)
{
	AUTO_SECRET struct secret secret = { 0 };
	struct rule rule;

	if (form == FORM_VARIABLE && (!text_made_of(text, WORD) || isdigit((unsigned char)*text)))
		return err_msg(e, -EINVAL, "expected a variable's name, and not its value");
	if (form == FORM_PATH && (!path_is_plain(text) || *text == '~'))
		return err_msg(e, -EINVAL, "expected a path from the home folder, such as .config/agent");
	if (form == FORM_PACKAGE && (!text_made_of(text, WORD "@/.-") || strchr("-./", *text)))
		return err_msg(e, -EINVAL, "expected an npm package, such as @scope/name or name@1.2.3");
	if (form == FORM_HOST)
		return secret_add_host(&secret, text, e);
	return form == FORM_RULE ? rule_parse(text, &rule, e) : 0;
}

static int check_env(struct json_object *env, struct err *e)
{
	json_object_object_foreach (env, name, value) {
		if (check_text(FORM_VARIABLE, name, e) < 0)
			return e->code;
		if (!json_object_is_type(value, json_type_string))
			return err_msg(e, -EINVAL, "the value of %s must be text", name);
	}
	return 0;
}

static int check_item(const struct key *key, struct json_object *value, struct err *e)
{
	if (key->form != FORM_ENV && key->form != FORM_OBJECT)
		return json_object_is_type(value, json_type_string)
			       ? check_text(key->form, json_object_get_string(value), e)
			       : err_msg(e, -EINVAL, "expected text");
	if (!json_object_is_type(value, json_type_object))
		return err_msg(e, -EINVAL, "expected an object");
	return key->form == FORM_ENV ? check_env(value, e) : 0;
}

static int check_member(const struct key *keys, const char *name, struct json_object *value, struct err *e)
{
	AUTO_STRV struct strv names = { 0 };
	const char *near;

	for (; keys->name && !text_is(keys->name, name); keys++)
		strv_add(&names, keys->name);
	if (!keys->name) {
		near = text_nearest(name, strv_items(&names));
		return near ? err_msg(e, -EINVAL, "unknown key \"%.60s\"; did you mean \"%s\"?", name, near)
			    : err_msg(e, -EINVAL, "unknown key \"%.60s\"; see wks-config(5)", name);
	}
	if (!keys->list)
		return check_item(keys, value, e) < 0 ? err_wrap(e, "%s", name) : 0;
	if (!json_object_is_type(value, json_type_array))
		return err_msg(e, -EINVAL, "%s: expected a list", name);
	for (size_t i = 0; i < json_length(value); i++)
		if (check_item(keys, json_object_array_get_idx(value, i), e) < 0)
			return err_wrap(e, "%s", name);
	return 0;
}

static int check_object(const char *file, const struct key *keys, struct json_object *object, struct err *e)
{
	json_object_object_foreach (object, name, value) {
		if (check_member(keys, name, value, e) < 0)
			return jsonc_blame(file, value ? value : object, e);
	}
	for (; keys->name; keys++)
		if (keys->required && !json_get(object, keys->name)) {
			err_msg(e, -EINVAL, "\"%s\" is missing", keys->name);
			return jsonc_blame(file, object, e);
		}
	return 0;
}

int profile_parse(const char *file, const char *text, size_t len, struct json_object **out, struct err *e)
{
	AUTO_JSON struct json_object *json = NULL;

	if (jsonc_parse(file, text, len, NULL, &json, e) < 0 || check_object(file, profile_keys, json, e) < 0)
		return e->code;
	for (const struct key *key = profile_keys; key->name; key++) {
		struct json_object *list = json_get(json, key->name);

		for (size_t i = 0; key->members && i < json_length(list); i++)
			if (check_object(file, key->members, json_object_array_get_idx(list, i), e) < 0)
				return e->code;
	}
	*out = TAKE(json);
	return 0;
}

static const char *built_in(const char *name)
{
	static const struct {
		const char *name, *text;
	} rows[] = { PROFILES(ROW) };

	for (size_t i = 0; i < COUNT(rows); i++)
		if (text_is(name, rows[i].name))
			return rows[i].text;
	return NULL;
}

/* NULL if the user has none of that name. */
static char *users_file(const char *name)
{
	AUTO_FREE char *relative = NULL, *path = NULL;

	if (!name || strlen(name) > NAME_LEN_MAX || !isalnum((unsigned char)*name) ||
	    !text_made_of(name, WORD ".-"))
		return NULL;
	relative = xformat("agents/%s.json", name);
	path = place_path(PLACE_CONFIG, relative);
	return file_exists(AT_FDCWD, path) ? TAKE(path) : NULL;
}

bool profile_exists(const char *name)
{
	AUTO_FREE char *path = users_file(name);

	return path || built_in(name);
}

int profile_load(const char *name, struct profile *out, struct err *e)
{
	AUTO_FREE char *path = users_file(name);
	AUTO_BUF struct buf text = { 0 };

	*out = (struct profile){ 0 };
	if (!path && !built_in(name))
		return 0;
	if (!path)
		buf_puts(&text, built_in(name));
	else if (file_read(AT_FDCWD, path, JSONC_SIZE_MAX, &text, e) < 0)
		return e->code;
	if (profile_parse(path ? path : name, buf_str(&text), text.len, &out->json, e) < 0)
		return e->code;
	out->name = xstrdup(name);
	return 1;
}

void profile_free(struct profile *p)
{
	free(p->name);
	json_object_put(p->json);
	*p = (struct profile){ 0 };
}

/* An option also counts as in --name=value. */
static bool is_listed(const struct profile *p, const char *key, const char *word)
{
	AUTO_FREE char *name = xstrndup(word, *word == '-' ? strcspn(word, "=") : strlen(word));
	AUTO_STRV struct strv list = { 0 };

	json_get_list(p->json, key, &list);
	return strv_has(&list, name);
}

static bool has_listed(const struct profile *p, const char *key, const struct strv *argv, bool options_only)
{
	for (size_t i = 1; i < argv->n && !text_is(argv->v[i], "--"); i++)
		if ((!options_only || i == 1 || *argv->v[i] == '-') && is_listed(p, key, argv->v[i]))
			return true;
	return false;
}

enum profile_mode profile_mode(const struct profile *p, const struct strv *argv)
{
	if (has_listed(p, "plain", argv, true))
		return PROFILE_PLAIN;
	return has_listed(p, "headless", argv, false) ? PROFILE_HEADLESS : PROFILE_INTERACTIVE;
}

void profile_command(const struct profile *p, const struct strv *argv, struct strv *out)
{
	strv_add(out, argv->v[0]);
	if (profile_mode(p, argv) != PROFILE_PLAIN && !has_listed(p, "unless", argv, true))
		json_get_list(p->json, "arguments", out);
	strv_add_all(out, strv_items(argv) + 1);
}

void profile_continuation(const struct profile *p, const struct strv *argv, struct strv *out)
{
	if (!json_length(json_get(p->json, "continue"))) {
		strv_add_all(out, strv_items(argv));
		return;
	}
	strv_add(out, argv->v[0]);
	json_get_list(p->json, "continue", out);
	for (size_t i = 1; i < argv->n && !text_is(argv->v[i], "--"); i++)
		if (is_listed(p, "lasting", argv->v[i])) {
			strv_add(out, argv->v[i]);
			if (!strchr(argv->v[i], '=') && i + 1 < argv->n)
				strv_add(out, argv->v[++i]);
		}
}

char *profile_host_path(const struct profile *p, const struct strv *env, const char *path)
{
	const char *folder = json_get_text(p->json, "folder"),
		   *name = json_get_text(p->json, "folderVariable");
	const char *moved = name ? strv_getenv(env, name) : NULL, *home = strv_getenv(env, "HOME");
	const char *rest = path_below(path, folder);

	if (moved && *moved == '/' && rest)
		return xformat("%s%s", moved, rest);
	return xformat("%s/%s", home && *home == '/' ? home : home_dir(), path);
}
