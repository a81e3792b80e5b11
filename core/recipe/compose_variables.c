/* compose_variables.c: ${VARIABLES} in Compose files, and env files. */
#include <ctype.h>

#include "recipe/compose_state.h"

enum { NESTING_MAX = 32, VARIABLES_MAX = 1000 };

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

struct expansion {
	struct compose *c;
	struct json_object *near; /* an env file's earlier lines, or NULL */
	struct json_object *value; /* that is being expanded, or NULL */
	const char *at;
	struct err *e;
};

const char *compose_variable(struct compose *c, const char *name)
{
	const char *value = json_get_text(c->dotenv, name);
	AUTO_FREE char *unread = NULL;

	if ((!value || json_get(c->private_names, name)) && c->drawn.n < VARIABLES_MAX &&
	    !strv_has(&c->drawn, name))
		strv_add(&c->drawn, name);
	if (value)
		return value;
	unread = TAKE(c->unread_dotenv);
	if (unread)
		compose_warn(c, "%s", unread);
	c->lookups++;
	if (!strv_has(&c->asked, name)) {
		if (c->asked.n >= VARIABLES_MAX)
			return NULL;
		strv_add(&c->asked, name);
	}
	return c->query->env ? strv_getenv(c->query->env, name) : NULL;
}

static int expand(struct expansion *x, unsigned depth, bool used, struct buf *out);

static int put(struct expansion *x, const char *text, struct buf *out)
{
	if (yaml_spend(&x->c->budget, strlen(text), x->e) < 0)
		return x->e->code;
	buf_puts(out, text);
	return 0;
}

/* At the operator of ${NAME:-text} and its like. */
static int expand_choice(struct expansion *x, unsigned depth, bool used, const char *name, const char *value,
			 struct buf *out)
{
	const bool colon = *x->at == ':', set = value && (*value || !colon);
	const char sign = x->at[colon];
	AUTO_BUF struct buf other = { 0 };

	if (!sign || !strchr("-+?", sign))
		return err_msg(x->e, -EINVAL, "expected }, :-, :+ or :? after ${%.100s", name);
	x->at += colon + 1;
	if (expand(x, depth + 1, used && set == (sign == '+'), &other) < 0)
		return x->e->code;
	if (sign == '?' && !set && used) {
		err_msg(x->e, -EINVAL, "the variable %.100s needs a value%s%s", name, other.len ? ": " : "",
			buf_str(&other));
		compose_defer(x->c, x->value, x->e);
	}
	if (sign == '+')
		return put(x, set ? buf_str(&other) : "", out);
	return put(x, set ? value : sign == '-' ? buf_str(&other) : "", out);
}

/* Just after a dollar sign. Names in a branch that is not used are looked up too, so that the trust question
 * does not depend on the values. */
static int expand_variable(struct expansion *x, unsigned depth, bool used, struct buf *out)
{
	const bool braces = *x->at == '{';
	const char *start = x->at + braces, *value;
	const size_t len = isdigit((unsigned char)*start) ? 0 : strspn(start, NAME_CHARACTERS);
	AUTO_FREE char *name = xstrndup(start, len);

	if (!len && braces)
		return err_msg(x->e, -EINVAL, "expected a variable's name after ${; for a dollar, write $$");
	if (!len) {
		x->at += *x->at == '$';
		return put(x, "$", out);
	}
	x->at = start + len;
	value = json_get_text(x->near, name) ?: compose_variable(x->c, name);
	if (braces && *x->at != '}')
		return expand_choice(x, depth, used, name, value, out);
	x->at += braces;
	if (!value && used && x->c->query->env)
		compose_warn(x->c, "the variable %.100s is not set, so it is empty in the Compose file",
			     name);
	return put(x, value ?: "", out);
}

/* To the end of the text or, below the top, past the closing brace. */
static int expand(struct expansion *x, unsigned depth, bool used, struct buf *out)
{
	size_t open = 0;

	if (depth > NESTING_MAX)
		return err_msg(x->e, -E2BIG, "variables are nested deeper than the limit of %d", NESTING_MAX);
	while (*x->at) {
		const char next = *x->at++;

		open += next == '{';
		if (next == '}' && depth && !open--)
			return 0;
		if (next != '$')
			buf_putc(out, next);
		else if (expand_variable(x, depth, used, out) < 0)
			return x->e->code;
	}
	return depth ? err_msg(x->e, -EINVAL, "a ${ has no closing brace") : 0;
}

static int interpolate_text(struct compose *c, struct json_object *value, struct err *e)
{
	struct expansion x = { .c = c, .value = value, .at = json_object_get_string(value), .e = e };
	struct yaml_origin *origin = yaml_origin(value);
	const size_t lookups = c->lookups;
	AUTO_BUF struct buf out = { 0 };

	if (!strchr(x.at, '$'))
		return 0;
	strv_free(&c->drawn);
	if (expand(&x, 0, true, &out) < 0)
		return yaml_blame(value, e);
	compose_note_private(c, value);
	if (c->lookups != lookups && origin && !origin->written)
		origin->written = xstrdup(json_object_get_string(value));
	json_object_set_string(value, buf_str(&out));
	return 0;
}

