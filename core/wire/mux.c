#include <poll.h>
#include <sys/epoll.h>

#include "base/fs.h"
#include "wire/mux_channel.h"

enum {
	QUEUE_FULL = 128 * 1024, /* sources are not read while this much waits for the stream */
	QUEUE_MAX = 16 << 20, /* only a peer that sends without reading gets the queue this long */
	ROUNDS = 8,
	HOST_RESERVE = 256,
};

static struct channel *find(const struct mux *m, uint32_t id)
{
	for (struct channel *c = LIST_FIRST(&m->buckets[id / 2 % MUX_BUCKETS]); c;
	     c = LIST_NEXT(c, in_bucket))
		if (c->id == id)
			return c;
	return NULL;
}

static bool queue_has_room(const struct mux *m)
{
	return m->out.len - m->out_sent < QUEUE_FULL;
}

static int take_fields(struct mux *m, const struct frame *f, struct err *e)
{
	AUTO_STRV struct strv fields = { 0 };

	if (m->side == MUX_HOST && f->len > MUX_GUEST_FIELDS_MAX)
		return err_msg(e, -EBADMSG, "an oversized message");
	fields_unpack(f->body, f->len, &fields);
	if (f->type == FRAME_MESSAGE) {
		m->events.message(m->events.ctx, &fields);
		return 0;
	}
	if ((f->channel % 2 == 1) == (m->side == MUX_HOST) || find(m, f->channel))
		return err_msg(e, -EBADMSG, "a channel number that is not free");
	m->events.open(m->events.ctx, f->channel, &fields);
	if (!find(m, f->channel)) {
		mux_queue(m, FRAME_STOP, f->channel, NULL, 0);
		mux_queue(m, FRAME_END, f->channel, NULL, 0);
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
	channel_wake(m, c);
	if (f->type == FRAME_DATA)
		return channel_take_data(m, c, f, e);
	if (f->type == FRAME_CREDIT)
		return channel_take_credit(c, f, e);
	if (f->type == FRAME_STOP)
		channel_end_source(m, c);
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
	if (m->out.len + m->deferred.len > QUEUE_MAX)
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
			channel_sink_closed(m, c);
		channel_wake(m, c);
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
			channel_serve(m, c);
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
	LIST_INSERT_HEAD(&m->buckets[channel / 2 % MUX_BUCKETS], c, in_bucket);
	m->count++;
	if (r == 0)
		r = watch(m, source, c->socket ? EPOLLIN | EPOLLOUT : EPOLLIN, c);
	if (r == 0 && !c->socket)
		r = watch(m, sink, EPOLLOUT, c);
	if (r < 0) {
		channel_drop(m, c);
		return r;
	}
	if (tap)
		c->tap = *tap;
	if (sink < 0)
		mux_queue(m, FRAME_STOP, channel, NULL, 0);
	if (source < 0)
		channel_end_source(m, c);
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
	channel_lose_sink(m, c);
	channel_wake(m, c);
}

void mux_end(struct mux *m, uint32_t channel)
{
	struct channel *c = find(m, channel);

	if (c) {
		channel_end_source(m, c);
		channel_wake(m, c);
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
	channel_release(m, c, &c->source);
	channel_release(m, c, &c->sink);
	c->source = c->sink = socket;
	c->detached = false;
	c->writable = true;
	if (c->sent_end)
		channel_release(m, c, &c->source);
	channel_wake(m, c);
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

	for (size_t i = 0; i < MUX_BUCKETS; i++)
		for (struct channel *c = LIST_FIRST(&m->buckets[i]); c; c = LIST_NEXT(c, in_bucket)) {
			if (c->tap.ctx != ctx)
				continue;
			count += c->source >= 0 || c->sink >= 0;
			channel_end_source(m, c);
			channel_lose_sink(m, c);
			channel_wake(m, c);
		}
	return count;
}

static int queue_fields(struct mux *m, enum frame_type type, uint32_t channel, const struct strv *fields)
{
	AUTO_BUF struct buf body = { 0 };

	fields_pack(fields, &body);
	if (body.len > FRAME_BODY_MAX)
		return -E2BIG;
	mux_queue(m, type, channel, body.data, body.len);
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
		channel_forget_pending(m, c, c->pending.len);
		if (c->got_end)
			channel_release(m, c, &c->sink);
		c->got_end = false;
		channel_wake(m, c);
	}
	if (!c || c->sink < 0)
		mux_queue(m, FRAME_STOP, id, NULL, 0);
	if (!c || c->sent_end)
		mux_queue(m, FRAME_END, id, NULL, 0);
}

void mux_restart(struct mux *m, const uint32_t *kept, size_t count)
{
	for (size_t i = 0; i < MUX_BUCKETS; i++)
		for (struct channel *c = LIST_FIRST(&m->buckets[i]), *next; c; c = next) {
			bool keep = false;

			next = LIST_NEXT(c, in_bucket);
			for (size_t k = 0; k < count; k++)
				keep |= kept[k] == c->id;
			if (!keep)
				channel_drop(m, c);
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

uint64_t mux_delivered(const struct mux *m)
{
	return m->delivered;
}

int mux_fd(const struct mux *m)
{
	return m->epoll;
}
