#include "trace/recorder.h"

#include <errno.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/text.h"
#include "trace/db.h"
#include "trace/lineage.h"

enum {
	GATHER_NS = 12 * 1000 * 1000, /* how long a batch waits for company */
	MERGE_NS = 5 * 1000 * 1000, /* writes this close to an output event's first join it */
	OUTPUT_EVENT_MAX = 64 * 1024,
	TRANSACTION_EVENTS = 2048, /* these two bound how long other writers wait */
	TRANSACTION_BYTES = 1 << 20,
};

/* Each has its own bounds, so that a flood in one cannot push out the others. */
enum share { SHARE_RUN, SHARE_OUTPUT, SHARE_OTHER, SHARE_COUNT };

struct queue {
	struct event *events;
	size_t count, cap;
	struct {
		size_t events, bytes;
	} used[SHARE_COUNT];
	enum output_stream last_stream;
};

struct loss {
	uint64_t events, bytes; /* bytes of output, and events of other kinds */
};

struct recorder {
	struct store *store;
	char *run_id;
	int64_t clock_offset, began;
	pthread_t thread;
	struct lineage *lineage; /* the thread's; NULL until it has been read from the store */
	struct err failure; /* the thread's first */

	pthread_mutex_t lock; /* for all below */
	pthread_cond_t changed;
	struct queue queue;
	struct loss lost; /* not yet told in the trace */
	size_t output_kept;
	uint64_t output_past_limit, net_bytes;
	bool held, closing;
};

/* The time of day as it stood at the start, so that setting the clock does not disturb a run's timing. */
static int64_t recorder_now(const struct recorder *r)
{
	return clock_read(CLOCK_BOOTTIME) + r->clock_offset;
}

static struct event *push(struct recorder *r, enum event_kind kind, enum event_source source, char *fields)
{
	struct queue *q = &r->queue;

	if (!q->events || q->count == q->cap) {
		q->cap = q->cap ? q->cap * 2 : 16;
		q->events = xresize(q->events, q->cap, sizeof(*q->events));
	}
	q->events[q->count] = (struct event){ .time = recorder_now(r),
					      .kind = event_kind_names[kind],
					      .source = event_source_names[source] };
	q->events[q->count].fields = fields;
	if (++q->count == 1 || q->count == TRANSACTION_EVENTS)
		pthread_cond_signal(&r->changed);
	return &q->events[q->count - 1];
}

static bool take_room(struct queue *q, enum share share, size_t bytes)
{
	if (q->used[share].events == QUEUED_EVENTS_MAX || bytes > QUEUED_FIELDS_MAX - q->used[share].bytes)
		return false;
	q->used[share].events++;
	q->used[share].bytes += bytes;
	return true;
}

static void tell_loss(struct recorder *r)
{
	if (r->lost.events || r->lost.bytes)
		push(r, EVENT_RUN, SOURCE_HOST,
		     xformat("{\"event\":\"dropped\",\"events\":%llu,\"bytes\":%llu}",
			     (unsigned long long)r->lost.events, (unsigned long long)r->lost.bytes));
	r->lost = (struct loss){ 0 };
}

/* Output past the limit is told once, at the end, rather than with every batch. */
static void tell_all_loss(struct recorder *r)
{
	r->lost.bytes += r->output_past_limit;
	r->output_past_limit = 0;
	tell_loss(r);
}

static void backdate(const struct recorder *r, struct event *event, int64_t age)
{
	if (age > 0)
		event->time = age < event->time - r->began ? event->time - age : r->began;
}

void recorder_event_aged(struct recorder *r, enum event_kind kind, enum event_source source,
			 struct json_object *fields, int64_t age)
{
	const bool is_end = kind == EVENT_RUN && text_is(json_get_text(fields, "event"), "end");
	AUTO_FREE char *text = xstrdup(fields ? json_text(fields) : "{}");

	json_object_put(fields);
	pthread_mutex_lock(&r->lock);
	if (is_end)
		tell_all_loss(r);
	if (kind == EVENT_NET)
		r->net_bytes += strlen(text);
	if (is_end || ((kind != EVENT_NET || r->net_bytes <= RECORDED_NET_MAX) &&
		       take_room(&r->queue, kind == EVENT_RUN ? SHARE_RUN : SHARE_OTHER, strlen(text))))
		backdate(r, push(r, kind, source, TAKE(text)), age);
	else
		r->lost.events++;
	pthread_mutex_unlock(&r->lock);
}

