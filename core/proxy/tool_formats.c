/* tool_formats.c: as much of npm's, pip's and cargo's file formats as it takes to find their mirrors. */
#include <ctype.h>

#include "base/text.h"
#include "proxy/tool_settings.h"

#define BLANKS " \t"

enum { KEYS_MAX = 2000, TABLE_DEPTH_MAX = 4 };

static void split_lines(const char *text, struct strv *out)
{
	if (text_after(text, "\ufeff"))
		text += 3;
	while (*(text += strspn(text, "\r\n"))) {
		size_t len = strcspn(text, "\r\n");

		strv_own(out, xstrndup(text, len));
		text += len;
	}
}

static char *trim(char *text)
{
	size_t len = strlen(text);

	while (len && strchr(BLANKS, text[len - 1]))
		text[--len] = '\0';
	return text + strspn(text, BLANKS);
}

static void set(struct strv *out, const char *key, const char *value)
{
	if (*key && !strchr(key, '=') && out->n < KEYS_MAX)
		strv_setenv(out, key, value);
}

static char *npm_unquote(char *text)
{
	char *close;

	text = trim(text);
	if ((*text == '"' || *text == '\'') && (close = strchr(text + 1, *text))) {
		*close = '\0';
		return text + 1;
	}
	text[strcspn(text, ";#")] = '\0';
	return trim(text);
}

/* ${NAME} stays as it is when NAME is not set; ${NAME?} becomes empty. */
static char *npm_expand(const char *text, const struct strv *env)
{
	struct buf out = { 0 };
	const char *open, *close;

	while (out.len < TOOL_FILE_MAX && (open = strstr(text, "${")) && (close = strchr(open, '}'))) {
		bool optional = close[-1] == '?';
		AUTO_FREE char *name = xstrndup(open + 2, (size_t)(close - open - 2 - optional));
		const char *value = strv_getenv(env, name);

		buf_add(&out, text, (size_t)((value || optional ? open : close + 1) - text));
		buf_puts(&out, value ? value : "");
		text = close + 1;
	}
	buf_puts(&out, text);
	return buf_take(&out);
}

void npmrc_parse(const char *text, const struct strv *env, struct strv *out)
{
	AUTO_STRV struct strv lines = { 0 };

	split_lines(text, &lines);
	for (size_t i = 0; i < lines.n; i++) {
		char *rest = trim(lines.v[i]), *key = npm_unquote(strsep(&rest, "="));
		AUTO_FREE char *value = NULL;

		/* What follows a section's head is no longer a setting of npm's. */
		if (*key == '[' && !rest)
			return;
		if (!rest || !(text_is(key, "registry") || text_is(key, "prefix") ||
			       text_is(key, "globalconfig") || (*key == '@' && text_ends(key, ":registry"))))
			continue;
		value = npm_expand(npm_unquote(rest), env);
		set(out, key, value);
	}
}

static void pip_key(const char *section, const char *name, struct buf *out)
{
	buf_printf(out, "%s.", section);
	for (name += text_after(name, "--") ? 2 : 0; *name; name++)
		buf_putc(out, (char)(*name == '_' ? '-' : tolower((unsigned char)*name)));
}

void pip_conf_parse(const char *text, struct strv *out)
{
	AUTO_BUF struct buf key = { 0 }, value = { 0 };
	AUTO_STRV struct strv lines = { 0 };
	const char *section = "";
	size_t key_indent = 0;

	split_lines(text, &lines);
	for (size_t i = 0; i < lines.n; i++) {
		size_t indent = strspn(lines.v[i], BLANKS);
		char *line = trim(lines.v[i]), *name;

		if (!*line || *line == '#' || *line == ';')
			continue;
		if (key.len && indent > key_indent) {
			buf_printf(&value, "%s%s", value.len ? " " : "", line);
			continue;
		}
		set(out, buf_str(&key), buf_str(&value));
		buf_cut(&key, 0);
		buf_cut(&value, 0);
		if (*line == '[') {
			line++;
			section = strsep(&line, "]");
			continue;
		}
		name = trim(strsep(&line, "=:"));
		if (line) {
			pip_key(section, name, &key);
			buf_puts(&value, trim(line));
			key_indent = indent;
		}
	}
	set(out, buf_str(&key), buf_str(&value));
}

/* These three read from `at` and return where they stopped, or NULL for what they do not understand. */

static const char *toml_string(const char *at, struct buf *out)
{
	const char *close = *at == '"' || *at == '\'' ? strchr(at + 1, *at) : NULL;

	if (!close)
		return NULL;
	buf_add(out, at + 1, (size_t)(close - at - 1));
	return close + 1;
}

static const char *toml_key(const char *at, struct buf *out)
{
	for (;; at++) {
		if (out->len)
			buf_putc(out, '.');
		at += strspn(at, BLANKS);
		if (*at == '"' || *at == '\'')
			at = toml_string(at, out);
		else
			while (isalnum((unsigned char)*at) || *at == '-' || *at == '_')
				buf_putc(out, *at++);
		if (!at)
			return NULL;
		at += strspn(at, BLANKS);
		if (*at != '.')
			return at;
	}
}

static const char *toml_pair(const char *at, const char *table, int depth, struct strv *out)
{
	AUTO_BUF struct buf key = { 0 }, value = { 0 };

	buf_puts(&key, table);
	at = toml_key(at, &key);
	if (!at || *at != '=')
		return NULL;
	at += 1 + strspn(at + 1, BLANKS);
	if (*at == '{' && depth < TABLE_DEPTH_MAX) {
		do
			at = toml_pair(at + 1, buf_str(&key), depth + 1, out);
		while (at && *at == ',');
		at = at && *at == '}' ? at + 1 : NULL;
	} else if (*at == '"' || *at == '\'') {
		at = toml_string(at, &value);
		if (at)
			set(out, buf_str(&key), buf_str(&value));
	} else {
		at += strcspn(at, ",}");
	}
	return at ? at + strspn(at, BLANKS) : NULL;
}

void cargo_toml_parse(const char *text, struct strv *out)
{
	AUTO_STRV struct strv lines = { 0 };
	AUTO_BUF struct buf table = { 0 };

	split_lines(text, &lines);
	for (size_t i = 0; i < lines.n; i++) {
		const char *line = trim(lines.v[i]);

		if (*line == '[') {
			buf_cut(&table, 0);
			toml_key(line + strspn(line, "["), &table);
		} else {
			toml_pair(line, buf_str(&table), 0, out);
		}
	}
}
