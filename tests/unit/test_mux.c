#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <signal.h>
#include <sys/socket.h>

#include "base/fs.h"
#include "base/sock.h"
#include "base/text.h"
#include "wire/mux.h"

/* A host and a guest in one thread. Each channel that the host opens gets a socket on both sides. */
struct pair {
	struct mux *host, *guest;
	int accepted;
	struct strv heard;
};

static void on_message(void *ctx, const struct strv *fields)
{
	strv_add_all(&((struct pair *)ctx)->heard, strv_items(fields));
}

static void on_open(void *ctx, uint32_t channel, const struct strv *fields)
{
	struct pair *p = ctx;
	int inner;

	if (!strv_getenv(fields, "accept"))
		return;
	assert_int_equal(sock_pair(&p->accepted, &inner), 0);
	assert_int_equal(mux_bind(p->guest, channel, inner, inner, NULL), 0);
	fd_nonblock(p->accepted);
}

static struct mux *make(struct pair *p, int fd, enum mux_side side)
{
	struct err e;
	struct mux *m = mux_new(fd, side, &(struct mux_events){ on_message, on_open, p }, &e);

	assert_non_null(m);
	return m;
}

static int set_up(void **state)
{
	struct pair *p = xalloc(sizeof(*p));
	int a, b;

	signal(SIGPIPE, SIG_IGN);
	assert_int_equal(sock_pair(&a, &b), 0);
	p->host = make(p, a, MUX_HOST);
	p->guest = make(p, b, MUX_GUEST);
	*state = p;
	return 0;
}

static int tear_down(void **state)
{
	struct pair *p = *state;

	mux_free(p->host);
	mux_free(p->guest);
	strv_free(&p->heard);
	free(p);
	return 0;
}

static void settle(struct pair *p)
{
	struct err e;

	for (int i = 0; i < 6; i++) {
		assert_true(mux_pump(p->host, &e) >= 0);
		assert_true(mux_pump(p->guest, &e) >= 0);
	}
}

static int open_channel(struct pair *p, const char *field)
{
	AUTO_STRV struct strv fields = { 0 };
	uint32_t channel = mux_next_channel(p->host);
	int ours, inner;

	strv_add(&fields, field);
	assert_int_equal(sock_pair(&ours, &inner), 0);
	assert_int_equal(mux_bind(p->host, channel, inner, inner, NULL), 0);
	assert_int_equal(mux_open(p->host, channel, &fields), 0);
	fd_nonblock(ours);
	settle(p);
	return ours;
}

static void frame_waits_for_its_last_byte_and_caps_its_length(void **state)
{
	char wire[FRAME_HEAD + 2] = { [FRAME_HEAD] = 'o', 'k' };
	struct frame f;

	(void)state;
	frame_head(wire, FRAME_DATA, 7, 2);
	for (size_t n = 0; n < sizeof(wire); n++)
		assert_int_equal(frame_parse(wire, n, &f), 0);
	assert_int_equal(frame_parse(wire, sizeof(wire), &f), sizeof(wire));
	assert_int_equal(f.channel, 7);
	assert_memory_equal(f.body, "ok", 2);
	frame_head(wire, FRAME_DATA, 7, FRAME_BODY_MAX + 1);
	assert_int_equal(frame_parse(wire, FRAME_HEAD, &f), -EBADMSG);
	frame_head(wire, FRAME_TYPE_COUNT, 7, 0);
	assert_int_equal(frame_parse(wire, FRAME_HEAD, &f), -EBADMSG);
}

static void bytes_arrive_whole_whatever_the_sizes(void **state)
{
	enum { TOTAL = 3 << 20 };
	struct pair *p = *state;
	AUTO_FD int near = open_channel(p, "accept=1"), far = p->accepted;
	AUTO_FREE char *sent = xalloc(TOTAL), *got = xalloc(TOTAL);
	size_t out = 0, in = 0;
	unsigned seed = 1;

	for (size_t i = 0; i < TOTAL; i++)
		sent[i] = (char)(i * 2654435761U >> 13);
	for (int turns = 0; in < TOTAL; turns++) {
		ssize_t n = write(near, sent + out, min_size(TOTAL - out, (size_t)rand_r(&seed) % 200000));

		out += n > 0 ? (size_t)n : 0;
		settle(p);
		n = read(far, got + in, min_size(TOTAL - in, (size_t)rand_r(&seed) % 90000));
		in += n > 0 ? (size_t)n : 0;
		assert_true(turns < 10000);
	}
	assert_memory_equal(sent, got, TOTAL);
}

