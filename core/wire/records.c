#include "wire/records.h"

#include <poll.h>
#include <string.h>

#include "base/clock.h"
#include "base/fs.h"

enum { CHUNK_HEAD = 4, CHUNK_ROOM_MIN = 32 * 1024 };
#define BODY_GIVEN_UP UINT32_MAX

static void number_put(char *at, size_t width, uint64_t value)
{
	for (size_t i = 0; i < width; i++)
		at[i] = (char)(uint8_t)(value >> 8 * i);
}

static uint64_t number_get(const char *at, size_t width)
{
	uint64_t value = 0;

	for (size_t i = 0; i < width; i++)
		value |= (uint64_t)(uint8_t)at[i] << 8 * i;
	return value;
}

void records_open(struct records *s, int fd, int timeout_ms)
{
	*s = (struct records){
		.fd = fd,
		.timeout_ms = timeout_ms,
		.in = xresize(NULL, RECORD_BUFFER, 1),
		.out = xresize(NULL, RECORD_BUFFER, 1),
	};
	if (timeout_ms >= 0)
		fd_nonblock(fd);
}

void records_close(struct records *s)
{
	free(TAKE(s->in));
	free(TAKE(s->out));
}

int records_break(struct records *s, int code)
{
	if (!s->broken)
		s->broken = code;
	return s->broken;
}

static int await_peer(struct records *s, short events)
{
	const int64_t since = clock_ms();
	int r;

	if (s->waiters)
		++*s->waiters;
	r = fd_wait(s->fd, events, s->timeout_ms);
	if (s->waiters)
		--*s->waiters;
	s->behind_ms += clock_ms() - since;
	return s->timeout_ms >= 0 && s->behind_ms > (int64_t)s->timeout_ms * RECORD_TIMEOUTS_BEHIND ? -ETIME
												    : r;
}

/* After a failed read or write: waits if that can help, and otherwise breaks the stream. */
static void recover(struct records *s, short events)
{
	int r = errno == EINTR ? 1 : errno == EAGAIN ? await_peer(s, events) : -errno;

	if (r <= 0)
		records_break(s, r ? r : -ETIMEDOUT);
}

int records_flush(struct records *s)
{
	for (size_t at = 0; !s->broken && at < s->out_len;) {
		ssize_t n = write(s->fd, s->out + at, s->out_len - at);

		if (n < 0)
			recover(s, POLLOUT);
		else
			at += (size_t)n;
	}
	s->out_len = 0;
	s->flushes++;
	s->behind_ms = 0;
	return s->broken;
}

static char *room(struct records *s, size_t len)
{
	if (RECORD_BUFFER - s->out_len < len)
		records_flush(s);
	return s->out + s->out_len;
}

int records_put(struct records *s, enum record_type type, const struct entry *entry)
{
	size_t len = strlen(entry->path);
	char *at;

	if (len >= PATH_MAX)
		return records_break(s, -ENAMETOOLONG);
	at = room(s, RECORD_HEAD + len);
	number_put(at, 1, type);
	number_put(at + 1, 1, entry->kind);
	number_put(at + 2, 2, entry->mode & 0777);
	number_put(at + 4, 4, len);
	number_put(at + 8, 8, (uint64_t)entry->mtime);
	number_put(at + 16, 8, entry->size);
	memcpy(at + RECORD_HEAD, entry->path, len);
	s->out_len += RECORD_HEAD + len;
	return s->broken;
}

int records_put_text(struct records *s, enum record_type type, const char *text)
{
	return records_put(s, type, &(struct entry){ .path = text });
}

static void close_chunk(struct records *s, size_t len)
{
	number_put(s->out + s->out_len, CHUNK_HEAD, len);
	s->out_len += CHUNK_HEAD + len;
}

int records_put_body(struct records *s, const void *data, size_t len)
{
	for (size_t done = 0; !s->broken && done < len;) {
		char *at = room(s, CHUNK_ROOM_MIN);
		size_t n = min_size(len - done, RECORD_BUFFER - CHUNK_HEAD - s->out_len);

		memcpy(at + CHUNK_HEAD, (const char *)data + done, n);
		close_chunk(s, n);
		done += n;
	}
	return records_end_body(s, true);
}