void recorder_event(struct recorder *r, enum event_kind kind, enum event_source source,
		    struct json_object *fields)
{
	recorder_event_aged(r, kind, source, fields, 0);
}

void recorder_hold(struct recorder *r)
{
	pthread_mutex_lock(&r->lock);
	r->held = true;
	pthread_mutex_unlock(&r->lock);
}

void recorder_release(struct recorder *r, const char *key, struct json_object *value)
{
	struct event *first;

	pthread_mutex_lock(&r->lock);
	first = r->held && r->queue.count ? r->queue.events : NULL;
	if (first) {
		AUTO_JSON struct json_object *fields = json_read_own(first->fields, strlen(first->fields));

		if (fields) {
			json_set(fields, key, TAKE(value));
			free(first->fields);
			first->fields = xstrdup(json_text(fields));
		}
	}
	r->held = false;
	pthread_cond_signal(&r->changed);
	pthread_mutex_unlock(&r->lock);
	json_object_put(value);
}

void recorder_attach(struct recorder *r, enum event_kind kind, enum event_source source,
		     struct json_object *fields, struct buf *data)
{
	char *text = xstrdup(json_text(fields));

	json_object_put(fields);
	pthread_mutex_lock(&r->lock);
	push(r, kind, source, text)->data = *data;
	pthread_mutex_unlock(&r->lock);
	*data = (struct buf){ 0 };
}

/* The event that takes the next bytes of a stream, or NULL if the queue is full. */
static struct event *output_event(struct recorder *r, enum output_stream stream)
{
	struct queue *q = &r->queue;
	struct event *last = q->count ? &q->events[q->count - 1] : NULL;

	if (last && last->kind == event_kind_names[EVENT_OUTPUT] && last->data.len < OUTPUT_EVENT_MAX &&
	    q->last_stream == stream && recorder_now(r) - last->time < MERGE_NS)
		return last;
	if (!take_room(q, SHARE_OUTPUT, 0))
		return NULL;
	q->last_stream = stream;
	return push(r, EVENT_OUTPUT, SOURCE_HOST,
		    xformat("{\"stream\":\"%s\"}", output_stream_names[stream]));
}

void recorder_output(struct recorder *r, enum output_stream stream, const void *data, size_t len)
{
	const char *at = data;

	pthread_mutex_lock(&r->lock);
	while (len && r->output_kept < RECORDED_OUTPUT_MAX) {
		struct event *event = output_event(r, stream);
		size_t n = min_size(len, RECORDED_OUTPUT_MAX - r->output_kept);

		if (event) {
			n = min_size(n, OUTPUT_EVENT_MAX - event->data.len);
			buf_add(&event->data, at, n);
			r->output_kept += n;
		} else {
			r->lost.bytes += n;
		}
		at += n;
		len -= n;
	}
	if (len && !r->output_past_limit)
		push(r, EVENT_RUN, SOURCE_HOST,
		     xformat("{\"event\":\"limit\",\"bytes\":%d}", RECORDED_OUTPUT_MAX));
	r->output_past_limit += len;
	pthread_mutex_unlock(&r->lock);
}

/* Waits for a batch. Returns false if it is the last. */
static bool take_batch(struct recorder *r, struct queue *out)
{
	struct timespec until;
	bool more;

	pthread_mutex_lock(&r->lock);
	while (!r->closing && (r->held || !r->queue.count))
		pthread_cond_wait(&r->changed, &r->lock);
	until = timespec_from_ns(clock_read(CLOCK_MONOTONIC) + GATHER_NS);
	while (!r->closing && r->queue.count < TRANSACTION_EVENTS)
		if (pthread_cond_clockwait(&r->changed, &r->lock, CLOCK_MONOTONIC, &until) != 0)
			break;
	more = !r->closing;
	if (more)
		tell_loss(r);
	else
		tell_all_loss(r);
	*out = r->queue;
	r->queue = (struct queue){ 0 };
	pthread_mutex_unlock(&r->lock);
	return more;
}

