#include "run/databases.h"

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "data/changes_step.h"
#include "run/steps.h"

enum { LIVE_DIFFS_MAX = 16, TURN_PATIENCE_NS = 300 * 1000 * 1000 };

struct live_diff {
	struct supervisor *s;
	struct strv env;
	struct data_site site;
	struct changes *changes;
	int sock;
};

/* A process has one supervisor. An engine makes one diff at a time, and the run's own goes first. */
static struct {
	pthread_mutex_t turn;
	pthread_mutex_t lock; /* for `live` */
	struct live_diff *live[LIVE_DIFFS_MAX];
	struct digest_text recorded;
} diffs = { .turn = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER };

static struct data_site site_of(struct supervisor *s, struct strv *env)
{
	struct data_site d = site_for_data(&s->site, &s->plan, env);

	steps_env(&(struct stepper){ &s->plan, &s->site, &s->env }, env);
	d.files = NULL;
	return d;
}

static void compare(const struct services *all, const struct data_site *d, bool live, struct changes *c)
{
	for (size_t i = 0; i < all->n && !changes_abandoned(c); i++) {
		struct service *service = &all->v[i];
		struct err e;

		changes_service(c, service->name, service->engine->name);
		if (service->engine->diff(d, service, live, c, &e) < 0)
			changes_problem(c, e.msg);
	}
}

static struct json_object *finish(const struct services *all, struct changes *c)
{
	struct json_object *result = changes_end(c);
	AUTO_STRV struct strv names = { 0 };

	for (size_t i = 0; i < all->n; i++)
		strv_add(&names, all->v[i].name);
	json_set_list(result, "compared", &names);
	return result;
}

/* The clients of live diffs then ask again, or read the record. */
static bool seize_turn(void)
{
	const struct timespec until = timespec_from_ns(clock_now() + TURN_PATIENCE_NS);

	pthread_mutex_lock(&diffs.lock);
	for (size_t i = 0; i < LIVE_DIFFS_MAX; i++)
		if (diffs.live[i])
			changes_abandon(diffs.live[i]->changes);
	pthread_mutex_unlock(&diffs.lock);
	return pthread_mutex_timedlock(&diffs.turn, &until) == 0;
}

/* A live diff may be stuck, as when the command's end has stopped its programs. It keeps what the engines
 * know of this sandbox, so here they start with nothing, as they do in one that was restored. */
static void compare_aside(const struct services *all, const struct data_site *d, bool live, struct changes *c)
{
	AUTO_FREE struct service *copies = xalloc(all->n * sizeof(*copies));
	const struct services fresh = { copies, all->n };

	for (size_t i = 0; i < all->n; i++) {
		const struct service *s = &all->v[i];

		copies[i] = (struct service){
			.engine = s->engine, .name = s->name, .options = s->options, .imports = s->imports
		};
	}
	compare(&fresh, d, live, c);
	services_release(&fresh);
}

static bool has_earlier_record(const struct supervisor *s)
{
	AUTO_JSON struct json_object *fields = NULL;
	AUTO_STORE struct store *second = NULL;
	struct err e;

	if (*diffs.recorded.hex || s->request.purpose != PURPOSE_RESUME)
		return *diffs.recorded.hex;
	second = store_open_again(&e);
	return !second || store_last_event(second, s->run.id, EVENT_DB, &fields, NULL, &e) != 0;
}

static void store_result(struct supervisor *s, struct json_object *result)
{
	AUTO_BUF struct buf text = { 0 };
	struct digest_text name;
	struct digest d;

	buf_puts(&text, json_text(result));
	digest_start(&d);
	digest_text(&d, buf_str(&text));
	name = digest_end(&d);
	if (!text_is(name.hex, diffs.recorded.hex))
		recorder_attach(s->peer.recorder, EVENT_DB, SOURCE_GUEST, changes_brief(result), &text);
	diffs.recorded = name;
}

