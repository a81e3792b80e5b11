#include "guest/probe.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "guest/bpf.h"
#include "guest/notify.h"

enum {
	QUEUE_MAX = 8 << 20,
	GATHER_MS = 10, /* between batches, so that a busy command does not wake everybody for each record */
};

static const struct probe_source no_source;
static const struct probe_source *const machine_source = &bpf_source;
static const struct probe_source *const namespace_source = &notify_source;

static const struct probe_source *source; /* NULL until it is loaded */
static bool broken;
static int source_fd = -1, host = -1, nudge = -1;
static struct buf sending;
static int64_t next_batch;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buf queue; /* whole records, with the time in place of their age */
static uint32_t lost;

static uint32_t microseconds(int64_t when)
{
	return (uint32_t)((when ? when : clock_read(CLOCK_MONOTONIC)) / 1000);
}

void probe_lost(uint32_t count)
{
	pthread_mutex_lock(&lock);
	if (count && !lost)
		eventfd_write(nudge, 1);
	lost = count > UINT32_MAX - lost ? UINT32_MAX : lost + count;
	pthread_mutex_unlock(&lock);
}

void probe_report(struct probe_record r, const void *body, int64_t when)
{
	bool fits, first;

	r.age_us = microseconds(when);
	pthread_mutex_lock(&lock);
	first = !queue.len;
	fits = r.len <= PROBE_BODY_MAX && queue.len < QUEUE_MAX;
	if (fits)
		buf_add(&queue, &r, sizeof(r));
	if (fits && r.len)
		buf_add(&queue, body, r.len);
	pthread_mutex_unlock(&lock);
	if (!fits)
		probe_lost(1);
	else if (first)
		eventfd_write(nudge, 1);
}

static void send_mark(enum probe_type type, uint32_t number)
{
	buf_add(&sending, &(struct probe_record){ .type = (uint8_t)type, .number = number },
		sizeof(struct probe_record));
}

static void take_batch(void)
{
	AUTO_BUF struct buf batch = { 0 };
	struct probe_record r;
	uint32_t now, missing;

	if (source->drain)
		source->drain();
	pthread_mutex_lock(&lock);
	eventfd_read(nudge, &(eventfd_t){ 0 });
	batch = queue;
	queue = (struct buf){ 0 };
	missing = lost;
	lost = 0;
	pthread_mutex_unlock(&lock);
	now = microseconds(0);
	for (size_t at = 0; at < batch.len; at += sizeof(r) + r.len) {
		memcpy(&r, batch.data + at, sizeof(r));
		r.age_us = now - r.age_us;
		buf_add(&sending, &r, sizeof(r));
		buf_add(&sending, batch.data + at + sizeof(r), r.len);
	}
	if (missing)
		send_mark(PROBE_LOST, missing);
	next_batch = clock_ms() + GATHER_MS;
}

void probe_load(void)
{
	struct err e = { 0 };

	if (source)
		return;
	nudge = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	source = guest_has_kernel ? machine_source : namespace_source;
	source_fd = source->load ? source->load(&e) : -1;
	broken = source_fd < 0 && e.code < 0;
	if (broken) {
		fprintf(stderr, "wks-init: %s\n", e.msg);
		source = &no_source;
	}
}

void probe_open(struct mux *m, uint32_t channel)
{
	int ends[2];

	probe_load();
	if (broken || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return;
	fd_drop(&host);
	host = ends[0];
	/* What the earlier host had begun to get cannot be told apart any more. */
	probe_lost(sending.len > 0);
	buf_free(&sending);
	mux_bind(m, channel, ends[1], ends[1], NULL);
}

static pid_t fork_followed(void)
{
	AUTO_FD int gate = -1;
	pid_t pid;

	gate = source->follow ? eventfd(0, EFD_CLOEXEC) : -1;
	pid = fork();
	if (pid > 0 && source->follow) {
		source->follow(pid);
		eventfd_write(gate, 1);
	}
	if (pid == 0 && gate >= 0)
		eventfd_read(gate, &(eventfd_t){ 0 });
	if (pid == 0 && source->enter)
		source->enter();
	return pid;
}

pid_t probe_spawn(bool traced, probe_child_fn *child, void *ctx)
{
	pid_t pid;

	traced &= host >= 0;
	if (traced && source->spawn)
		return source->spawn(child, ctx);
	pid = traced ? fork_followed() : fork();
	if (pid == 0)
		child(ctx);
	return pid;
}

void probe_reaped(pid_t pid, int wait_status)
{
	if (source && source->reaped)
		source->reaped(pid, wait_status);
}

int probe_waiting(struct pollfd p[PROBE_FDS], int wait_ms)
{
	const int pause_ms = clock_left(next_batch);

	p[0] = (struct pollfd){ .fd = host, .events = sending.len ? POLLOUT : POLLIN };
	p[1] = (struct pollfd){ .fd = pause_ms || sending.len || host < 0 ? -1 : nudge, .events = POLLIN };
	p[2] = (struct pollfd){ .fd = pause_ms ? -1 : source_fd, .events = POLLIN };
	return pause_ms && (wait_ms < 0 || pause_ms < wait_ms) ? pause_ms : wait_ms;
}

static void hear_host(void)
{
	char requests[64];
	ssize_t n = read(host, requests, sizeof(requests));

	if (n == 0 || (n < 0 && errno != EAGAIN))
		fd_drop(&host);
	if (n > 0)
		take_batch();
	if (n > 0 && source->flushed)
		source->flushed();
	for (; n > 0; n--)
		send_mark(PROBE_FLUSHED, 0);
}

void probe_serve(const struct pollfd p[PROBE_FDS])
{
	ssize_t n;

	if (p[0].revents & ~POLLOUT)
		hear_host();
	if ((p[1].revents || p[2].revents) && host >= 0 && !sending.len)
		take_batch();
	else if (p[2].revents && source->drain)
		source->drain();
	n = host >= 0 && sending.len ? write(host, sending.data, sending.len) : 0;
	if (n > 0)
		buf_skip(&sending, (size_t)n);
}
