#include "run/probes.h"

#include <sys/socket.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "wire/probe.h"

enum {
	FLUSH_MS = 5000,
	READ_SIZE = 64 * 1024,
	SLOTS = 1 << 15,
	NOTICES_MAX = 1000, /* of losses as they come; after that they are summed up at the end */
};

/* Both tables forget on a collision, which costs a duration or repeats an event. */
struct probe_reader {
	probe_emit_fn *emit;
	void *ctx;
	uint64_t events, bytes, left_out, notices, flushes;
	struct started {
		uint32_t pid;
		uint32_t serial; /* tells a process from an earlier one with its id, and one program from the
				    next */
		int64_t at;
	} started[SLOTS];
	struct written {
		uint64_t path, by;
	} written[SLOTS];
};

struct probes {
	struct peer *peer;
	struct probe_reader *reader;
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	int sock;
	bool reading, late; /* late: a flush has not been answered in time, so nobody waits until it is */
	uint64_t asked, answered;
};

struct probe_reader *probe_reader_new(probe_emit_fn *emit, void *ctx)
{
	struct probe_reader *r = xalloc(sizeof(*r));

	r->emit = emit;
	r->ctx = ctx;
	return r;
}

static struct json_object *event_new(const char *name, uint32_t pid)
{
	struct json_object *fields = json_object_new_object();

	json_set_text(fields, "event", name);
	if (pid)
		json_set_int(fields, "pid", pid);
	return fields;
}

void probe_reader_settle(struct probe_reader *r)
{
	struct json_object *fields;

	if (!r->left_out)
		return;
	fields = event_new("dropped", 0);
	json_set_int(fields, "events", (int64_t)(r->left_out & INT64_MAX));
	json_set_text(fields, "source", "guest");
	r->emit(r->ctx, EVENT_RUN, fields, 0);
	r->left_out = 0;
	r->notices++;
}

static int64_t happened_at(const struct probe_record *head)
{
	return clock_read(CLOCK_MONOTONIC) - head->age_us * 1000LL;
}

static struct json_object *exec_event(struct probe_reader *r, const struct probe_record *head,
				      const char *body)
{
	struct json_object *fields = event_new("exec", head->pid);
	struct started *slot = &r->started[head->pid % SLOTS];
	AUTO_STRV struct strv argv = { 0 };

	for (size_t at = 0; at < head->len; at += strlen(argv.v[argv.n - 1]) + 1)
		strv_own(&argv, xstrndup(body + at, strnlen(body + at, head->len - at)));
	if (slot->pid != head->pid)
		slot->at = happened_at(head);
	slot->pid = head->pid;
	slot->serial = (uint32_t)r->events;
	json_set_int(fields, "ppid", head->number);
	json_set_list(fields, "argv", &argv);
	json_set_bool(fields, "container", head->flags & PROBE_IN_CONTAINER);
	if (head->flags & PROBE_CUT_SHORT)
		json_set_bool(fields, "cut", true);
	return fields;
}

static struct json_object *exit_event(struct probe_reader *r, const struct probe_record *head)
{
	struct json_object *fields = event_new("exit", head->pid);
	struct started *slot = &r->started[head->pid % SLOTS];
	const int64_t duration = happened_at(head) - slot->at;

	if (head->number <= UINT8_MAX)
		json_set_int(fields, "status", head->number);
	if (slot->pid == head->pid) {
		json_set(fields, "duration", json_seconds(duration < 0 ? 0 : duration));
		slot->pid = 0;
	}
	return fields;
}

/* Notes who has last touched a path. Returns whether that is news. */
static bool touch(struct probe_reader *r, const char *path, uint64_t by)
{
	uint64_t hash = 0xcbf29ce484222325;
	struct written *slot;

	for (; *path; path++)
		hash = (hash ^ (uint8_t)*path) * 0x100000001b3;
	slot = &r->written[(hash ^ hash >> 32) % SLOTS];
	if (by && slot->path == hash && slot->by == by)
		return false;
	*slot = (struct written){ hash, by };
	return true;
}

static struct json_object *file_event(struct probe_reader *r, const struct probe_record *head,
				      const char *body)
{
	const struct started *process = &r->started[head->pid % SLOTS];
	const uint64_t writer = (r->flushes + 1) << 44 ^ (uint64_t)process->serial << 22 ^ head->pid;
	const size_t first = strnlen(body, head->len), rest = head->len - min_size(first + 1, head->len);
	AUTO_FREE char *path = xstrndup(body, first);
	AUTO_FREE char *to = rest ? xstrndup(body + first + 1, strnlen(body + first + 1, rest)) : NULL;
	const bool renamed = head->type == PROBE_RENAME;
	struct json_object *fields;

	if (*path != '/' || (renamed && (!to || *to != '/'))) {
		r->left_out++;
		return NULL;
	}
	if (!touch(r, path, head->type == PROBE_WRITE ? writer : 0))
		return NULL;
	fields = event_new(renamed ? "rename" : head->type == PROBE_WRITE ? "write" : "delete", head->pid);
	json_set_text(fields, "path", path);
	if (renamed) {
		touch(r, to, 0);
		json_set_text(fields, "to", to);
	}
	return fields;
}

