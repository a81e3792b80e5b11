#include "proxy/secret_store.h"

#include <ctype.h>
#include <fnmatch.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "config/jsonc.h"
#include "proxy/policy.h"

enum { FORMAT_VERSION = 1 };

static const char *const source_names[] = { "env", "file", "command" };

void secret_free(struct secret *s)
{
	free(s->name);
	free(s->from);
	free(s->member);
	strv_free(&s->hosts);
	*s = (struct secret){ 0 };
}

const char *secret_source_name(enum secret_source source)
{
	return source_names[source];
}

static bool is_variable_name(const char *name)
{
	size_t len = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_");

	return len > 0 && len <= SECRET_NAME_MAX && !name[len] && !isdigit((unsigned char)name[0]);
}

/* A bad name is not quoted, since it may be a value that was pasted in the wrong place. */
static int check_name(const char *name, struct err *e)
{
	if (is_variable_name(name))
		return 0;
	return err_msg(
		e, -EINVAL,
		"a secret is named like a variable, such as GH_TOKEN: up to %d letters, digits and '_'",
		SECRET_NAME_MAX);
}

/* Cuts HOST[:PORT] in two. The port is 0 if there is none. */
static bool split_port(const char *text, char host[HOST_MAX + 1], uint64_t *port)
{
	const char *colon = strrchr(text, ':'), *end = text + strlen(text);

	*port = 0;
	if (colon && (strchr(text, ':') == colon || colon[-1] == ']')) {
		if (!parse_count(colon + 1, UINT16_MAX, port) || *port == 0)
			return false;
		end = colon;
	}
	if (text[0] == '[' && end[-1] == ']') {
		text++;
		end--;
	}
	if (end - text > HOST_MAX)
		return false;
	*(char *)mempcpy(host, text, (size_t)(end - text)) = '\0';
	return true;
}

static bool normalise_pattern(const char *host, struct buf *out)
{
	size_t label = strcspn(host, ".");
	char normal[HOST_MAX + 1];

	if (!memchr(host, '*', label)) {
		if (!host_normalise(host, normal))
			return false;
		buf_printf(out, strchr(normal, ':') ? "[%s]" : "%s", normal);
		return true;
	}
	for (size_t i = 0; i < label; i++) {
		if (!isalnum((unsigned char)host[i]) && !strchr("*-_", host[i]))
			return false;
		buf_putc(out, (char)tolower((unsigned char)host[i]));
	}
	if (!host[label] || !host_normalise(host + label + 1, normal) ||
	    !normal[strspn(normal, "0123456789.")] || strchr(normal, ':'))
		return false;
	buf_printf(out, ".%s", normal);
	return true;
}

int secret_add_host(struct secret *s, const char *text, struct err *e)
{
	AUTO_BUF struct buf pattern = { 0 };
	char host[HOST_MAX + 1];
	uint64_t port;

	if (strpbrk(text, "/@ ") || !split_port(text, host, &port) || !normalise_pattern(host, &pattern))
		return err_msg(
			e, -EINVAL,
			"'%.300s' is not a host; write HOST or HOST:PORT with no scheme or path, such as "
			"api.github.com or *.example.com:8443",
			text);
	if (port)
		buf_printf(&pattern, ":%u", (unsigned)port);
	if (strv_has(&s->hosts, pattern.data))
		return 0;
	if (s->hosts.n == SECRET_HOSTS_MAX)
		return err_msg(e, -E2BIG, "a secret can have at most %d hosts", SECRET_HOSTS_MAX);
	strv_add(&s->hosts, pattern.data);
	return 0;
}

/* A `*` stays within the first label. */
static bool pattern_covers(const char *pattern, const char *host)
{
	if (!strchr(pattern, '*'))
		return text_is(pattern, host);
	return text_is(strchr(pattern, '.'), strchr(host, '.')) && fnmatch(pattern, host, 0) == 0;
}

bool secret_binds(const struct secret *s, const char *host, uint16_t port)
{
	for (size_t i = 0; i < s->hosts.n; i++) {
		char pattern[HOST_MAX + 1];
		uint64_t only;

		if (split_port(s->hosts.v[i], pattern, &only) && (!only || only == port) &&
		    pattern_covers(pattern, host))
			return true;
	}
	return false;
}

bool secret_same(const struct secret *a, const struct secret *b)
{
	for (size_t i = 0; i < a->hosts.n; i++)
		if (!strv_has(&b->hosts, a->hosts.v[i]))
			return false;
	return a->hosts.n == b->hosts.n && a->source == b->source && text_is(a->from, b->from);
}

