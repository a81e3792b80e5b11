#include "wire/mux.h"

#include <endian.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "base/fs.h"

enum {
	PIECE = 64 * 1024, /* the most data in one frame */
	QUEUE_FULL = 128 * 1024, /* sources are not read while this much waits for the stream */
	QUEUE_MAX = 16 << 20, /* only a peer that sends without reading gets the queue this long */
	BUCKETS = 256,
	ROUNDS = 8,
	HOST_RESERVE = 256,
};

/* Descriptors are watched edge-triggered: `readable` and `writable` hold until a call says EAGAIN. */
struct channel {
	LIST_ENTRY(channel) in_bucket;
	TAILQ_ENTRY(channel) in_work;
	uint32_t id;
	int source, sink;
	bool socket, readable, writable, working;
	bool sent_end, got_end, finishing;
	bool detachable, detached;
	size_t credit; /* what we may still send */
	size_t last_bytes; /* when finishing, the most that can have been written before */
	size_t owed; /* passed on, and not yet credited to the peer */
	uint64_t sent;
	struct buf pending; /* for the sink */
	struct mux_tap tap;
};

struct mux {
	int stream, epoll;
	bool readable, writable, held;
	enum mux_side side;
	struct mux_events events;
	uint32_t next_id;
	size_t count;
	struct buf in, out, deferred;
	size_t out_sent;
	LIST_HEAD(, channel) buckets[BUCKETS];
	TAILQ_HEAD(, channel) work; /* channels that may be able to move, in turn */
};

static struct channel *find(const struct mux *m, uint32_t id)
{
	for (struct channel *c = LIST_FIRST(&m->buckets[id / 2 % BUCKETS]); c; c = LIST_NEXT(c, in_bucket))
		if (c->id == id)
			return c;
	return NULL;
}

static void wake(struct mux *m, struct channel *c)
{
	if (!c->working)
		TAILQ_INSERT_TAIL(&m->work, c, in_work);
	c->working = true;
}

static void queue(struct mux *m, enum frame_type type, uint32_t id, const void *body, size_t len)
{
	struct buf *to = m->held && type != FRAME_MESSAGE ? &m->deferred : &m->out;
	char head[FRAME_HEAD];

	frame_head(head, type, id, len);
	buf_add(to, head, sizeof(head));
	buf_add(to, body, len);
}

/* Gives up one direction. A socket that serves both is closed with the second. */
static void release(struct mux *m, struct channel *c, int *fd)
{
	if (*fd >= 0 && c->socket && c->source == c->sink) {
		shutdown(*fd, fd == &c->sink ? SHUT_WR : SHUT_RD);
		*fd = -1;
	} else if (*fd >= 0) {
		epoll_ctl(m->epoll, EPOLL_CTL_DEL, *fd, NULL); /* a forked child may hold a copy */
		fd_drop(fd);
	}
}

static void end_source(struct mux *m, struct channel *c)
{
	release(m, c, &c->source);
	if (!c->sent_end)
		queue(m, FRAME_END, c->id, NULL, 0);
	c->sent_end = true;
}

static void lose_sink(struct mux *m, struct channel *c)
{
	if (c->sink >= 0 && !c->got_end)
		queue(m, FRAME_STOP, c->id, NULL, 0);
	release(m, c, &c->sink);
	buf_free(&c->pending);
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
	release(m, c, &c->sink);
	c->owed += c->pending.len;
	buf_free(&c->pending);
	c->detached = true;
}

static void sink_closed(struct mux *m, struct channel *c)
{
	if (has_left(c))
		detach(m, c);
	else
		lose_sink(m, c);
}

static void drop(struct mux *m, struct channel *c)
{
	release(m, c, &c->source);
	release(m, c, &c->sink);
	if (c->tap.fn)
		c->tap.fn(c->tap.ctx, NULL, 0);
	if (c->working)
		TAILQ_REMOVE(&m->work, c, in_work);
	LIST_REMOVE(c, in_bucket);
	m->count--;
	buf_free(&c->pending);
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

		sink_closed(m, c);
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
			end_source(m, c);
	} else if (n < 0 && errno == EAGAIN && !c->finishing) {
		c->readable = false;
	} else if (n < 0 && errno == EINTR) {
		return;
	} else if (has_left(c)) {
		detach(m, c);
		release(m, c, &c->source);
	} else {
		end_source(m, c);
	}
}