static void take_event(struct probe_reader *r, const struct probe_record *head, const char *body)
{
	const bool of_process = head->type == PROBE_EXEC || head->type == PROBE_EXIT;
	struct json_object *fields;

	if (r->events >= PROBED_EVENTS_MAX || r->bytes >= PROBED_BYTES_MAX || (of_process && !head->pid)) {
		r->left_out++;
		return;
	}
	fields = !of_process                ? file_event(r, head, body)
		 : head->type == PROBE_EXEC ? exec_event(r, head, body)
					    : exit_event(r, head);
	if (!fields)
		return;
	r->events++;
	r->bytes += head->len;
	/* As they will be stored: an escape takes up to six bytes. */
	for (size_t i = 0; i < head->len; i++)
		r->bytes += body[i] < ' ' || body[i] > '~' || body[i] == '"' || body[i] == '\\' ? 5 : 0;
	r->emit(r->ctx, of_process ? EVENT_PROCESS : EVENT_FILE, fields, head->age_us * 1000LL);
}

int probe_reader_take(struct probe_reader *r, struct buf *in)
{
	struct probe_record head;
	size_t at = 0;
	int flushed = 0;

	for (; in->len - at >= sizeof(head); at += sizeof(head) + head.len) {
		memcpy(&head, in->data + at, sizeof(head));
		if (head.type >= PROBE_TYPE_COUNT || head.len > PROBE_BODY_MAX)
			return -EBADMSG;
		if (in->len - at - sizeof(head) < head.len)
			break;
		if (head.type == PROBE_LOST)
			r->left_out += head.number;
		else if (head.type == PROBE_FLUSHED)
			r->flushes++;
		else
			take_event(r, &head, in->data + at + sizeof(head));
		flushed += head.type == PROBE_FLUSHED;
		if ((head.type == PROBE_LOST || head.type == PROBE_FLUSHED) && r->notices < NOTICES_MAX)
			probe_reader_settle(r);
	}
	buf_skip(in, at);
	return flushed;
}

static void record(void *ctx, enum event_kind kind, struct json_object *fields, int64_t age_ns)
{
	const struct peer *peer = ctx;

	recorder_event_aged(peer->recorder, kind, SOURCE_GUEST, fields, age_ns);
}

static void note(struct peer *peer, const char *text)
{
	struct json_object *fields = event_new("note", 0);

	json_set_text(fields, "text", text);
	peer_record(peer, EVENT_RUN, fields);
}

static void *read_reports(void *ctx)
{
	struct probes *p = ctx;
	AUTO_BUF struct buf in = { 0 };
	bool heard = false;
	int flushed = 0;
	ssize_t n;

	while (flushed >= 0 && (n = fd_read_some(p->sock, buf_room(&in, READ_SIZE), READ_SIZE)) > 0) {
		buf_grew(&in, (size_t)n);
		heard = true;
		flushed = probe_reader_take(p->reader, &in);
		if (flushed <= 0)
			continue;
		pthread_mutex_lock(&p->lock);
		p->answered += (uint64_t)flushed;
		p->late &= p->answered < p->asked;
		pthread_cond_broadcast(&p->changed);
		pthread_mutex_unlock(&p->lock);
	}
	shutdown(p->sock, SHUT_RDWR);
	probe_reader_settle(p->reader);
	if (flushed < 0)
		note(p->peer,
		     "the sandbox sent a malformed report; processes and files are not traced from here on");
	else if (!heard)
		note(p->peer, "the sandbox did not report its processes and files");
	pthread_mutex_lock(&p->lock);
	p->reading = false;
	pthread_cond_broadcast(&p->changed);
	pthread_mutex_unlock(&p->lock);
	return NULL;
}

struct probes *probes_new(struct peer *peer, const struct strv *user_env)
{
	struct probes *p;

	if (text_is(strv_getenv(user_env, "WKS_TRACE"), "0"))
		return NULL;
	p = xalloc(sizeof(*p));
	*p = (struct probes){ .peer = peer,
			      .reader = probe_reader_new(record, peer),
			      .lock = PTHREAD_MUTEX_INITIALIZER,
			      .changed = PTHREAD_COND_INITIALIZER,
			      .sock = -1 };
	return p;
}

void probes_attach(struct probes *p, struct link *link)
{
	AUTO_STRV struct strv request = { 0 };
	struct err e;

	if (!p)
		return;
	probes_detach(p);
	strv_add(&request, "op=probe");
	pthread_mutex_lock(&p->lock);
	p->sock = link_open(link, &request, &e);
	p->answered = p->asked;
	p->late = false;
	p->reading = p->sock >= 0 && pthread_create(&p->thread, NULL, read_reports, p) == 0;
	if (!p->reading)
		fd_drop(&p->sock);
	pthread_mutex_unlock(&p->lock);
}

void probes_flush(struct probes *p)
{
	const struct timespec deadline = timespec_from_ns((clock_ms() + FLUSH_MS) * 1000000);

	if (!p)
		return;
	pthread_mutex_lock(&p->lock);
	if (p->reading && send(p->sock, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1)
		for (const uint64_t mine = ++p->asked; p->reading && !p->late && p->answered < mine;)
			if (pthread_cond_clockwait(&p->changed, &p->lock, CLOCK_MONOTONIC, &deadline) != 0)
				p->late = p->answered < mine;
	pthread_mutex_unlock(&p->lock);
}

void probes_hang_up(struct probes *p)
{
	if (!p || p->sock < 0)
		return;
	shutdown(p->sock, SHUT_RDWR);
	pthread_join(p->thread, NULL);
	if (p->late)
		note(p->peer, "the sandbox was too slow to report its last processes and files");
	pthread_mutex_lock(&p->lock);
	fd_drop(&p->sock);
	pthread_mutex_unlock(&p->lock);
}

void probes_detach(struct probes *p)
{
	probes_flush(p);
	probes_hang_up(p);
}

void probes_free(struct probes *p)
{
	probes_detach(p);
	if (p)
		free(p->reader);
	free(p);
}