int secret_check(const struct secret *s, struct err *e)
{
	if (check_name(s->name, e) < 0)
		return e->code;
	if (s->hosts.n == 0)
		return err_msg(e, -EINVAL, "a secret needs at least one host");
	if (!s->from || !s->from[0] || strlen(s->from) > SECRET_FROM_MAX ||
	    !utf8_valid(s->from, strlen(s->from)))
		return err_msg(e, -EINVAL, "a secret's source must be UTF-8 text of 1 to %d bytes",
			       SECRET_FROM_MAX);
	if (s->source == SECRET_FROM_ENV && !is_variable_name(s->from))
		return err_msg(e, -EINVAL,
			       "the source must be a variable's name, with no '$', and not its value");
	if (s->source == SECRET_FROM_FILE && s->from[0] != '/')
		return err_msg(e, -EINVAL, "the path of a secret's file must be absolute");
	return 0;
}

char *secret_path(const char *name)
{
	AUTO_FREE char *relative = xformat("secrets/%s.json", name);

	return place_path(PLACE_CONFIG, relative);
}

int secret_names(struct strv *out, struct err *e)
{
	AUTO_FREE char *dir = place_path(PLACE_CONFIG, "secrets");
	AUTO_STRV struct strv files = { 0 };
	int r = dir_list(AT_FDCWD, dir, &files);

	if (r < 0 && r != -ENOENT)
		return err_set(e, r, "list %s", dir);
	for (size_t i = 0; i < files.n; i++) {
		if (!text_ends(files.v[i], ".json"))
			continue;
		*strrchr(files.v[i], '.') = '\0';
		if (is_variable_name(files.v[i]))
			strv_add(out, files.v[i]);
	}
	strv_sort(out);
	return 0;
}

int secret_save(const struct secret *s, struct err *e)
{
	AUTO_JSON struct json_object *json = json_object_new_object();
	AUTO_FREE char *dir = secret_check(s, e) < 0 ? NULL : place_dir(PLACE_CONFIG, "secrets", e);
	AUTO_FREE char *path = secret_path(s->name);
	AUTO_BUF struct buf text = { 0 };

	if (!dir)
		return e->code;
	json_set_int(json, "version", FORMAT_VERSION);
	json_set_list(json, "hosts", &s->hosts);
	json_set_text(json, "source", secret_source_name(s->source));
	json_set_text(json, "from", s->from);
	buf_printf(&text, "%s\n", json_text(json));
	return file_replace(AT_FDCWD, path, text.data, text.len, 0600, e);
}

static int no_such_secret(const char *name, struct err *e)
{
	AUTO_STRV struct strv names = { 0 };
	const char *near = secret_names(&names, e) < 0 ? NULL : text_nearest(name, strv_items(&names));

	if (near)
		return err_msg(e, -ENOENT, "there is no secret %s; did you mean %s?", name, near);
	return err_msg(e, -ENOENT,
		       "there is no secret %s; 'wks secret ls' lists them, and 'wks secret add' makes one",
		       name);
}

static int from_json(struct json_object *json, struct secret *out, struct err *e)
{
	AUTO_STRV struct strv hosts = { 0 };
	const char *from = json_get_text(json, "from");
	size_t source = 0;

	if (json_get_int(json, "version") != FORMAT_VERSION)
		return err_msg(e, -EINVAL, "this wks reads only version %d of the format", FORMAT_VERSION);
	while (source < COUNT(source_names) && !text_is(source_names[source], json_get_text(json, "source")))
		source++;
	if (source == COUNT(source_names))
		return err_msg(e, -EINVAL, "\"source\" must be env, file or command");
	out->source = (enum secret_source)source;
	out->from = from ? xstrdup(from) : NULL;
	json_get_list(json, "hosts", &hosts);
	for (size_t i = 0; i < hosts.n; i++)
		if (secret_add_host(out, hosts.v[i], e) < 0)
			return e->code;
	return secret_check(out, e);
}

int secret_load(const char *name, struct secret *out, struct err *e)
{
	AUTO_FREE char *path = secret_path(name);
	AUTO_BUF struct buf text = { 0 };
	AUTO_JSON struct json_object *json = NULL;

	*out = (struct secret){ 0 };
	if (check_name(name, e) < 0)
		return e->code;
	if (file_read(AT_FDCWD, path, JSONC_SIZE_MAX, &text, e) < 0)
		return e->code == -ENOENT ? no_such_secret(name, e) : e->code;
	if (jsonc_parse(path, buf_str(&text), text.len, NULL, &json, e) == 0) {
		out->name = xstrdup(name);
		if (from_json(json, out, e) == 0)
			return 0;
		secret_free(out);
		err_wrap(e, "%s", path);
	}
	return err_wrap(e, "secret %s must be added again", name);
}

int secret_remove(const char *name, struct err *e)
{
	AUTO_FREE char *path = secret_path(name);

	if (check_name(name, e) < 0)
		return e->code;
	if (unlink(path) == 0)
		return 0;
	return errno == ENOENT ? no_such_secret(name, e) : err_set(e, -errno, "remove %s", path);
}
