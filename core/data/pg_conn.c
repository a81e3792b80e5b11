#include "data/pg_conn.h"

#include <endian.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"

enum { PROTOCOL = 3 << 16, HEAD = 5, PIECE = 64 << 10, NOTE_MAX = 1 << 20 };

struct pg_conn {
	int fd, version;
	int64_t deadline;
	bool busy; /* the server has yet to say that it is ready */
	struct buf in;
	size_t used; /* of `in` */
	struct datum *cells;
};

struct message {
	char type, *body;
	size_t len;
};

/* What is sent at login outranks ALTER SYSTEM, ALTER DATABASE and ALTER ROLE. */
static const char *const session[][2] = {
	{ "user", PG_ADMIN },
	{ "role", "none" },
	{ "application_name", "wks" },
	{ "client_encoding", "UTF8" },
	{ "client_min_messages", "error" },
	{ "DateStyle", "ISO,YMD" },
	{ "IntervalStyle", "postgres" },
	{ "TimeZone", "UTC" },
	{ "extra_float_digits", "3" },
	{ "bytea_output", "hex" },
	{ "xmlbinary", "base64" },
	{ "xmloption", "content" },
	{ "lc_monetary", "C" },
	{ "array_nulls", "on" },
	{ "standard_conforming_strings", "on" },
	{ "quote_all_identifiers", "off" },
	{ "transform_null_equals", "off" },
	{ "search_path", "" },
	{ "row_security", "off" },
	{ "default_transaction_isolation", "read committed" },
	{ "default_transaction_read_only", "off" },
	{ "synchronous_commit", "local" },
	{ "statement_timeout", "10min" },
	{ "idle_in_transaction_session_timeout", "0" },
	{ "lock_timeout", "3s" },
	{ "temp_file_limit", "-1" },
	{ "work_mem", "32MB" },
	{ "enable_tidscan", "on" },
	{ "session_preload_libraries", "" },
	{ "local_preload_libraries", "" },
	{ "jit", "off" },
};

static uint32_t number_at(const char *at)
{
	uint32_t n;

	memcpy(&n, at, sizeof(n));
	return be32toh(n);
}

static void put_number(struct buf *b, size_t n, size_t bytes)
{
	while (bytes--)
		buf_putc(b, (char)(n >> 8 * bytes));
}

static void put_text(struct buf *b, const char *s)
{
	buf_add(b, s, strlen(s) + 1);
}

/* The first message of all has no type. */
static void put_message(struct buf *b, char type, const char *body, size_t len)
{
	if (type)
		buf_putc(b, type);
	put_number(b, len + 4, 4);
	buf_add(b, body, len);
}

static int broken(struct pg_conn *c, int code, const char *why, struct err *e)
{
	fd_drop(&c->fd);
	c->used = c->in.len;
	err_msg(e, code, "the server %s", why);
	return code;
}

static int await(struct pg_conn *c, short events, struct err *e)
{
	if (c->fd < 0)
		return err_msg(e, -ENOTCONN, "the connection to the server has ended");
	if (!clock_left(c->deadline) || fd_wait(c->fd, events, clock_left(c->deadline)) <= 0)
		return broken(c, -ETIMEDOUT, "did not answer in time", e);
	return 0;
}

static int transmit(struct pg_conn *c, const struct buf *b, struct err *e)
{
	for (size_t at = 0; at < b->len;) {
		ssize_t n;

		if (await(c, POLLOUT, e) < 0)
			return e->code;
		n = send(c->fd, b->data + at, b->len - at, MSG_NOSIGNAL | MSG_DONTWAIT);
		if (n < 0 && errno != EAGAIN && errno != EINTR)
			return broken(c, -ECONNRESET, "is not running, or closed the connection", e);
		at += n > 0 ? (size_t)n : 0;
	}
	c->busy = true;
	return 0;
}