static void a_stalled_channel_holds_up_only_its_own_writer(void **state)
{
	static const char block[65536];
	struct pair *p = *state;
	AUTO_FD int stalled = open_channel(p, "accept=1"), unread = p->accepted;
	AUTO_FD int near = open_channel(p, "accept=1"), far = p->accepted;
	size_t taken = 0;
	char got[8];

	for (ssize_t n; (n = write(stalled, block, sizeof(block))) > 0; settle(p)) {
		taken += (size_t)n;
		assert_true(taken < (size_t)8 * MUX_WINDOW);
	}
	assert_int_equal(write(near, "ping", 4), 4);
	settle(p);
	assert_int_equal(read(far, got, sizeof(got)), 4);
	assert_true(unread >= 0);
}

static void each_direction_ends_on_its_own(void **state)
{
	struct pair *p = *state;
	AUTO_FD int near = open_channel(p, "accept=1"), far = p->accepted;
	char got[8];

	shutdown(near, SHUT_WR);
	settle(p);
	assert_int_equal(read(far, got, sizeof(got)), 0);
	assert_int_equal(write(far, "late", 4), 4);
	settle(p);
	assert_int_equal(read(near, got, sizeof(got)), 4);
	fd_drop(&near);
	settle(p);
	assert_int_equal(write(far, "lost", 4), -1);
	assert_int_equal(errno, EPIPE);
}

static void a_refused_channel_ends(void **state)
{
	AUTO_FD int near = open_channel(*state, "other=1");
	char got;

	assert_int_equal(read(near, &got, 1), 0);
}

static void finishing_delivers_what_was_written_though_the_writer_lives(void **state)
{
	struct pair *p = *state;
	AUTO_FD int near = open_channel(p, "accept=1"), far = p->accepted;
	char got[8];

	assert_int_equal(write(far, "last", 4), 4);
	mux_finish(p->guest, 3);
	settle(p);
	assert_int_equal(read(near, got, sizeof(got)), 4);
	assert_int_equal(read(near, got, sizeof(got)), 0);
}

static void a_held_stream_stays_at_rest(void **state)
{
	struct pair *p = *state;
	AUTO_STRV struct strv fields = { 0 };

	strv_add(&fields, "accept=1");
	mux_hold(p->host, true);
	mux_open(p->host, mux_next_channel(p->host), &fields);
	mux_message(p->host, &fields);
	settle(p);
	assert_int_equal(p->heard.n, 1);
	assert_int_equal(p->accepted, 0);
	mux_hold(p->host, false);
	settle(p);
	assert_true(p->accepted > 0);
	close(p->accepted);
}

static void expect(struct pair *p, int from, int to, const char *text)
{
	char got[16] = "";

	assert_int_equal(fd_write_all(from, text, strlen(text)), 0);
	settle(p);
	assert_int_equal(read(to, got, sizeof(got) - 1), strlen(text));
	assert_string_equal(got, text);
}

static void a_detachable_channel_outlives_its_socket(void **state)
{
	static const char piece[MUX_WINDOW / 8];
	struct pair *p = *state;
	AUTO_FD int near = open_channel(p, "accept=1"), far = p->accepted;
	int inner;
	char byte;

	mux_attach(p->host, 3, -1);
	fd_drop(&near);
	for (int i = 0; i < 32; i++) {
		assert_int_equal(write(far, piece, sizeof(piece)), sizeof(piece));
		settle(p);
	}
	assert_int_equal(read(far, &byte, 1), -1);
	assert_int_equal(sock_pair(&near, &inner), 0);
	fd_nonblock(near);
	mux_attach(p->host, 3, inner);
	expect(p, far, near, "out");
	expect(p, near, far, "in");
	shutdown(near, SHUT_WR);
	settle(p);
	assert_int_equal(read(far, &byte, 1), 0);
}

static void a_new_epoch_keeps_only_the_named_channels(void **state)
{
	struct pair *p = *state;
	AUTO_FD int near = open_channel(p, "accept=1"), far = p->accepted;
	AUTO_FD int other_near = open_channel(p, "accept=1"), other_far = p->accepted;
	int inner;
	char byte;

	(void)other_near;
	mux_hold(p->host, true);
	mux_hold(p->guest, true);
	mux_restart(p->host, NULL, 0);
	fd_drop(&near);
	assert_int_equal(sock_pair(&near, &inner), 0);
	fd_nonblock(near);
	assert_int_equal(mux_bind(p->host, 3, inner, inner, NULL), 0);
	mux_restart(p->guest, (const uint32_t[]){ 3 }, 1);
	expect(p, far, near, "out");
	expect(p, near, far, "in");
	assert_int_equal(read(other_far, &byte, 1), 0);
}

