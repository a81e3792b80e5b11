#include "trace/lineage.h"

#include <ctype.h>

#include "base/fs.h"
#include "base/text.h"

enum {
	TURNS = 256,
	CALLS = 128,
	MARKS = 64,
	PROCESS_SETS = 8192,
	PROCESS_WAYS = 4,
	RECALLED_EVENTS = 200000,
	COMMAND_MAX = 160, /* of a call's summary, which may itself have been cut */
	MENTIONS_MAX = 4096,
	SUBJECT_MAX = 32768,
	/* How long after its result a call still takes an event: one that it names, and any other. */
	LATE_NAMED_NS = 2000 * 1000 * 1000,
	LATE_NS = 100 * 1000 * 1000,
};

struct turn {
	int64_t number, seq, last_call;
	unsigned calls;
	uint64_t address;
};

struct call {
	int64_t seq, time;
	int64_t end_seq, end_time; /* 0 while it is open */
	uint64_t id;
	char *command, *mentions; /* as words */
	bool has_process;
};

struct process {
	int64_t pid, ppid, seq;
	int64_t time; /* only a call after this can be one that it serves */
	bool exited, in_call;
};

struct mark {
	uint64_t name;
	int64_t seq;
};

struct lineage {
	struct turn turns[TURNS];
	struct call calls[CALLS];
	struct mark marks[MARKS]; /* checkpoints */
	size_t call_count, mark_count;
	struct process *processes; /* made with the first */
	int64_t answered; /* when a model last said something */
	int64_t restored; /* the seq of the latest resume or rollback */
};

/* The event that is being placed. */
struct arrival {
	int64_t seq, time;
	const char *event;
	struct json_object *fields;
};

struct lineage *lineage_new(void)
{
	return xalloc(sizeof(struct lineage));
}

static void call_free(struct call *call)
{
	free(call->command);
	free(call->mentions);
}

void lineage_free(struct lineage *l)
{
	if (!l)
		return;
	for (size_t i = 0; i < l->call_count; i++)
		call_free(&l->calls[i]);
	free(l->processes);
	free(l);
}

/* FNV-1a of a member's text, up to any of the characters in `stop`. */
static uint64_t hash_of(const struct arrival *a, const char *key, const char *stop)
{
	const char *text = json_get_text(a->fields, key);
	uint64_t hash = 0xcbf29ce484222325;

	for (size_t i = 0, len = text ? strcspn(text, stop) : 0; i < len; i++)
		hash = (hash ^ (uint8_t)text[i]) * 0x100000001b3;
	return hash;
}

static uint64_t address_of(const struct arrival *a)
{
	return hash_of(a, "host", ":") * 31 + hash_of(a, "path", "?");
}

/* Agents wrap a command in quoting of their own, so texts are compared as " whole words " alone. */
static void add_words(struct buf *out, const char *text, size_t max)
{
	if (!out->len)
		buf_putc(out, ' ');
	while (text && *text) {
		size_t len = 0;

		while (isalnum((uint8_t)text[len]) || (uint8_t)text[len] > 127)
			len++;
		if (out->len + len > max)
			return;
		if (len) {
			buf_add(out, text, len);
			buf_putc(out, ' ');
		}
		text += len ? len : 1;
	}
}

/* What an event is about, to be compared with calls. */
struct subject {
	struct buf whole; /* may hold a call's command */
	struct buf name; /* may be mentioned by a call */
};

static void subject_free(struct subject *s)
{
	buf_free(&s->whole);
	buf_free(&s->name);
}

static void read_subject(const struct arrival *a, struct subject *out)
{
	const char *to = json_get_text(a->fields, "to"), *path = to ? to : json_get_text(a->fields, "path");
	const char *host = json_get_text(a->fields, "host");
	AUTO_STRV struct strv argv = { 0 };

	json_get_list(a->fields, "argv", &argv);
	add_words(&out->whole, host, SUBJECT_MAX);
	add_words(&out->whole, path, SUBJECT_MAX);
	add_words(&out->name, host ? host : path ? path_base(path) : NULL, MENTIONS_MAX);
	for (size_t i = 0; i < argv.n; i++) {
		add_words(&out->whole, argv.v[i], SUBJECT_MAX);
		add_words(&out->name, i ? argv.v[i] : path_base(argv.v[i]), MENTIONS_MAX);
	}
}

