#include "config/rule.h"

#include <ctype.h>
#include <errno.h>
#include <strings.h>

#include "base/text.h"

#define BLANKS " \t"

const char *const preset_names[PRESET_COUNT + 1] = {
	[PRESET_APT] = "@apt",
	[PRESET_NPM] = "@npm",
	[PRESET_PYPI] = "@pypi",
	[PRESET_GO] = "@go",
	[PRESET_CRATES] = "@crates",
	[PRESET_GITHUB] = "@github",
	[PRESET_ANTHROPIC] = "@anthropic",
	[PRESET_OPENAI] = "@openai",
	[PRESET_GEMINI] = "@gemini",
	[PRESET_MODELS] = "@models",
};

static int read_preset(const char *word, struct rule *out, struct err *e)
{
	const char *near = text_nearest(word, preset_names);
	AUTO_STRV struct strv names = { 0 };
	AUTO_FREE char *all = NULL;

	out->kind = RULE_PRESET;
	for (out->preset = PRESET_APT; out->preset < PRESET_COUNT; out->preset++)
		if (strcasecmp(word, preset_names[out->preset]) == 0)
			return 0;
	if (near)
		return err_msg(e, -EINVAL, "there is no such preset; did you mean '%s'?", near);
	strv_add_all(&names, preset_names);
	all = strv_join(&names, " ");
	return err_msg(e, -EINVAL, "there is no such preset; choose from %s", all);
}

static int read_method(const char *word, size_t len, struct rule *out, struct err *e)
{
	if (len == 1 && *word == '*')
		return 0;
	for (size_t i = 0; i < len; i++) {
		if (i == RULE_METHOD_MAX || (!isalpha((unsigned char)word[i]) && word[i] != '-'))
			return err_msg(e, -EINVAL,
				       "only one method, such as GET, may stand before the host; give each "
				       "host and method a rule of its own");
		out->method[i] = (char)toupper((unsigned char)word[i]);
	}
	return 0;
}

static int read_wildcard(const char *name, struct rule *out, struct err *e)
{
	size_t label = strcspn(name, ".");
	AUTO_FREE char *sample = xstrdup(name);
	struct address address;

	out->kind = RULE_WILDCARD;
	if (strchr(name + label, '*'))
		return err_msg(
			e, -EINVAL,
			"* may stand only in the first label, as in *.example.com; for addresses, write "
			"a range such as 10.0.0.0/8");
	for (size_t i = 0; i < label; i++) {
		if (name[i] & 0x80)
			return err_msg(e, -EINVAL, "a label with * must be ASCII");
		if (name[i] == '*')
			sample[i] = 'z';
	}
	if (!host_normalise(sample, out->host) || address_parse(out->host, &address))
		return err_msg(e, -EINVAL, "'%.300s' is not a pattern of host names", name);
	for (size_t i = 0; i < label; i++)
		if (name[i] == '*')
			out->host[i] = '*';
	return 0;
}

static int read_host(char *text, struct rule *out, struct err *e)
{
	if (host_cut_port(text, &out->port, e) < 0)
		return e->code;
	if (strchr(text, '*'))
		return read_wildcard(text, out, e);
	if (strchr(text, ','))
		return err_msg(e, -EINVAL, "give each host a rule of its own");
	if (!host_normalise(text, out->host))
		return err_msg(e, -EINVAL, "expected a host name or an address, as in example.com:443");
	out->kind = address_parse(out->host, &out->address) ? RULE_ADDRESS : RULE_NAME;
	out->bits = 128;
	return 0;
}

static int read_range(const char *digits, struct rule *out, struct err *e)
{
	unsigned most = address_is_v4(&out->address) ? 32 : 128;
	uint64_t bits;

	if (!parse_count(digits, most, &bits))
		return err_msg(e, -EINVAL, "a range has at most %u bits; for a path, put a port before it",
			       most);
	out->bits = 128 - most + (unsigned)bits;
	for (unsigned bit = out->bits; bit < 128; bit++)
		if (out->address.bytes[bit / 8] & 0x80 >> bit % 8)
			return err_msg(
				e, -EINVAL,
				"a range starts at its first address, as in 10.0.0.0/8; for a path, put "
				"a port before it");
	return 0;
}

static int read_path(const char *path, struct rule *out, struct err *e)
{
	AUTO_STRV struct strv parts = { 0 };

	if (strpbrk(path, "?#"))
		return err_msg(e, -EINVAL, "rules do not look at the query; end the path before ? or #");
	strv_split(&parts, path, strlen(path), '/');
	if (strv_has(&parts, ".") || strv_has(&parts, "..") || strstr(path, "//") || strpbrk(path, "\\;"))
		return err_msg(e, -EINVAL, "write the path without '.', '..', '//', '\\' and ';'");
	memcpy(out->path, path, strlen(path) + 1);
	return 0;
}