static bool queue_has_room(const struct mux *m)
{
	return m->out.len - m->out_sent < QUEUE_FULL;
}

static void serve(struct mux *m, struct channel *c)
{
	if (c->pending.len)
		buf_skip(&c->pending, write_sink(m, c, c->pending.data, c->pending.len));
	if (!c->pending.len)
		buf_free(&c->pending);
	if (c->owed >= MUX_WINDOW / 4 && !c->got_end) {
		const uint32_t amount = htobe32((uint32_t)c->owed);

		queue(m, FRAME_CREDIT, c->id, &amount, sizeof(amount));
		c->owed = 0;
	}
	if (c->got_end && !c->pending.len)
		release(m, c, &c->sink);
	if (source_can_move(c))
		read_source(m, c);
	if (c->sent_end && c->got_end && c->sink < 0)
		drop(m, c);
	else if (source_can_move(c) || (c->pending.len && c->writable))
		wake(m, c);
}

static int take_data(struct mux *m, struct channel *c, const struct frame *f, struct err *e)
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
	if (!c->pending.len)
		done = write_sink(m, c, f->body, f->len);
	if (done < f->len)
		buf_add(&c->pending, f->body + done, f->len - done);
	return 0;
}

static int take_credit(struct channel *c, const struct frame *f, struct err *e)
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

static int take_fields(struct mux *m, const struct frame *f, struct err *e)
{
	AUTO_STRV struct strv fields = { 0 };

	fields_unpack(f->body, f->len, &fields);
	if (f->type == FRAME_MESSAGE) {
		m->events.message(m->events.ctx, &fields);
		return 0;
	}
	if ((f->channel % 2 == 1) == (m->side == MUX_HOST) || find(m, f->channel))
		return err_msg(e, -EBADMSG, "a channel number that is not free");
	m->events.open(m->events.ctx, f->channel, &fields);
	if (!find(m, f->channel)) {
		queue(m, FRAME_STOP, f->channel, NULL, 0);
		queue(m, FRAME_END, f->channel, NULL, 0);
	}
	return 0;
}

static int take_frame(struct mux *m, const struct frame *f, struct err *e)
{
	struct channel *c;

	if (f->type == FRAME_MESSAGE || f->type == FRAME_OPEN)
		return take_fields(m, f, e);
	c = find(m, f->channel);
	if (!c)
		return 0; /* it crossed our refusal or our end */
	wake(m, c);
	if (f->type == FRAME_DATA)
		return take_data(m, c, f, e);
	if (f->type == FRAME_CREDIT)
		return take_credit(c, f, e);
	if (f->type == FRAME_STOP)
		end_source(m, c);
	else
		c->got_end = true;
	return 0;
}

static int read_stream(struct mux *m, struct err *e)
{
	size_t used = 0;
	int ended = 0;

	for (size_t got = 0; m->readable && got < QUEUE_FULL && !ended;) {
		ssize_t n = read(m->stream, buf_room(&m->in, QUEUE_FULL), QUEUE_FULL);

		if (n > 0) {
			buf_grew(&m->in, (size_t)n);
			got += (size_t)n;
		} else if (n < 0 && errno == EAGAIN) {
			m->readable = false;
		} else if (n == 0 || errno != EINTR) {
			ended = err_msg(e, -EPIPE, "the stream has ended");
		}
	}
	while (used < m->in.len) {
		struct frame f;
		ssize_t n = frame_parse(m->in.data + used, m->in.len - used, &f);

		if (n == 0)
			break;
		if (n < 0)
			return err_msg(e, -EBADMSG, "a malformed frame");
		if (take_frame(m, &f, e) < 0)
			return e->code;
		used += (size_t)n;
	}
	buf_skip(&m->in, used);
	return ended;
}

static int write_stream(struct mux *m, struct err *e)
{
	while (m->writable && m->out_sent < m->out.len) {
		ssize_t n = write(m->stream, m->out.data + m->out_sent, m->out.len - m->out_sent);

		if (n >= 0)
			m->out_sent += (size_t)n;
		else if (errno == EAGAIN)
			m->writable = false;
		else if (errno != EINTR)
			return err_msg(e, -EPIPE, "the stream has ended");
	}
	if (m->out_sent >= m->out.len - m->out_sent) {
		buf_skip(&m->out, m->out_sent);
		m->out_sent = 0;
	}
	if (m->out.len > QUEUE_MAX)
		return err_msg(e, -ENOBUFS, "requests without reading the answers");
	return 0;
}

