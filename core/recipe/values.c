/* values.c: the values in a devcontainer.json, checked, and with their ${variables} replaced. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/fs.h"
#include "base/text.h"
#include "config/digest.h"
#include "config/jsonc.h"
#include "recipe/reading.h"

enum { ID_LENGTH = 52 };

int reading_refuse(struct reading *in, struct json_object *value, const char *fmt, ...)
{
	char text[sizeof(in->e->msg)];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	if (in->origin)
		return err_msg(in->e, -EINVAL, "%s", text);
	err_msg(in->e, -EINVAL, "%s: %s", in->property, text);
	return jsonc_blame(in->file, value, in->e);
}

void reading_aside(struct reading *in, const char *detail, const char *why)
{
	if (in->r->aside.n >= (size_t)2 * RECIPE_ITEMS_MAX)
		return;
	strv_addf(&in->r->aside, "%.200s%s%.200s%s%s", in->property, detail ? " " : "", detail ? detail : "",
		  in->origin ? " of " : "", in->origin ? in->origin : "");
	strv_add(&in->r->aside, why);
}

int reading_expect(struct reading *in, struct json_object *value, enum json_type type, const char *example)
{
	if (!json_object_is_type(value, type))
		return reading_refuse(in, value, "expected %s, as in %s",
				      type == json_type_array ? "a list" : "an object", example);
	if ((type == json_type_array ? json_object_array_length(value)
				     : (size_t)json_object_object_length(value)) > RECIPE_ITEMS_MAX)
		return reading_refuse(in, value, "more than the limit of %d items", RECIPE_ITEMS_MAX);
	return 0;
}

/* ${kind}, ${kind:name} or ${kind:name:fallback} */
struct variable {
	char *kind; /* owns the other two, which may be NULL */
	char *name, *fallback;
};

/* Returns 1 if it has added the value, 0 to leave the variable as it is written, or a negative errno. */
typedef int resolver(void *ctx, const struct variable *v, struct buf *out);

static char *cut_at_colon(char *text)
{
	char *colon = text ? strchr(text, ':') : NULL;

	if (colon)
		*colon++ = '\0';
	return colon;
}

static int expand(const char *text, resolver *resolve, void *ctx, struct buf *out)
{
	const char *start, *end;

	while ((start = strstr(text, "${")) && (end = strchr(start, '}'))) {
		AUTO_FREE char *inner = xstrndup(start + 2, (size_t)(end - start - 2));
		struct variable v = { .kind = inner, .name = cut_at_colon(inner) };
		int r;

		v.fallback = cut_at_colon(v.name);
		buf_add(out, text, (size_t)(start - text));
		r = resolve(ctx, &v, out);
		if (r < 0)
			return r;
		if (r == 0)
			buf_add(out, start, (size_t)(end + 1 - start));
		if (out->len > RECIPE_TEXT_MAX)
			return -E2BIG;
		text = end + 1;
	}
	buf_puts(out, text);
	return 0;
}

static int add_value(const struct variable *v, const struct strv *env, struct buf *out)
{
	const char *value = env ? strv_getenv(env, v->name) : NULL;

	buf_puts(out, value ? value : v->fallback ? v->fallback : "");
	return 1;
}

static int host_variable(struct reading *in, const struct variable *v, struct buf *out)
{
	struct strv *names = &in->r->host_variables;

	if (!v->name || !*v->name || strchr(v->name, '='))
		return -EINVAL;
	if (in->host == HOST_DENIED) {
		reading_aside(in, v->name, "only the repo's own file can ask for a variable of yours");
		return add_value(v, NULL, out);
	}
	if (!strv_has(names, v->name))
		strv_add(names, v->name);
	if (names->n > RECIPE_ITEMS_MAX)
		return -E2BIG;
	return in->host == HOST_HIDDEN ? 0 : add_value(v, in->env, out);
}

static int recipe_variable(void *ctx, const struct variable *v, struct buf *out)
{
	struct reading *in = ctx;
	const struct recipe *r = in->r;
	const char *local = text_after(v->kind, "localWorkspaceFolder");
	const char *form = local ? local : text_after(v->kind, "containerWorkspaceFolder");
	const char *folder = local ? r->root : r->folder;
	struct digest id;

	if (text_is(v->kind, "localEnv") || text_is(v->kind, "env"))
		return host_variable(in, v, out);
	if (folder && (text_is(form, "") || text_is(form, "Basename"))) {
		buf_puts(out, *form ? path_base(folder) : folder);
		return 1;
	}
	if (!text_is(v->kind, "devcontainerId"))
		return 0;
	digest_start(&id);
	digest_text(&id, r->root);
	digest_text(&id, r->file);
	buf_add(out, digest_end(&id).hex, ID_LENGTH);
	return 1;
}

/* The shell has the container's variables, and looks them up itself. */
static int shell_variable(void *ctx, const struct variable *v, struct buf *out)
{
	if (!text_is(v->kind, "containerEnv") || !v->name)
		return recipe_variable(ctx, v, out);
	buf_printf(out, "${%s%s%s}", v->name, v->fallback ? "-" : "", v->fallback ? v->fallback : "");
	return 1;
}

static int container_variable(void *ctx, const struct variable *v, struct buf *out)
{
	return text_is(v->kind, "containerEnv") && v->name ? add_value(v, ctx, out) : 0;
}