static int read_place(const char *text, struct rule *out, struct err *e)
{
	uint16_t implied = strncasecmp(text, "https://", 8) == 0  ? 443
			   : strncasecmp(text, "http://", 7) == 0 ? 80
								  : 0;
	const char *start = implied ? strchr(text, ':') + 3 : text, *path = start + strcspn(start, "/?#");
	AUTO_FREE char *host = xstrndup(start, (size_t)(path - start));

	if (text_ends(host, ":") && text_after(path, "//"))
		return err_msg(e, -EINVAL, "leave out the scheme and write HOST:PORT");
	if (read_host(host, out, e) < 0)
		return e->code;
	if (!out->port)
		out->port = implied;
	if (out->kind == RULE_ADDRESS && !out->port && *path == '/' && path[1] &&
	    !path[1 + strspn(path + 1, "0123456789")])
		return read_range(path + 1, out, e);
	/* Browsers add this slash to the name of a site. */
	return read_path(implied && text_is(path, "/") ? "" : path, out, e);
}

static int read_rule(const char *text, struct rule *out, struct err *e)
{
	size_t first = strcspn(text, BLANKS);
	const char *rest = text + first + strspn(text + first, BLANKS);

	for (const char *c = text; *c; c++)
		if (iscntrl((unsigned char)*c) && *c != '\t')
			return err_msg(e, -EINVAL, "it holds a control character");
	if (*text == '@' && !*rest && !strpbrk(text, ",:/"))
		return read_preset(text, out, e);
	if (*text == '@' || *rest == '@')
		return err_msg(e, -EINVAL, "a preset stands alone; give each a rule of its own");
	if (!*rest)
		return read_place(text, out, e);
	if (read_method(text, first, out, e) < 0)
		return e->code;
	if (strpbrk(rest, BLANKS))
		return err_msg(e, -EINVAL,
			       "expected [METHOD ]HOST[:PORT][/PATH]; write a space in a path as %%20");
	return read_place(rest, out, e);
}

int rule_parse(const char *text, struct rule *out, struct err *e)
{
	AUTO_BUF struct buf trimmed = { 0 };
	const char *host, *at;

	*out = (struct rule){ 0 };
	if (strnlen(text, RULE_MAX + 1) > RULE_MAX)
		return err_msg(e, -E2BIG, "a rule is longer than the limit of %d bytes", RULE_MAX);
	buf_puts(&trimmed, text + strspn(text, BLANKS));
	buf_trim(&trimmed);
	text = buf_str(&trimmed);
	host = strstr(text, "://") ? strstr(text, "://") + 3 : text;
	at = memchr(host, '@', strcspn(host, "/"));
	/* It may hold a password, so it is not quoted. */
	if (at && at > host && !strchr(BLANKS ",", at[-1]))
		return err_msg(e, -EINVAL, "a rule cannot hold a login; remove the part up to @");
	return read_rule(text, out, e) < 0 ? err_wrap(e, "'%.300s' is not a rule", text) : 0;
}

static int read_end(const char *text, size_t len, char host[HOST_MAX + 1], uint16_t *port, struct err *e)
{
	size_t blanks = min_size(strspn(text, BLANKS), len);
	AUTO_BUF struct buf end = { 0 };

	buf_add(&end, text + blanks, len - blanks);
	buf_trim(&end);
	if (strpbrk(buf_str(&end), "/@"))
		return err_msg(e, -EINVAL, "each end of a route is HOST:PORT, with no scheme, login or path");
	if (host_port_parse(buf_str(&end), host, port, e) < 0)
		return e->code;
	if (!*port)
		return err_msg(e, -EINVAL,
			       "'%s' needs a port, as in \"warehouse.test:8123\": \"127.0.0.1:8123\"",
			       buf_str(&end));
	return 0;
}

int route_parse(const char *text, struct route *out, struct err *e)
{
	const char *equals = strchr(text, '=');
	struct address address;

	*out = (struct route){ 0 };
	if (!equals)
		return err_msg(e, -EINVAL,
			       "expected pairs such as { \"warehouse.test:8123\": \"127.0.0.1:8123\" }");
	if (read_end(text, (size_t)(equals - text), out->name, &out->name_port, e) < 0 ||
	    read_end(equals + 1, strlen(equals + 1), out->host, &out->port, e) < 0)
		return e->code;
	if (address_parse(out->name, &address) ||
	    (text_is(out->name, "localhost") && !strcasestr(text, HOST_ALIAS)))
		return err_msg(e, -EINVAL,
			       "a route starts at a name for use inside, such as warehouse.test, not at '%s'",
			       out->name);
	return 0;
}