static bool gather(struct mux *m)
{
	struct epoll_event ready[64];
	int n = epoll_wait(m->epoll, ready, COUNT(ready), 0);

	for (int i = 0; i < n; i++) {
		struct channel *c = ready[i].data.ptr;
		bool readable = ready[i].events & (EPOLLIN | EPOLLHUP | EPOLLERR);
		bool writable = ready[i].events & (EPOLLOUT | EPOLLHUP | EPOLLERR);

		if (!c) {
			m->readable |= readable;
			m->writable |= writable;
			continue;
		}
		c->readable |= readable;
		c->writable |= writable;
		/* A socket's other end is closed: say so now, not with the next bytes, which may never come.
		 */
		if (c->socket && (ready[i].events & EPOLLHUP))
			sink_closed(m, c);
		wake(m, c);
	}
	return n == COUNT(ready);
}

int mux_pump(struct mux *m, struct err *e)
{
	for (int round = 0; round < ROUNDS; round++) {
		bool more = gather(m);

		if (read_stream(m, e) < 0)
			return e->code;
		for (size_t turns = m->count; turns && !m->held && queue_has_room(m); turns--) {
			struct channel *c = TAILQ_FIRST(&m->work);

			if (!c)
				break;
			TAILQ_REMOVE(&m->work, c, in_work);
			c->working = false;
			serve(m, c);
		}
		if (write_stream(m, e) < 0)
			return e->code;
		if (!more && !m->readable && (TAILQ_EMPTY(&m->work) || m->held || !queue_has_room(m)))
			return 0;
	}
	return 1;
}

static int watch(struct mux *m, int fd, uint32_t events, struct channel *c)
{
	struct epoll_event event = { .events = events | EPOLLET, .data.ptr = c };

	if (fd < 0)
		return 0;
	fd_nonblock(fd);
	return epoll_ctl(m->epoll, EPOLL_CTL_ADD, fd, &event) < 0 ? -errno : 0;
}

int mux_bind(struct mux *m, uint32_t channel, int source, int sink, const struct mux_tap *tap)
{
	struct channel *c = xalloc(sizeof(*c));
	/* A guest's connections leave room for the host's own channels. */
	int r = m->count >= MUX_CHANNELS_MAX + (size_t)(channel % 2) * HOST_RESERVE || find(m, channel)
			? -EMFILE
			: 0;

	*c = (struct channel){
		.id = channel,
		.source = source,
		.sink = sink,
		.socket = source >= 0 && source == sink,
		.writable = true,
		.credit = MUX_WINDOW,
	};
	if (channel % 2 == m->next_id % 2 && channel > m->next_id)
		m->next_id = channel;
	LIST_INSERT_HEAD(&m->buckets[channel / 2 % BUCKETS], c, in_bucket);
	m->count++;
	if (r == 0)
		r = watch(m, source, c->socket ? EPOLLIN | EPOLLOUT : EPOLLIN, c);
	if (r == 0 && !c->socket)
		r = watch(m, sink, EPOLLOUT, c);
	if (r < 0) {
		drop(m, c);
		return r;
	}
	if (tap)
		c->tap = *tap;
	if (sink < 0)
		queue(m, FRAME_STOP, channel, NULL, 0);
	if (source < 0)
		end_source(m, c);
	return 0;
}

struct mux_source mux_source(const struct mux *m, uint32_t channel)
{
	const struct channel *c = find(m, channel);
	struct pollfd p = { .fd = c ? c->source : -1 };

	if (!c)
		return (struct mux_source){ 0 };
	return (struct mux_source){ p.fd >= 0 && poll(&p, 1, 0) == 0, !c->credit, c->sent };
}

void mux_finish(struct mux *m, uint32_t channel)
{
	struct channel *c = find(m, channel);
	int capacity;

	if (!c)
		return;
	capacity = c->source >= 0 ? fcntl(c->source, F_GETPIPE_SZ) : 0;
	c->last_bytes = capacity > 0 ? (size_t)capacity : MUX_WINDOW;
	c->finishing = true;
	lose_sink(m, c);
	wake(m, c);
}

void mux_end(struct mux *m, uint32_t channel)
{
	struct channel *c = find(m, channel);

	if (c) {
		end_source(m, c);
		wake(m, c);
	}
}