static int fill(struct pg_conn *c, size_t wanted, struct err *e)
{
	while (c->in.len - c->used < wanted) {
		ssize_t n;

		if (c->used)
			buf_skip(&c->in, c->used);
		c->used = 0;
		if (await(c, POLLIN, e) < 0)
			return e->code;
		n = recv(c->fd, buf_room(&c->in, PIECE), PIECE, MSG_DONTWAIT);
		if (n == 0 || (n < 0 && errno != EAGAIN && errno != EINTR))
			return broken(c, -ECONNRESET, "is not running, or closed the connection", e);
		buf_grew(&c->in, n > 0 ? (size_t)n : 0);
	}
	return 0;
}

static int receive(struct pg_conn *c, struct message *m, struct err *e)
{
	int r;

	*m = (struct message){ 0 };
	r = fill(c, HEAD, e);
	if (r < 0)
		return r;
	m->type = c->in.data[c->used];
	m->len = (uint32_t)(number_at(c->in.data + c->used + 1) - 4);
	if (m->type == 'D' && m->len > PG_ROW_MAX)
		return broken(c, -EFBIG, "sent a row of more than 256 MB", e);
	if (m->type != 'D' && m->len > NOTE_MAX)
		return broken(c, -EPROTO, "does not speak PostgreSQL's protocol", e);
	r = fill(c, HEAD + m->len, e);
	if (r < 0)
		return r;
	m->body = c->in.data + c->used + HEAD;
	c->used += HEAD + m->len;
	if (m->type == 'Z')
		c->busy = false;
	return 0;
}

static int complaint(const struct message *m, struct err *e)
{
	err_msg(e, -EIO, "the server failed, and did not say why");
	for (size_t at = 0; at < m->len && m->body[at];) {
		const char *text = m->body + at + 1;
		const size_t len = strnlen(text, m->len - at - 1);

		if (m->body[at] == 'M')
			err_msg(e, -EIO, "%.*s", (int)len, text);
		at += len + 2;
	}
	return e->code;
}

static void note_version(struct pg_conn *c, const struct message *m)
{
	static const char name[] = "server_version";

	if (m->len > sizeof(name) && memcmp(m->body, name, sizeof(name)) == 0)
		c->version = (int)strtol(m->body + sizeof(name), NULL, 10);
}

static int greet(struct pg_conn *c, const char *database, struct err *e)
{
	AUTO_BUF struct buf body = { 0 }, out = { 0 };
	struct message m;

	put_number(&body, PROTOCOL, 4);
	put_text(&body, "database");
	put_text(&body, database);
	for (size_t i = 0; i < COUNT(session); i++) {
		put_text(&body, session[i][0]);
		put_text(&body, session[i][1]);
	}
	buf_putc(&body, '\0');
	put_message(&out, '\0', body.data, body.len);
	if (transmit(c, &out, e) < 0)
		return e->code;
	while (c->busy) {
		if (receive(c, &m, e) < 0)
			return e->code;
		if (m.type == 'E')
			return complaint(&m, e);
		if (m.type == 'R' && (m.len < 4 || number_at(m.body)))
			return broken(c, -EACCES, "asks for a password: its pg_hba.conf was changed", e);
		if (m.type == 'S')
			note_version(c, &m);
	}
	return 0;
}

struct pg_conn *pg_login(int fd, const char *database, struct err *e)
{
	AUTO_PG struct pg_conn *c = xalloc(sizeof(*c));

	c->fd = fd;
	c->deadline = clock_ms() + PG_LOGIN_MS;
	if (greet(c, database, e) < 0)
		return NULL;
	c->deadline = clock_ms() + PG_PATIENCE_MS;
	/* Older servers would refuse these at login. */
	if (c->version >= 14 &&
	    pg_exec(c,
		    c->version >= 17 ? "SELECT pg_catalog.set_config('idle_session_timeout', '0', false), "
				       "pg_catalog.set_config('transaction_timeout', '0', false)"
				     : "SET idle_session_timeout = 0",
		    NULL, e) < 0)
		return NULL;
	return TAKE(c);
}

void pg_close(struct pg_conn *c)
{
	if (!c)
		return;
	if (c->fd >= 0)
		send(c->fd, "X\0\0\0\4", HEAD, MSG_NOSIGNAL | MSG_DONTWAIT);
	fd_drop(&c->fd);
	buf_free(&c->in);
	free(c->cells);
	free(c);
}