/* What a host with one open channel, number 3, makes of `count` copies of a frame. */
static int verdict(enum frame_type type, uint32_t channel, const char *body, size_t len, int count)
{
	struct pair p = { 0 };
	AUTO_FD int guest = -1, unread = -1;
	char head[FRAME_HEAD];
	int stream, inner, r = 0;
	struct err e;

	assert_int_equal(sock_pair(&guest, &stream), 0);
	assert_int_equal(sock_pair(&unread, &inner), 0);
	p.host = make(&p, stream, MUX_HOST);
	assert_int_equal(mux_bind(p.host, mux_next_channel(p.host), inner, inner, NULL), 0);
	frame_head(head, type, channel, len);
	while (count-- && r >= 0) {
		assert_int_equal(fd_write_all(guest, head, sizeof(head)), 0);
		assert_int_equal(fd_write_all(guest, body, len), 0);
		r = mux_pump(p.host, &e);
	}
	mux_free(p.host);
	return r;
}

static void a_guest_that_breaks_the_rules_is_cut_off(void **state)
{
	static const char block[32768];

	(void)state;
	assert_int_equal(verdict(FRAME_DATA, 3, block, sizeof(block), 2), 0);
	assert_int_equal(verdict(FRAME_DATA, 3, block, sizeof(block), 200), -EBADMSG);
	assert_int_equal(verdict(FRAME_CREDIT, 3, "\0\0\0\1", 4, 1), -EBADMSG);
	assert_int_equal(verdict(FRAME_CREDIT, 3, "\0", 1, 1), -EBADMSG);
	assert_int_equal(verdict(FRAME_OPEN, 5, "", 0, 1), -EBADMSG);
	assert_int_equal(verdict(FRAME_MESSAGE, 0, block, MUX_GUEST_FIELDS_MAX, 1), 0);
	assert_int_equal(verdict(FRAME_MESSAGE, 0, block, MUX_GUEST_FIELDS_MAX + 1, 1), -EBADMSG);
}

/* Sends one frame to the host. Returns the pump's result. */
static int feed(struct mux *host, int guest, enum frame_type type, uint32_t channel, size_t len)
{
	static char frame[FRAME_HEAD + MUX_WINDOW / 4];
	struct err e;

	frame_head(frame, type, channel, len);
	assert_int_equal(fd_write_all(guest, frame, FRAME_HEAD + len), 0);
	return mux_pump(host, &e);
}

static void unread_connections_are_closed_at_the_limit(void **state)
{
	enum { FIT = MUX_UNREAD_MAX / MUX_WINDOW };
	AUTO_FD int guest = -1, full = -1, unread = -1;
	struct pair p = { 0 };
	int stream;

	(void)state;
	assert_int_equal(sock_pair(&guest, &stream), 0);
	assert_int_equal(sock_pair(&full, &unread), 0);
	fd_nonblock(full);
	while (write(full, &p, 1) > 0)
		;
	p.host = make(&p, stream, MUX_HOST);
	for (uint32_t i = 1; i <= FIT + 1; i++) {
		const int fd = dup(full);

		assert_int_equal(mux_bind(p.host, 2 * i, fd, fd, NULL), 0);
		for (int quarter = 0; quarter < 4; quarter++)
			assert_true(feed(p.host, guest, FRAME_DATA, 2 * i, MUX_WINDOW / 4) >= 0);
		assert_int_equal(mux_source(p.host, 2 * i).open, i <= FIT);
	}
	mux_free(p.host);
}

static void a_held_host_bounds_its_refusals(void **state)
{
	enum { BATCH = 4096 };
	static char opens[BATCH][FRAME_HEAD];
	AUTO_FD int guest = -1;
	struct pair p = { 0 };
	int stream, r = 0;
	struct err e;

	(void)state;
	assert_int_equal(sock_pair(&guest, &stream), 0);
	p.host = make(&p, stream, MUX_HOST);
	mux_hold(p.host, true);
	for (size_t i = 0; i < BATCH; i++)
		frame_head(opens[i], FRAME_OPEN, 2, 0);
	for (int i = 0; i < 300 && r >= 0; i++) {
		assert_int_equal(fd_write_all(guest, opens, sizeof(opens)), 0);
		r = mux_pump(p.host, &e);
	}
	assert_int_equal(r, -ENOBUFS);
	mux_free(p.host);
}

#define PAIRED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(frame_waits_for_its_last_byte_and_caps_its_length),
		PAIRED(bytes_arrive_whole_whatever_the_sizes),
		PAIRED(a_stalled_channel_holds_up_only_its_own_writer),
		PAIRED(each_direction_ends_on_its_own),
		PAIRED(a_refused_channel_ends),
		PAIRED(finishing_delivers_what_was_written_though_the_writer_lives),
		PAIRED(a_held_stream_stays_at_rest),
		PAIRED(a_detachable_channel_outlives_its_socket),
		PAIRED(a_new_epoch_keeps_only_the_named_channels),
		cmocka_unit_test(a_guest_that_breaks_the_rules_is_cut_off),
		cmocka_unit_test(unread_connections_are_closed_at_the_limit),
		cmocka_unit_test(a_held_host_bounds_its_refusals),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