static bool is_open(const struct call *call, int64_t time)
{
	return !call->end_seq || time <= call->end_time;
}

/* 0 if the call does not name the subject; otherwise the higher the likelier. */
static size_t likeness(const struct call *call, const struct subject *s, int64_t time)
{
	size_t len = 0;

	if (call->command[1] && strstr(s->whole.data, call->command))
		len = strlen(call->command);
	else if (s->name.len > 1 && strstr(call->mentions, s->name.data))
		len = 1;
	return len ? len * 4 + (is_open(call, time) ? 2 : 0) + !call->has_process : 0;
}

enum need { NEED_NOTHING, NEED_NAMING, NEED_NAMING_WHILE_OPEN };

/* The call, made later than the time `after`, during which something happened. Several that do not name it
 * give none. */
static struct call *find_call(struct lineage *l, const struct arrival *a, int64_t after, enum need need)
{
	__attribute__((cleanup(subject_free))) struct subject subject = { 0 };
	struct call *named = NULL, *open = NULL, *late = NULL;
	size_t best = 0, opens = 0, lates = 0;

	for (struct call *call = l->calls; call < l->calls + l->call_count; call++) {
		const bool still_open = is_open(call, a->time);
		size_t like;

		if (call->time <= after || a->time < call->time - LATE_NS ||
		    (!still_open &&
		     (need == NEED_NAMING_WHILE_OPEN || a->time - call->end_time > LATE_NAMED_NS)))
			continue;
		if (!subject.whole.len)
			read_subject(a, &subject);
		like = likeness(call, &subject, a->time);
		if (like > best) {
			best = like;
			named = call;
		}
		if (still_open && a->time >= call->time) {
			open = call;
			opens++;
		} else if (!still_open && a->time - call->end_time < LATE_NS &&
			   l->answered <= call->end_time) {
			late = call;
			lates++;
		}
	}
	if (named || need != NEED_NOTHING)
		return named;
	return opens == 1 ? open : !opens && lates == 1 ? late : NULL;
}

static struct turn *find_turn(struct lineage *l, int64_t number)
{
	struct turn *turn = &l->turns[(uint64_t)number % TURNS];

	return turn->seq && turn->number == number ? turn : NULL;
}

static int64_t under_turn(struct lineage *l, const struct arrival *a)
{
	const struct turn *turn = find_turn(l, json_get_int(a->fields, "turn"));

	return turn ? turn->seq : 0;
}

static int64_t place_model(struct lineage *l, const struct arrival *a)
{
	const int64_t number = json_get_int(a->fields, "turn");

	if (!text_is(a->event, "request")) {
		l->answered = a->time;
		return under_turn(l, a);
	}
	l->turns[(uint64_t)number % TURNS] =
		(struct turn){ .number = number, .seq = a->seq, .address = address_of(a) };
	return 0;
}

/* Calls stay in their order. The oldest that has ended makes room, or else the oldest. */
static struct call *new_call(struct lineage *l)
{
	size_t old = 0;

	if (l->call_count < CALLS)
		return &l->calls[l->call_count++];
	while (old < CALLS && !l->calls[old].end_seq)
		old++;
	old %= CALLS;
	call_free(&l->calls[old]);
	memmove(&l->calls[old], &l->calls[old + 1], (CALLS - 1 - old) * sizeof(l->calls[0]));
	return &l->calls[CALLS - 1];
}

static int64_t place_call(struct lineage *l, const struct arrival *a)
{
	struct turn *turn = find_turn(l, json_get_int(a->fields, "turn"));
	const char *summary = json_get_text(a->fields, "summary");
	struct buf command = { 0 }, mentions = { 0 };

	add_words(&command, summary, COMMAND_MAX);
	add_words(&mentions, summary, MENTIONS_MAX);
	add_words(&mentions, json_object_get_string(json_get(a->fields, "input")), MENTIONS_MAX);
	*new_call(l) = (struct call){ .seq = a->seq,
				      .time = a->time,
				      .id = hash_of(a, "id", ""),
				      .command = buf_take(&command),
				      .mentions = buf_take(&mentions) };
	if (!turn)
		return 0;
	turn->calls++;
	turn->last_call = a->seq;
	return turn->seq;
}