void pg_limit(struct pg_conn *c, int64_t deadline)
{
	c->deadline = deadline;
}

int pg_version(const struct pg_conn *c)
{
	return c->version;
}

/* The server's complaint stands, even if it hangs up afterwards. */
static int fail(struct pg_conn *c, const struct message *error, struct err *e)
{
	struct message m;
	struct err later;

	complaint(error, e);
	while (c->busy)
		if (receive(c, &m, &later) < 0)
			return e->code = -ECONNRESET;
	return -EIO;
}

/* Returns 1 and a row's message, or 0 at the statement's end. */
static int next_row(struct pg_conn *c, struct message *m, struct err *e)
{
	while (c->busy) {
		const int r = receive(c, m, e);

		if (r < 0)
			return r;
		if (m->type == 'E')
			return fail(c, m, e);
		if (m->type == 'D')
			return 1;
	}
	return 0;
}

static int drain(struct pg_conn *c, struct err *e)
{
	struct message m;
	int r;

	while ((r = next_row(c, &m, e)) > 0)
		;
	return r;
}

int pg_query(struct pg_conn *c, const char *sql, const char *const *params, struct err *e)
{
	AUTO_BUF struct buf parse = { 0 }, bind = { 0 }, out = { 0 };
	size_t count = 0;

	if (drain(c, e) < 0)
		return e->code;
	while (params && params[count])
		count++;
	put_text(&parse, "");
	put_text(&parse, sql);
	put_number(&parse, 0, 2);
	put_number(&bind, 0, 4); /* no names, and no formats but text */
	put_number(&bind, count, 2);
	for (size_t i = 0; i < count; i++) {
		put_number(&bind, strlen(params[i]), 4);
		buf_puts(&bind, params[i]);
	}
	put_number(&bind, 0, 2);
	put_message(&out, 'P', parse.data, parse.len);
	put_message(&out, 'B', bind.data, bind.len);
	put_message(&out, 'E', "\0\0\0\0", 5);
	put_message(&out, 'S', "", 0);
	return transmit(c, &out, e);
}

/* Each value moves back into its length's place, which makes room for a NUL. */
static bool split_row(const struct message *m, size_t columns, struct datum *cells)
{
	size_t at = 2;

	if (m->len < at || (size_t)((uint8_t)m->body[0] << 8 | (uint8_t)m->body[1]) != columns)
		return false;
	for (size_t i = 0; i < columns; i++) {
		uint32_t len;
		char *value;

		if (m->len - at < 4)
			return false;
		len = number_at(m->body + at);
		at += 4;
		cells[i] = (struct datum){ 0 };
		if (len == UINT32_MAX)
			continue;
		if (len > m->len - at)
			return false;
		value = memmove(m->body + at - 1, m->body + at, len);
		value[len] = '\0';
		cells[i] = (struct datum){ value, len };
		at += len;
	}
	return at == m->len;
}

int pg_fetch(struct pg_conn *c, size_t columns, const struct datum **row, struct err *e)
{
	struct message m = { 0 };
	const int r = next_row(c, &m, e);

	if (r <= 0)
		return r;
	*row = c->cells = xresize(c->cells, columns + 1, sizeof(*c->cells));
	return split_row(&m, columns, c->cells) ? 1 : broken(c, -EPROTO, "sent a row of the wrong shape", e);
}

int pg_exec(struct pg_conn *c, const char *sql, const char *const *params, struct err *e)
{
	return pg_query(c, sql, params, e) < 0 ? e->code : drain(c, e);
}

int pg_one_row(struct pg_conn *c, const char *sql, const char *const *params, size_t columns,
	       struct strv *out, struct err *e)
{
	const struct datum *row = NULL;
	const int r = pg_query(c, sql, params, e) < 0 ? e->code : pg_fetch(c, columns, &row, e);

	if (r <= 0 || !row)
		return r < 0 ? r : err_msg(e, -EIO, "the server sent no row where one was due");
	for (size_t i = 0; i < columns; i++)
		strv_add(out, row[i].data ? row[i].data : "");
	return drain(c, e);
}