int compose_interpolate(struct compose *c, struct json_object *value, struct err *e)
{
	if (json_is(value, string))
		return interpolate_text(c, value, e);
	FOR_ITEMS (item, value)
		if (compose_interpolate(c, item, e) < 0)
			return e->code;
	if (json_is(value, object)) {
		json_object_object_foreach (value, key, member)
			if (!text_after(key, "x-") && compose_interpolate(c, member, e) < 0)
				return e->code;
	}
	return 0;
}

/* Leaves *at after the closing quote, and a dollar that is meant as such doubled. */
static bool read_quoted(const char **at, struct buf *out)
{
	static const char letters[] = "nrt\\\"", meanings[] = "\n\r\t\\\"";
	const char quote = **at, *p = *at + 1;

	for (; *p && *p != quote; p++) {
		const char *escape = *p == '\\' && p[1] && quote == '"' ? strchr(letters, p[1]) : NULL;

		if (escape) {
			buf_putc(out, meanings[escape - letters]);
			p++;
		} else if (*p == '\\' && p[1] == quote) {
			buf_putc(out, *++p);
		} else if (quote == '"' ? *p == '\\' && p[1] == '$' : *p == '$') {
			buf_puts(out, "$$");
			p += quote == '"';
		} else if (*p != '\r' || p[1] != '\n') {
			buf_putc(out, *p);
		}
	}
	*at = p + (*p != '\0');
	return *p;
}

static int read_env_value(struct expansion *x, const char **at, struct buf *out)
{
	AUTO_BUF struct buf text = { 0 };
	const char *p = *at + strspn(*at, " \t");

	if (*p != '"' && *p != '\'') {
		for (; *p && *p != '\n' && !(*p == '#' && text.len && isblank((unsigned char)p[-1])); p++)
			buf_putc(&text, *p);
		buf_trim(&text);
	} else if (!read_quoted(&p, &text)) {
		return err_msg(x->e, -EINVAL, "a quote is not closed");
	}
	*at = p;
	x->at = buf_str(&text);
	return expand(x, 0, true, out);
}

/* The line may hold a secret, so no message quotes it. */
static int read_env_line(struct compose *c, const char **at, bool raw, struct json_object *into,
			 struct err *e)
{
	struct expansion x = { .c = c, .near = into, .e = e };
	const char *p = text_after(*at, "export ") ?: *at, *inherited;
	AUTO_BUF struct buf value = { 0 };
	AUTO_FREE char *name = NULL;

	p += strspn(p, " \t");
	name = xstrndup(p, strspn(p, NAME_CHARACTERS ".-[]"));
	p += strlen(name);
	p += strspn(p, " \t\r");
	if (!*name || !strchr("=:\n", *p))
		return err_msg(e, -EINVAL, "expected NAME=value");
	if (!*p || *p == '\n') {
		inherited = compose_variable(c, name);
		if (inherited)
			json_set_text(into, name, inherited);
		return 0;
	}
	*at = p + 1;
	if (raw)
		buf_add(&value, *at, strcspn(*at, "\r\n"));
	else if (read_env_value(&x, at, &value) < 0)
		return e->code;
	json_set_text(into, name, buf_str(&value));
	return yaml_spend(&c->budget, strlen(name) + value.len, e);
}

int compose_env_text(struct compose *c, const char *name, const char *text, bool raw,
		     struct json_object *into, struct err *e)
{
	for (const char *p = text_after(text, "\xef\xbb\xbf") ?: text;; p = strchrnul(p, '\n')) {
		const char *start = p += strspn(p, " \t\r\n");
		unsigned line = 1, column = 1;

		if (!*p)
			return 0;
		if (*p == '#' || read_env_line(c, &p, raw, into, e) == 0)
			continue;
		for (; text < start; text++) {
			line += *text == '\n';
			column = *text == '\n' ? 1 : column + 1;
		}
		return err_wrap(e, "%s:%u:%u", name, line, column);
	}
}

int compose_load_dotenv(struct compose *c, const char *path, struct err *e)
{
	AUTO_JSON struct json_object *values = json_object_new_object();
	AUTO_BUF struct buf text = { 0 };
	struct stat st;
	int status;

	/* A Python environment may go by this name. */
	if (stat(path, &st) < 0 || S_ISDIR(st.st_mode))
		return 0;
	status = compose_read(c, path, &text, e);
	if (status == -EPERM || status == -EXDEV) {
		free(c->unread_dotenv);
		c->unread_dotenv = xstrdup(e->msg);
		return 0;
	}
	strv_free(&c->drawn);
	if (status < 0 || compose_env_text(c, compose_shown(c, path), buf_str(&text), false, values, e) < 0)
		return e->code;
	json_object_object_foreach (values, name, value) {
		if (json_get(c->dotenv, name))
			continue;
		json_set(c->dotenv, name, json_object_get(value));
		/* Lines may draw on each other, so one private line counts for all. */
		if (status == FILE_INCLUDED || c->drawn.n)
			json_set_bool(c->private_names, name, true);
	}
	return 0;
}