ssize_t records_put_chunk(struct records *s, int fd, uint64_t most)
{
	char *at = room(s, CHUNK_ROOM_MIN);
	ssize_t n;

	if (s->broken)
		return s->broken;
	n = fd_read_some(fd, at + CHUNK_HEAD, min_size(most, RECORD_BUFFER - CHUNK_HEAD - s->out_len));
	if (n > 0)
		close_chunk(s, (size_t)n);
	return n;
}

int records_end_body(struct records *s, bool whole)
{
	number_put(room(s, CHUNK_HEAD), CHUNK_HEAD, whole ? 0 : BODY_GIVEN_UP);
	s->out_len += CHUNK_HEAD;
	return s->broken;
}

/* Makes len bytes, no more than the buffer holds, readable at s->in + s->in_at. */
static int need(struct records *s, size_t len)
{
	if (s->in_end - s->in_at >= len)
		return s->broken;
	memmove(s->in, s->in + s->in_at, s->in_end - s->in_at);
	s->in_end -= s->in_at;
	s->in_at = 0;
	while (!s->broken && s->in_end < len) {
		ssize_t n = read(s->fd, s->in + s->in_end, RECORD_BUFFER - s->in_end);

		if (n < 0)
			recover(s, POLLIN);
		else if (n == 0)
			records_break(s, -ECONNRESET);
		else
			s->in_end += (size_t)n;
		if (n > 0)
			s->behind_ms -= n / RECORD_BYTES_PER_MS;
	}
	return s->broken;
}

int records_get(struct records *s, struct record *out)
{
	uint64_t type, kind, len;
	const char *at;

	*out = (struct record){ .entry.path = "" };
	if (need(s, RECORD_HEAD) < 0)
		return s->broken;
	at = s->in + s->in_at;
	type = number_get(at, 1);
	kind = number_get(at + 1, 1);
	len = number_get(at + 4, 4);
	if (type < RECORD_STORE || type > RECORD_STORE_AS || kind > ENTRY_FRESH_DIR || len >= PATH_MAX)
		return records_break(s, -EBADMSG);
	if (need(s, RECORD_HEAD + len) < 0)
		return s->broken;
	at = s->in + s->in_at;
	if (memchr(at + RECORD_HEAD, 0, len))
		return records_break(s, -EBADMSG);
	memcpy(s->text, at + RECORD_HEAD, len);
	s->text[len] = '\0';
	s->in_at += RECORD_HEAD + len;
	out->type = (enum record_type)type;
	out->entry = (struct entry){
		.kind = (enum entry_kind)kind,
		.mode = (mode_t)number_get(at + 2, 2) & 0777,
		.mtime = (int64_t)number_get(at + 8, 8),
		.size = number_get(at + 16, 8),
		.path = s->text,
	};
	return 0;
}

ssize_t records_get_piece(struct records *s, const char **data)
{
	size_t len;

	*data = "";
	if (!s->in_body)
		return s->broken;
	if (!s->chunk_left) {
		if (need(s, CHUNK_HEAD) < 0)
			return s->broken;
		len = number_get(s->in + s->in_at, CHUNK_HEAD);
		s->in_at += CHUNK_HEAD;
		if (len == 0 || len == BODY_GIVEN_UP) {
			s->in_body = false;
			return len ? -ECANCELED : 0;
		}
		if (len > RECORD_BUFFER)
			return records_break(s, -EBADMSG);
		s->chunk_left = (uint32_t)len;
	}
	if (need(s, 1) < 0)
		return s->broken;
	len = min_size(s->chunk_left, s->in_end - s->in_at);
	*data = s->in + s->in_at;
	s->in_at += len;
	s->chunk_left -= (uint32_t)len;
	return (ssize_t)len;
}

bool records_waiting(const struct records *s)
{
	return s->in_at < s->in_end || fd_wait(s->fd, POLLIN, 0) != 0;
}