/* Ids need not be unique: the first open call has it, or else the latest. */
static int64_t place_result(struct lineage *l, const struct arrival *a)
{
	const uint64_t id = hash_of(a, "id", "");
	int64_t latest = 0;

	for (struct call *call = l->calls; call < l->calls + l->call_count; call++) {
		if (call->id != id)
			continue;
		latest = call->seq;
		if (!call->end_seq) {
			call->end_seq = a->seq;
			call->end_time = a->time;
			break;
		}
	}
	return latest;
}

static int64_t place_tool(struct lineage *l, const struct arrival *a)
{
	return text_is(a->event, "call") ? place_call(l, a) : place_result(l, a);
}

static struct process *process_set(const struct lineage *l, int64_t pid)
{
	return &l->processes[(uint64_t)pid % PROCESS_SETS * PROCESS_WAYS];
}

static struct process *find_process(const struct lineage *l, int64_t pid)
{
	for (size_t i = 0; pid > 0 && l->processes && i < PROCESS_WAYS; i++)
		if (process_set(l, pid)[i].pid == pid)
			return &process_set(l, pid)[i];
	return NULL;
}

/* One that has exited is kept while there is room: its requests may end later, and a rollback revives it. */
static struct process *process_room(struct lineage *l, int64_t pid)
{
	struct process *set, *room = find_process(l, pid);

	if (room)
		return room;
	if (!l->processes)
		l->processes = xalloc(sizeof(*l->processes) * PROCESS_SETS * PROCESS_WAYS);
	room = set = process_set(l, pid);
	for (struct process *p = set; p < set + PROCESS_WAYS; p++) {
		if (!p->seq)
			return p;
		if (p->exited != room->exited ? p->exited : p->exited == (p->seq < room->seq))
			room = p;
	}
	return room;
}

static int64_t place_exec(struct lineage *l, const struct arrival *a)
{
	struct process made = { .pid = json_get_int(a->fields, "pid"),
				.ppid = json_get_int(a->fields, "ppid"),
				.seq = a->seq };
	const struct process *self = find_process(l, made.pid), *above = find_process(l, made.ppid);
	struct call *call = NULL;
	int64_t parent;

	if (self && !self->exited && self->seq > l->restored &&
	    (self->ppid == made.ppid || made.pid == made.ppid)) {
		above = self; /* the same process goes on as another program */
		made.ppid = self->ppid;
	}
	/* What an earlier call left running keeps its children, unless it is a shell that serves this one. */
	if (above != self || !above || !above->in_call)
		call = find_call(l, a, above ? above->time : 0,
				 above && above->in_call ? NEED_NAMING_WHILE_OPEN : NEED_NOTHING);
	if (call)
		call->has_process = true;
	made.time = call && call->time > a->time     ? call->time
		    : above && above->time > a->time ? above->time
						     : a->time;
	made.in_call = call || (above && above->in_call);
	parent = call ? call->seq : above ? above->seq : 0;
	if (made.pid > 0)
		*process_room(l, made.pid) = made;
	return parent;
}

static int64_t under_call(struct lineage *l, const struct arrival *a)
{
	const struct call *call = find_call(l, a, 0, NEED_NOTHING);

	return call ? call->seq : 0;
}

static int64_t place_process(struct lineage *l, const struct arrival *a)
{
	struct process *p;

	if (text_is(a->event, "exec"))
		return place_exec(l, a);
	p = find_process(l, json_get_int(a->fields, "pid"));
	if (!p)
		return under_call(l, a);
	p->exited = true;
	return p->seq;
}

static int64_t place_file(struct lineage *l, const struct arrival *a)
{
	const struct process *p = find_process(l, json_get_int(a->fields, "pid"));
	const struct call *call;

	if (!p)
		return under_call(l, a);
	/* An agent's tools for editing start no process. */
	call = p->in_call ? NULL : find_call(l, a, p->time, NEED_NAMING);
	return call ? call->seq : p->seq;
}

