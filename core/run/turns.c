#include "run/turns.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "run/databases.h"

enum { BATCH_MAX = 16 }; /* turns saved before the loop sees to other things */

struct turns {
	int wake;
	atomic_uint begun; /* the latest turn whose reply is held */
	_Atomic uint64_t overspent; /* the tokens, once they have passed the limit */
	unsigned saved;
	int64_t due[TURNS_SAVED_MAX + 1]; /* by clock_ms(): until when each turn's reply is sure to wait */
	bool has_warned;
};

static bool hold_turn(void *ctx, unsigned turn)
{
	struct turns *t = ctx;

	if (turn > TURNS_SAVED_MAX)
		return false;
	t->due[turn] = clock_ms() + TURN_HOLD_MS;
	t->begun = turn;
	eventfd_write(t->wake, 1);
	return true;
}

static void note_overspent(void *ctx, uint64_t tokens)
{
	struct turns *t = ctx;

	t->overspent = tokens;
	eventfd_write(t->wake, 1);
}

static int count_event(void *ctx, const struct event *event)
{
	struct model_options *so_far = ctx;
	AUTO_JSON struct json_object *fields = json_read_own(event->fields, strlen(event->fields));
	const int64_t turn = json_get_int(fields, "turn");

	if (turn > so_far->turns)
		so_far->turns = (unsigned)turn;
	if (text_is(json_get_text(fields, "event"), "reply"))
		so_far->tokens += (uint64_t)json_get_int(fields, "input_tokens") +
				  (uint64_t)json_get_int(fields, "output_tokens");
	return 0;
}

static int count_so_far(const char *run_id, struct model_options *so_far, struct err *e)
{
	AUTO_STORE struct store *store = store_open_again(e);
	AUTO_STRV struct strv kinds = { 0 };

	strv_add(&kinds, event_kind_names[EVENT_MODEL]);
	return store ? store_events(store, run_id, &(struct event_query){ .kinds = &kinds }, count_event,
				    so_far, e)
		     : e->code;
}

int turns_watch(struct supervisor *s, struct err *e)
{
	const bool has_past = s->turns || s->request.purpose == PURPOSE_RESUME;
	struct model_options hooks = { .turn = hold_turn,
				       .hold_ms = TURN_HOLD_MS,
				       .overspent = note_overspent,
				       .max_tokens = s->request.max_tokens };
	struct turns *t = s->turns;

	if (!t) {
		t = s->turns = xalloc(sizeof(*t));
		t->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
		if (t->wake < 0)
			return err_set(e, -errno, "watch the model's turns");
	}
	/* A rollback gives back neither the numbers of turns nor tokens. */
	hooks.turns = t->begun;
	if (has_past && count_so_far(s->run.id, &hooks, e) < 0)
		return e->code;
	t->begun = t->saved = hooks.turns;
	hooks.ctx = t;
	network_watch_models(s->network, &hooks);
	return 0;
}

void turns_free(struct turns *t)
{
	if (t)
		fd_drop(&t->wake);
	free(t);
}

int turns_fd(const struct turns *t)
{
	return t ? t->wake : -1;
}

static void note_failure(struct supervisor *s, unsigned turn, const char *why)
{
	AUTO_FREE char *text = xformat("the working tree at turn %u is not saved: %s", turn, why);
	struct err later;

	if (!s->turns->has_warned)
		record_note(s, EVENT_RUN, "note", text);
	s->turns->has_warned = true;
	/* The command may have killed the file service, or an answer may have been left half read. */
	site_connect(&s->site, &later);
}

static void save_turn(struct supervisor *s, unsigned turn)
{
	struct json_object *event = json_object_new_object();
	struct oid_text commit;
	struct err e;
	const int r =
		mirror_save_turn(s->site.mirror, s->site.files, s->run.id, turn, TURN_BYTES_MAX, &commit, &e);

	json_set_text(event, "event", "turn");
	json_set_int(event, "turn", turn);
	json_set_text(event, r < 0 ? "error" : "commit", r < 0 ? e.msg : commit.s);
	if (clock_ms() >= s->turns->due[turn])
		json_set_bool(event, "late", true);
	peer_record(&s->peer, EVENT_CHECKPOINT, event);
	network_release_turn(s->network, turn);
	if (r < 0)
		note_failure(s, turn, e.msg);
}

static void save_turns(struct supervisor *s)
{
	struct turns *t = s->turns;

	for (int i = 0; i < BATCH_MAX && t->saved < t->begun; i++) {
		t->saved++;
		probes_flush(s->probes);
		databases_begin_turn(s, t->saved, t->wake);
		save_turn(s, t->saved);
	}
	if (t->saved < t->begun)
		eventfd_write(t->wake, 1);
}

void turns_attend(struct supervisor *s)
{
	struct turns *t = s->turns;
	eventfd_t count;

	eventfd_read(t->wake, &count);
	databases_attend_turn(s);
	if (t->saved < t->begun)
		save_turns(s);
	if (!t->overspent || s->stopping)
		return;
	s->stopping = true;
	if (s->commanding)
		command_end(&s->command, SIGTERM);
	else
		turns_name_end(s);
}

char *turns_overspent(const struct supervisor *s)
{
	const uint64_t tokens = s->turns ? s->turns->overspent : 0;

	return tokens ? xformat("stopped after %" PRIu64 " tokens, which is past --max-tokens %" PRIu64,
				tokens, s->request.max_tokens)
		      : NULL;
}

void turns_name_end(struct supervisor *s)
{
	char *remark = turns_overspent(s);

	if (!remark)
		return;
	free(s->remark);
	s->remark = remark;
	free(s->run.reason);
	s->run.reason = xstrdup("tokens");
	s->run.exit_code = STATUS_TOKENS;
}