char *container_expand(const char *text, const struct strv *container)
{
	AUTO_BUF struct buf out = { 0 };

	return expand(text, container_variable, (void *)container, &out) < 0 ? xstrdup(text) : buf_take(&out);
}

static char *expand_with(struct reading *in, struct json_object *blamed, const char *text, resolver *resolve)
{
	AUTO_BUF struct buf out = { 0 };
	int r = expand(text, resolve, in, &out);

	in->produced += out.len;
	if (r == -EINVAL)
		reading_refuse(in, blamed, "${localEnv} needs a variable's name, as in ${localEnv:HOME}");
	else if (r < 0 || in->produced > RECIPE_TEXT_MAX)
		reading_refuse(in, blamed,
			       "the recipe is past its limit of %d variables, or of %s with their values",
			       RECIPE_ITEMS_MAX, text_size(RECIPE_TEXT_MAX).s);
	else
		return buf_take(&out);
	return NULL;
}

char *reading_expand(struct reading *in, struct json_object *blamed, const char *text)
{
	return expand_with(in, blamed, text, recipe_variable);
}

static char *text_with(struct reading *in, struct json_object *value, resolver *resolve)
{
	if (!json_object_is_type(value, json_type_string))
		reading_refuse(in, value, "expected a text in double quotes");
	else if (strlen(json_object_get_string(value)) != (size_t)json_object_get_string_len(value))
		reading_refuse(in, value, "a text cannot hold \\u0000");
	else
		return expand_with(in, value, json_object_get_string(value), resolve);
	return NULL;
}

char *reading_text(struct reading *in, struct json_object *value)
{
	return text_with(in, value, recipe_variable);
}

char *reading_shell_line(struct reading *in, struct json_object *value)
{
	return text_with(in, value, shell_variable);
}

char *reading_scalar(struct reading *in, struct json_object *value)
{
	switch (json_object_get_type(value)) {
	case json_type_double:
		return xformat("%.15g", json_object_get_double(value));
	case json_type_int:
	case json_type_boolean:
		return xstrdup(json_object_get_string(value));
	default:
		return reading_text(in, value);
	}
}

bool reading_is_hidden(const struct reading *in, const char *text)
{
	return in->host == HOST_HIDDEN && strstr(text, "${");
}

char *reading_resolve(const struct reading *in, const char *host_path)
{
	AUTO_FREE char *folder = path_parent(in->file);
	AUTO_FREE char *whole = xformat("%s/%s", *host_path == '/' ? "" : folder, host_path);

	return *host_path == '$' && reading_is_hidden(in, host_path) ? xstrdup(host_path) : path_tidy(whole);
}

char *reading_host_path(struct reading *in, struct json_object *value)
{
	AUTO_FREE char *text = reading_text(in, value);

	return text ? reading_resolve(in, text) : NULL;
}

int reading_list(struct reading *in, struct json_object *value, struct strv *out)
{
	const bool single = json_object_is_type(value, json_type_string);

	if (!single && reading_expect(in, value, json_type_array, "[\"one\", \"two\"]") < 0)
		return in->e->code;
	for (size_t i = 0; i < (single ? 1 : json_object_array_length(value)); i++) {
		struct json_object *item = single ? value : json_object_array_get_idx(value, i);
		char *text = reading_text(in, item ? item : value);

		if (!text)
			return in->e->code;
		strv_own(out, text);
	}
	return 0;
}

void variables_put(struct strv *list, const char *item)
{
	const size_t len = strcspn(item, "=");

	for (size_t i = 0; i < list->n; i++)
		if (strncmp(list->v[i], item, len) == 0 && strchr("=", list->v[i][len])) {
			text_replace(&list->v[i], xstrdup(item));
			return;
		}
	strv_add(list, item);
}

int reading_variables(struct reading *in, struct json_object *value, bool may_unset, struct strv *out)
{
	if (reading_expect(in, value, json_type_object, "{\"NAME\": \"value\"}") < 0)
		return in->e->code;
	json_object_object_foreach (value, name, member) {
		AUTO_FREE char *text = NULL, *item = NULL;

		if (text_after(name, "//") || (!member && !may_unset))
			continue;
		if (!*name || strchr(name, '='))
			return reading_refuse(in, member ? member : value,
					      "'%.100s' cannot be a variable's name", name);
		text = member ? reading_scalar(in, member) : NULL;
		if (member && !text)
			return in->e->code;
		item = text ? xformat("%s=%s", name, text) : xstrdup(name);
		variables_put(out, item);
	}
	return 0;
}

char *path_tidy(const char *path)
{
	AUTO_STRV struct strv parts = { 0 };
	AUTO_BUF struct buf out = { 0 };

	strv_split(&parts, path, strlen(path), '/');
	for (size_t i = 0; i < parts.n; i++) {
		if (text_is(parts.v[i], ".."))
			buf_cut(&out,
				out.len ? (size_t)((char *)memrchr(out.data, '/', out.len) - out.data) : 0);
		else if (!text_is(parts.v[i], "."))
			buf_printf(&out, "/%s", parts.v[i]);
	}
	return xstrdup(out.len ? out.data : "/");
}

const char *path_under(const char *path, const char *top)
{
	return path_below(path, strcmp(top, "/") == 0 && strcmp(path, "/") != 0 ? "" : top);
}

void text_replace(char **field, char *text)
{
	free(*field);
	*field = text;
}