void databases_record(struct supervisor *s, bool live)
{
	AUTO_JSON struct json_object *result = NULL;
	AUTO_STRV struct strv env = { 0 };
	struct data_site d;
	struct changes *c;

	if (!s->plan.services.n)
		return;
	d = site_of(s, &env);
	c = changes_new();
	if (seize_turn()) {
		compare(&s->plan.services, &d, live, c);
		pthread_mutex_unlock(&diffs.turn);
	} else {
		compare_aside(&s->plan.services, &d, live, c);
	}
	result = finish(&s->plan.services, c);
	strv_free(&s->data_lines);
	changes_summary(result, &s->data_lines);
	if (s->data_lines.n || has_earlier_record(s))
		store_result(s, result);
}

/* As a file, so that a client that does not read holds nothing up. */
static void send_result(int sock, struct json_object *result)
{
	AUTO_FD int file = memfd_create("diff", MFD_CLOEXEC);
	const char *text = json_text(result);
	const int r = file < 0 ? -errno : fd_write_all(file, text, strlen(text));
	struct err e;

	if (r < 0)
		err_set(&e, r, "hand over the diff");
	else
		lseek(file, 0, SEEK_SET);
	control_answer(sock, message_new("answer"), r < 0 ? &e : NULL, &file, r >= 0);
}

static bool replace_live_diff(const struct live_diff *old, struct live_diff *new)
{
	size_t i = 0;

	pthread_mutex_lock(&diffs.lock);
	while (i < LIVE_DIFFS_MAX && diffs.live[i] != old)
		i++;
	if (i < LIVE_DIFFS_MAX)
		diffs.live[i] = new;
	pthread_mutex_unlock(&diffs.lock);
	return i < LIVE_DIFFS_MAX;
}

static void live_diff_end(struct live_diff *x, bool made)
{
	struct json_object *result;
	struct err e;

	replace_live_diff(x, NULL);
	made = made && !changes_abandoned(x->changes) && link_check(x->site.sandbox->link, &e) == 0;
	result = finish(&x->s->plan.services, x->changes);
	if (made)
		send_result(x->sock, result);
	json_object_put(result);
	fd_drop(&x->sock);
	strv_free(&x->env);
	free(x);
}

/* It counts as an exec, so the sandbox outlives it. */
static void *run_live_diff(void *ctx)
{
	struct live_diff *x = ctx;
	struct supervisor *s = x->s;

	pthread_mutex_lock(&diffs.turn);
	compare(&s->plan.services, &x->site, true, x->changes);
	pthread_mutex_unlock(&diffs.turn);
	live_diff_end(x, true);
	s->execs--;
	eventfd_write(s->exec_ended, 1);
	return NULL;
}

static int serve_diff(struct supervisor *s, int *fd, struct err *e)
{
	struct live_diff *x;
	pthread_t thread;
	int pair[2], r;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return err_set(e, -errno, "start the diff");
	*fd = pair[0];
	x = xalloc(sizeof(*x));
	*x = (struct live_diff){ .s = s, .changes = changes_new(), .sock = pair[1] };
	x->site = site_of(s, &x->env);
	if (!replace_live_diff(NULL, x)) {
		live_diff_end(x, false);
		return err_msg(e, -EBUSY, "%d diffs are waiting, which is the limit", LIVE_DIFFS_MAX);
	}
	s->execs++;
	r = -pthread_create(&thread, NULL, run_live_diff, x);
	if (r == 0)
		return -pthread_detach(thread);
	s->execs--;
	live_diff_end(x, false);
	return err_set(e, r, "start the diff");
}

/* The diff for a model turn, of which one is made at a time. Its thread sets `done` and touches no more of
 * this. */
static struct {
	struct live_diff diff; /* with no `changes` when there is none */
	pthread_t thread;
	atomic_bool done;
	int wake;
	unsigned turn, wanted;
	struct json_object *outline; /* of the last one */
} step;

static void *run_turn_diff(void *ctx)
{
	struct live_diff *x = ctx;

	pthread_mutex_lock(&diffs.turn);
	compare(&x->s->plan.services, &x->site, true, x->changes);
	pthread_mutex_unlock(&diffs.turn);
	step.done = true;
	eventfd_write(step.wake, 1);
	return NULL;
}