void mux_attach(struct mux *m, uint32_t channel, int socket)
{
	struct channel *c = find(m, channel);

	if (c)
		c->detachable = true;
	if (!c || socket < 0 || watch(m, socket, EPOLLIN | EPOLLOUT, c) < 0) {
		fd_drop(&socket);
		return;
	}
	release(m, c, &c->source);
	release(m, c, &c->sink);
	c->source = c->sink = socket;
	c->detached = false;
	c->writable = true;
	if (c->sent_end)
		release(m, c, &c->source);
	wake(m, c);
}

void mux_untap(struct mux *m, uint32_t channel)
{
	struct channel *c = find(m, channel);

	if (c)
		c->tap = (struct mux_tap){ 0 };
}

size_t mux_cut(struct mux *m, const void *ctx)
{
	size_t count = 0;

	for (size_t i = 0; i < BUCKETS; i++)
		for (struct channel *c = LIST_FIRST(&m->buckets[i]); c; c = LIST_NEXT(c, in_bucket)) {
			if (c->tap.ctx != ctx)
				continue;
			count += c->source >= 0 || c->sink >= 0;
			end_source(m, c);
			lose_sink(m, c);
			wake(m, c);
		}
	return count;
}

static int queue_fields(struct mux *m, enum frame_type type, uint32_t channel, const struct strv *fields)
{
	AUTO_BUF struct buf body = { 0 };

	fields_pack(fields, &body);
	if (body.len > FRAME_BODY_MAX)
		return -E2BIG;
	queue(m, type, channel, body.data, body.len);
	return 0;
}

int mux_message(struct mux *m, const struct strv *fields)
{
	return queue_fields(m, FRAME_MESSAGE, 0, fields);
}

int mux_open(struct mux *m, uint32_t channel, const struct strv *fields)
{
	return queue_fields(m, FRAME_OPEN, channel, fields);
}

uint32_t mux_next_channel(struct mux *m)
{
	do
		m->next_id += 2;
	while (find(m, m->next_id));
	return m->next_id;
}

void mux_hold(struct mux *m, bool held)
{
	m->held = held;
	if (held)
		return;
	buf_add(&m->out, buf_str(&m->deferred), m->deferred.len);
	buf_free(&m->deferred);
}

/* Tells a new peer where a channel stands. What the old one sent and the sink has not taken is lost. */
static void reintroduce(struct mux *m, uint32_t id)
{
	struct channel *c = find(m, id);

	if (c) {
		c->credit = MUX_WINDOW;
		c->owed = 0;
		buf_free(&c->pending);
		if (c->got_end)
			release(m, c, &c->sink);
		c->got_end = false;
		wake(m, c);
	}
	if (!c || c->sink < 0)
		queue(m, FRAME_STOP, id, NULL, 0);
	if (!c || c->sent_end)
		queue(m, FRAME_END, id, NULL, 0);
}

void mux_restart(struct mux *m, const uint32_t *kept, size_t count)
{
	for (size_t i = 0; i < BUCKETS; i++)
		for (struct channel *c = LIST_FIRST(&m->buckets[i]), *next; c; c = next) {
			bool keep = false;

			next = LIST_NEXT(c, in_bucket);
			for (size_t k = 0; k < count; k++)
				keep |= kept[k] == c->id;
			if (!keep)
				drop(m, c);
		}
	buf_free(&m->deferred);
	m->held = false;
	for (size_t k = 0; k < count; k++)
		if (kept[k])
			reintroduce(m, kept[k]);
}

struct mux *mux_new(int stream, enum mux_side side, const struct mux_events *events, struct err *e)
{
	struct mux *m = xalloc(sizeof(*m));
	int r;

	*m = (struct mux){
		.stream = stream,
		.epoll = epoll_create1(EPOLL_CLOEXEC),
		.writable = true,
		.side = side,
		.events = *events,
		.next_id = side == MUX_HOST,
	};
	TAILQ_INIT(&m->work);
	r = m->epoll < 0 ? -errno : watch(m, stream, EPOLLIN | EPOLLOUT, NULL);
	if (r < 0) {
		err_set(e, r, "watch the sandbox's stream");
		mux_free(m);
		return NULL;
	}
	return m;
}

void mux_free(struct mux *m)
{
	if (!m)
		return;
	mux_restart(m, NULL, 0);
	fd_drop(&m->stream);
	fd_drop(&m->epoll);
	buf_free(&m->in);
	buf_free(&m->out);
	free(m);
}

int mux_fd(const struct mux *m)
{
	return m->epoll;
}
