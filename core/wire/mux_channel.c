#include "wire/mux_channel.h"

#include <endian.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/fs.h"

enum { PIECE = 64 * 1024 }; /* the most data in one frame */

void channel_wake(struct mux *m, struct channel *c)
{
	if (!c->working)
		TAILQ_INSERT_TAIL(&m->work, c, in_work);
	c->working = true;
}

void mux_queue(struct mux *m, enum frame_type type, uint32_t id, const void *body, size_t len)
{
	struct buf *to = m->held && type != FRAME_MESSAGE ? &m->deferred : &m->out;
	char head[FRAME_HEAD];

	frame_head(head, type, id, len);
	buf_add(to, head, sizeof(head));
	buf_add(to, body, len);
}

/* Gives up one direction. A socket that serves both is closed with the second. */
void channel_release(struct mux *m, struct channel *c, int *fd)
{
	if (*fd >= 0 && c->socket && c->source == c->sink) {
		shutdown(*fd, fd == &c->sink ? SHUT_WR : SHUT_RD);
		*fd = -1;
	} else if (*fd >= 0) {
		epoll_ctl(m->epoll, EPOLL_CTL_DEL, *fd, NULL); /* a forked child may hold a copy */
		fd_drop(fd);
	}
}

void channel_end_source(struct mux *m, struct channel *c)
{
	channel_release(m, c, &c->source);
	if (!c->sent_end)
		mux_queue(m, FRAME_END, c->id, NULL, 0);
	c->sent_end = true;
}

void channel_forget_pending(struct mux *m, struct channel *c, size_t len)
{
	m->pending -= len;
	if (len == c->pending.len)
		buf_free(&c->pending);
	else
		buf_skip(&c->pending, len);
}

void channel_lose_sink(struct mux *m, struct channel *c)
{
	if (c->sink >= 0 && !c->got_end)
		mux_queue(m, FRAME_STOP, c->id, NULL, 0);
	channel_release(m, c, &c->sink);
	channel_forget_pending(m, c, c->pending.len);
}

/* Whether a detachable channel's socket has been closed, rather than shut down in one direction. */
static bool has_left(const struct channel *c)
{
	struct pollfd p = { .fd = c->sink };

	return c->detached || (c->detachable && poll(&p, 1, 0) == 1);
}

/* The source stays until what it holds has been read. */
static void detach(struct mux *m, struct channel *c)
{
	channel_release(m, c, &c->sink);
	c->owed += c->pending.len;
	channel_forget_pending(m, c, c->pending.len);
	c->detached = true;
}

void channel_sink_closed(struct mux *m, struct channel *c)
{
	if (has_left(c))
		detach(m, c);
	else
		channel_lose_sink(m, c);
}

void channel_drop(struct mux *m, struct channel *c)
{
	channel_release(m, c, &c->source);
	channel_release(m, c, &c->sink);
	if (c->tap.fn)
		c->tap.fn(c->tap.ctx, NULL, 0);
	if (c->working)
		TAILQ_REMOVE(&m->work, c, in_work);
	LIST_REMOVE(c, in_bucket);
	m->count--;
	channel_forget_pending(m, c, c->pending.len);
	free(c);
}

/* Returns how much of data is dealt with. */
static size_t write_sink(struct mux *m, struct channel *c, const char *data, size_t len)
{
	ssize_t n;

	if (!c->writable)
		return 0;
	n = write(c->sink, data, len);
	if (n < 0 && errno != EAGAIN && errno != EINTR) {
		const bool fresh = data != c->pending.data;

		channel_sink_closed(m, c);
		c->owed += c->detached && fresh ? len : 0;
		return fresh ? len : 0;
	}
	if (n < 0) {
		c->writable = errno == EINTR;
		return 0;
	}
	c->owed += (size_t)n;
	return (size_t)n;
}

static bool source_can_move(const struct channel *c)
{
	return c->source >= 0 && (c->readable || c->finishing) && c->credit;
}

static void read_source(struct mux *m, struct channel *c)
{
	size_t want = min_size(PIECE, c->credit);
	char *head = buf_room(&m->out, FRAME_HEAD + want);
	ssize_t n = read(c->source, head + FRAME_HEAD, want);

	if (n > 0) {
		frame_head(head, FRAME_DATA, c->id, (size_t)n);
		buf_grew(&m->out, FRAME_HEAD + (size_t)n);
		c->credit -= (size_t)n;
		c->sent += (size_t)n;
		c->last_bytes -= min_size(c->last_bytes, (size_t)n);
		if (c->finishing && !c->last_bytes)
			channel_end_source(m, c);
	} else if (n < 0 && errno == EAGAIN && !c->finishing) {
		c->readable = false;
	} else if (n < 0 && errno == EINTR) {
		return;
	} else if (has_left(c)) {
		detach(m, c);
		channel_release(m, c, &c->source);
	} else {
		channel_end_source(m, c);
	}
}

void channel_serve(struct mux *m, struct channel *c)
{
	if (c->pending.len)
		channel_forget_pending(m, c, write_sink(m, c, c->pending.data, c->pending.len));
	if (c->owed >= MUX_WINDOW / 4 && !c->got_end) {
		const uint32_t amount = htobe32((uint32_t)c->owed);

		mux_queue(m, FRAME_CREDIT, c->id, &amount, sizeof(amount));
		c->owed = 0;
	}
	if (c->got_end && !c->pending.len)
		channel_release(m, c, &c->sink);
	if (source_can_move(c))
		read_source(m, c);
	if (c->sent_end && c->got_end && c->sink < 0)
		channel_drop(m, c);
	else if (source_can_move(c) || (c->pending.len && c->writable))
		channel_wake(m, c);
}

int channel_take_data(struct mux *m, struct channel *c, const struct frame *f, struct err *e)
{
	size_t done = 0;

	if (c->got_end || f->len > MUX_WINDOW - c->pending.len - c->owed)
		return err_msg(e, -EBADMSG, "data past the end or the window of a channel");
	if (c->tap.fn && f->len)
		c->tap.fn(c->tap.ctx, f->body, f->len);
	if (c->detached)
		c->owed += f->len;
	if (c->sink < 0)
		return 0;
	if (c->id % 2 && !c->tap.fn)
		m->delivered += f->len;
	if (!c->pending.len)
		done = write_sink(m, c, f->body, f->len);
	if (done == f->len)
		return 0;
	buf_add(&c->pending, f->body + done, f->len - done);
	m->pending += f->len - done;
	if (m->side == MUX_HOST && c->id % 2 == 0 && m->pending > MUX_UNREAD_MAX) {
		channel_end_source(m, c);
		channel_lose_sink(m, c);
	}
	return 0;
}

int channel_take_credit(struct channel *c, const struct frame *f, struct err *e)
{
	uint32_t amount;

	if (f->len != sizeof(amount))
		return err_msg(e, -EBADMSG, "a malformed credit");
	memcpy(&amount, f->body, sizeof(amount));
	if (be32toh(amount) > MUX_WINDOW - c->credit)
		return err_msg(e, -EBADMSG, "credit for data that was never sent");
	c->credit += be32toh(amount);
	return 0;
}