/* A notice of loss that is itself lost hands on its counts. */
static void count_lost(struct loss *lost, const struct event *event)
{
	AUTO_JSON struct json_object *fields = NULL;

	if (event->kind == event_kind_names[EVENT_RUN])
		fields = json_read_own(event->fields, strlen(event->fields));
	if (text_is(json_get_text(fields, "event"), "dropped")) {
		lost->events += (uint64_t)json_get_int(fields, "events");
		lost->bytes += (uint64_t)json_get_int(fields, "bytes");
	} else if (event->kind == event_kind_names[EVENT_OUTPUT]) {
		lost->bytes += event->data.len;
	} else {
		lost->events++;
	}
}

static int append(struct recorder *r, const struct event *events, size_t count, struct err *e)
{
	int result = 0;

	if (!r->lineage) {
		r->lineage = lineage_new();
		result = lineage_recall(r->lineage, r->store, r->run_id, e);
	}
	if (result == 0)
		result = store_append(r->store, r->run_id, events, count, r->lineage, e);
	if (result < 0)
		lineage_free(TAKE(r->lineage));
	return result;
}

static void write_batch(struct recorder *r, struct queue *q, bool more)
{
	struct loss lost = { 0 };
	size_t written = 0;

	while (written < q->count) {
		const struct event *first = &q->events[written];
		size_t n = 0, bytes = 0;
		struct err e;

		for (; written + n < q->count && n < TRANSACTION_EVENTS && bytes < TRANSACTION_BYTES; n++)
			bytes += first[n].data.len + strlen(first[n].fields);
		if (append(r, first, n, &e) < 0) {
			if (!r->failure.code)
				r->failure = e;
			break;
		}
		written += n;
		if (more || written < q->count)
			db_checkpoint(r->store, WAL_PAGES_WHILE_BUSY);
	}
	for (size_t i = 0; i < q->count; i++) {
		if (i >= written)
			count_lost(&lost, &q->events[i]);
		event_free(&q->events[i]);
	}
	free(q->events);
	pthread_mutex_lock(&r->lock);
	r->lost.events += lost.events;
	r->lost.bytes += lost.bytes;
	pthread_mutex_unlock(&r->lock);
}

static void *write_batches(void *arg)
{
	struct recorder *r = arg;
	struct queue batch;

	db_checkpoint(r->store, WAL_PAGES_AT_START);
	for (bool more = true; more;) {
		more = take_batch(r, &batch);
		write_batch(r, &batch, more);
	}
	/* If the last batch failed, there may still be room to say so. */
	if (r->failure.code && r->failure.code != -EBUSY) {
		take_batch(r, &batch);
		write_batch(r, &batch, false);
	}
	return NULL;
}

static void recorder_free(struct recorder *r)
{
	pthread_cond_destroy(&r->changed);
	pthread_mutex_destroy(&r->lock);
	lineage_free(r->lineage);
	free(r->run_id);
	free(r);
}

struct recorder *recorder_new(struct store *s, const char *run_id, struct err *e)
{
	struct recorder *r = xalloc(sizeof(*r));
	int failed;

	r->store = s;
	r->run_id = xstrdup(run_id);
	r->clock_offset = clock_now();
	r->clock_offset -= clock_read(CLOCK_BOOTTIME);
	r->began = recorder_now(r);
	pthread_mutex_init(&r->lock, NULL);
	pthread_cond_init(&r->changed, NULL);
	failed = thread_start(&r->thread, write_batches, r);
	if (!failed)
		return r;
	recorder_free(r);
	err_set(e, failed, "start the recorder");
	return NULL;
}

int recorder_close(struct recorder *r, struct err *e)
{
	int result = 0;

	if (!r)
		return 0;
	pthread_mutex_lock(&r->lock);
	r->closing = true;
	pthread_cond_signal(&r->changed);
	pthread_mutex_unlock(&r->lock);
	pthread_join(r->thread, NULL);
	if (r->failure.code)
		result = err_msg(e, r->failure.code, "part of the trace was not saved: %s", r->failure.msg);
	recorder_free(r);
	return result;
}