static int64_t place_net(struct lineage *l, const struct arrival *a)
{
	const struct process *p = find_process(l, json_get_int(a->fields, "pid"));
	const double seconds = json_object_get_double(json_get(a->fields, "duration"));
	const uint64_t address = address_of(a);
	struct arrival begun = *a;
	int64_t request = 0;

	if (p)
		return p->seq;
	if (json_get(a->fields, "during") || text_is(json_get_text(a->fields, "direction"), "in"))
		return 0;
	/* A request to the model ends while the calls that it brought are open. */
	for (const struct turn *turn = l->turns; turn < l->turns + TURNS; turn++)
		if (turn->address == address && turn->seq > request)
			request = turn->seq;
	if (seconds > 0 && seconds < 1e6)
		begun.time -= (int64_t)(seconds * 1e9);
	return request ? request : under_call(l, &begun);
}

/* It holds what changed before request `turn`, which is the work of the turn before. */
static int64_t place_db(struct lineage *l, const struct arrival *a)
{
	const int64_t number = json_get_int(a->fields, "turn");
	const struct turn *turn = number > 0 ? find_turn(l, number - 1) : NULL;

	return !turn ? under_turn(l, a) : turn->calls == 1 ? turn->last_call : turn->seq;
}

/* The calls that are open are again those that were at the checkpoint. */
static void roll_back(struct lineage *l, const struct arrival *a)
{
	const uint64_t name = hash_of(a, "name", "");
	int64_t mark = 0;

	for (size_t i = 0; i < MARKS; i++)
		if (l->marks[i].name == name && l->marks[i].seq > mark)
			mark = l->marks[i].seq;
	for (struct call *call = l->calls; call < l->calls + l->call_count; call++) {
		if (call->seq > mark) {
			call->end_seq = call->end_seq ? call->end_seq : a->seq;
			call->end_time = 0;
		} else if (call->end_seq > mark) {
			call->end_seq = 0;
		}
	}
}

static int64_t place_checkpoint(struct lineage *l, const struct arrival *a)
{
	if (text_is(a->event, "checkpoint"))
		l->marks[l->mark_count++ % MARKS] = (struct mark){ hash_of(a, "name", ""), a->seq };
	if (text_is(a->event, "rollback"))
		roll_back(l, a);
	if (text_is(a->event, "rollback") || text_is(a->event, "resume"))
		l->restored = a->seq;
	return text_is(a->event, "turn") ? under_turn(l, a) : 0;
}

static const struct {
	enum event_kind kind;
	bool is_remembered;
	int64_t (*place)(struct lineage *l, const struct arrival *a);
} placers[] = {
	{ EVENT_FILE, false, place_file },
	{ EVENT_PROCESS, true, place_process },
	{ EVENT_NET, false, place_net },
	{ EVENT_MODEL, true, place_model },
	{ EVENT_TOOL, true, place_tool },
	{ EVENT_DB, false, place_db },
	{ EVENT_CHECKPOINT, true, place_checkpoint },
};

int64_t lineage_place(struct lineage *l, int64_t seq, const struct event *event)
{
	for (size_t i = 0; i < COUNT(placers); i++) {
		if (event_is(event, placers[i].kind)) {
			AUTO_JSON struct json_object *fields = event_fields(event);

			return placers[i].place(l,
						&(struct arrival){ seq, event->time,
								   json_get_text(fields, "event"), fields });
		}
	}
	return 0;
}

static int recall(void *ctx, const struct event *event)
{
	lineage_place(ctx, event->seq, event);
	return 0;
}

int lineage_recall(struct lineage *l, struct store *s, const char *run_id, struct err *e)
{
	AUTO_STRV struct strv kinds = { 0 };
	struct event_query query = { .kinds = &kinds, .last = RECALLED_EVENTS, .without_data = true };

	for (size_t i = 0; i < COUNT(placers); i++)
		if (placers[i].is_remembered)
			strv_add(&kinds, event_kind_names[placers[i].kind]);
	return store_events(s, run_id, &query, recall, l, e);
}