/* NULL if it was abandoned. */
static struct json_object *take_turn_diff(void)
{
	AUTO_JSON struct json_object *result = NULL;
	bool made;

	replace_live_diff(&step.diff, NULL);
	made = !changes_abandoned(step.diff.changes);
	result = changes_end(TAKE(step.diff.changes));
	strv_free(&step.diff.env);
	return made ? changes_outline(result) : NULL;
}

static void start_turn_diff(struct supervisor *s)
{
	step.diff = (struct live_diff){ .s = s, .changes = changes_new() };
	step.diff.site = site_of(s, &step.diff.env);
	step.turn = step.wanted;
	step.done = false;
	if (!replace_live_diff(NULL, &step.diff) ||
	    pthread_create(&step.thread, NULL, run_turn_diff, &step.diff) != 0)
		json_object_put(take_turn_diff());
}

/* A run that was paused has a record of how its databases stood then. */
static struct json_object *recorded_outline(const struct supervisor *s)
{
	AUTO_JSON struct json_object *fields = NULL, *result = NULL;
	AUTO_BUF struct buf text = { 0 };
	struct err e;
	AUTO_STORE struct store *second = store_open_again(&e);

	if (second && store_last_event(second, s->run.id, EVENT_DB, &fields, &text, &e) > 0)
		result = json_read_own(buf_str(&text), text.len);
	return changes_outline(result);
}

void databases_begin_turn(struct supervisor *s, unsigned turn, int wake)
{
	if (!s->plan.services.n)
		return;
	if (!step.wanted && s->request.purpose == PURPOSE_RESUME)
		step.outline = recorded_outline(s);
	step.wanted = turn;
	if (step.diff.changes)
		return;
	step.wake = wake;
	start_turn_diff(s);
}

void databases_attend_turn(struct supervisor *s)
{
	AUTO_JSON struct json_object *outline = NULL;
	struct json_object *fields;

	if (!step.diff.changes || !step.done)
		return;
	pthread_join(step.thread, NULL);
	outline = take_turn_diff();
	fields = outline ? changes_step(step.outline, outline) : NULL;
	if (fields) {
		json_set_int(fields, "turn", step.turn);
		recorder_event(s->peer.recorder, EVENT_DB, SOURCE_GUEST, fields);
		json_object_put(step.outline);
		step.outline = TAKE(outline);
	}
	if (step.wanted > step.turn)
		start_turn_diff(s);
}

void databases_drop_turn(void)
{
	if (!step.diff.changes)
		return;
	changes_abandon(step.diff.changes);
	pthread_join(step.thread, NULL);
	json_object_put(take_turn_diff());
}

int databases_client(const struct services *all, const char *name, const char *database,
		     const char *workspace, struct strv *argv, struct err *e)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_FREE char *list = NULL;

	if (!all->n)
		return err_msg(e, -ENOENT, "there are no databases; the setting \"services\" adds them");
	for (size_t i = 0; i < all->n; i++) {
		const struct service *service = &all->v[i];

		if (name ? text_is(name, service->name) : all->n == 1)
			return service->engine->shell(service, workspace, database, argv, e);
		strv_add(&names, service->name);
	}
	list = strv_join(&names, ", ");
	if (name)
		return err_msg(e, -ENOENT, "there is no service '%.100s', only %s", name, list);
	return err_msg(e, -EINVAL, "there are several services (%s); choose one with --service", list);
}

int databases_serve(struct supervisor *s, struct json_object *request, struct json_object *answer, int *fd,
		    struct err *e)
{
	AUTO_STRV struct strv argv = { 0 };

	if (text_is(json_get_text(request, "op"), "db_diff"))
		return serve_diff(s, fd, e);
	if (databases_client(&s->plan.services, json_get_text(request, "service"),
			     json_get_text(request, "database"), s->plan.workspace, &argv, e) < 0)
		return e->code;
	json_set_list(answer, "argv", &argv);
	return 0;
}
