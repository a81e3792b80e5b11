#include <ctype.h>
#include <errno.h>

#include "base/text.h"
#include "data/import.h"

static int refuse(struct err *e)
{
	return err_msg(
		e, -EINVAL,
		"cannot read the URL; write @, /, ?, # and %% within its parts as %%40, %%2F, %%3F, %%23 and "
		"%%25");
}

static int decode(const char *at, const char *end, char **out, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };

	for (; at < end; at++) {
		char c = *at;

		if (c == '%') {
			if (end - at < 3 || !isxdigit((unsigned char)at[1]) ||
			    !isxdigit((unsigned char)at[2]))
				return refuse(e);
			c = (char)strtol((char[]){ at[1], at[2], 0 }, NULL, 16);
			at += 2;
		}
		if (!c)
			return refuse(e);
		buf_putc(&text, c);
	}
	free(*out);
	*out = buf_take(&text);
	return 0;
}

static int read_login(const char *at, const char *end, struct import_url *out, struct buf *bare,
		      struct err *e)
{
	const char *colon = memchr(at, ':', (size_t)(end - at)), *user_end = colon ?: end;

	if (memchr(at, '@', (size_t)(user_end - at)))
		return refuse(e);
	if (user_end > at)
		buf_printf(bare, "%.*s@", (int)(user_end - at), at);
	if (user_end > at && decode(at, user_end, &out->user, e) < 0)
		return e->code;
	return colon ? decode(colon + 1, end, &out->password, e) : 0;
}

static int read_query(const char *query, struct import_url *out, struct buf *bare, struct err *e)
{
	AUTO_STRV struct strv items = { 0 };
	char between = '?';

	strv_split(&items, query, strlen(query), '&');
	for (size_t i = 0; i < items.n; i++) {
		const char *equals = strchr(items.v[i], '=');
		AUTO_FREE char *key = NULL;

		if (!equals || decode(items.v[i], equals, &key, e) < 0)
			return refuse(e);
		if (text_is(key, "sslpassword") || text_is(key, "oauth_client_secret"))
			return err_msg(e, -EINVAL,
				       "%s would show in the list of processes; put it in ~/.pg_service.conf",
				       key);
		if (text_is(key, "password")) {
			if (decode(equals + 1, strchr(equals, '\0'), &out->password, e) < 0)
				return e->code;
		} else if (!text_is(key, "schema")) { /* Prisma's, which libpq refuses */
			buf_printf(bare, "%c%s", between, items.v[i]);
			between = '&';
		}
	}
	return 0;
}

static void split_address(const char *at, const char *end, struct import_url *out)
{
	const char *bracket = *at == '[' ? memchr(at, ']', (size_t)(end - at)) : NULL, *rest = bracket ?: at;
	const char *colon = memchr(rest, ':', (size_t)(end - rest));

	out->host = bracket ? xstrndup(at + 1, (size_t)(bracket - at - 1))
			    : xstrndup(at, (size_t)((colon ?: end) - at));
	out->port = colon ? xstrndup(colon + 1, (size_t)(end - colon - 1)) : xstrdup("");
}

int import_url_parse(const char *text, struct import_url *out, struct err *e)
{
	const char *postgres = text_after(text, "postgres://") ?: text_after(text, "postgresql://");
	const char *at = postgres ?: text_after(text, "redis://") ?: text_after(text, "rediss://");
	const char *end, *login, *query;
	AUTO_BUF struct buf bare = { 0 };
	uint64_t port;

	*out = (struct import_url){ .engine = postgres ? &engine_postgres : &engine_redis,
				    .tls = text_after(text, "rediss:") };
	if (!at)
		return err_msg(e, -EINVAL, "the URL must start with postgres://, redis:// or rediss://");
	if (strlen(text) > IMPORT_URL_MAX)
		return err_msg(e, -E2BIG, "the URL is longer than the limit of %d bytes", IMPORT_URL_MAX);
	end = at + strcspn(at, "/?");
	query = strchrnul(end, '?');
	/* A password with a bare slash in it would pass for a port and a path. */
	if (strchr(end, '@'))
		return refuse(e);
	login = memrchr(at, '@', (size_t)(end - at));
	buf_add(&bare, text, (size_t)(at - text));
	if (login && read_login(at, login, out, &bare, e) < 0)
		return e->code;
	at = login ? login + 1 : at;
	buf_add(&bare, at, (size_t)(query - at));
	split_address(at, end, out);
	out->path = xstrndup(end, (size_t)(query - end));
	if (*out->port && !(postgres && strchr(out->port, ',')) && !parse_count(out->port, UINT16_MAX, &port))
		return err_msg(e, -EINVAL, "the URL's port is no number up to 65535");
	if (*query && read_query(query + 1, out, &bare, e) < 0)
		return e->code;
	/* As redis-cli reads it, a login with no colon is a password. */
	if (!postgres && !out->password)
		out->password = TAKE(out->user);
	out->bare = postgres ? buf_take(&bare) : NULL;
	return 0;
}

void import_url_free(struct import_url *url)
{
	free(url->bare);
	free(url->password);
	free(url->user);
	free(url->host);
	free(url->port);
	free(url->path);
	*url = (struct import_url){ 0 };
}
