#include "run/notifier.h"

#include <signal.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/proc.h"
#include "base/text.h"
#include "trace/store.h"

enum {
	LONG_MS = 30000,
	SETTLE_MS = 1500, /* an agent that goes on by itself has made its next request by then */
	REPEAT_MS = 10000, /* between two calls that the sandbox can bring about */
	COMMAND_SHOWN = 60,
	FIRST_ERROR_STATUS = 400, /* after one, the agent tries again */
};

struct notifier {
	struct peer *peer;
	struct strv env;
	char *command, *repo;
	bool interactive;
	int64_t long_ms, began;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	pthread_t timer;
	char id[RUN_ID_LEN + 1];
	bool has_timer, ended;
	bool in_tool; /* the model has called one, and has had no result since */
	unsigned unanswered; /* model requests */
	int64_t turn_settles, next_question; /* 0: never, and at once */
};

static bool has_desktop(const struct strv *env)
{
	for (const char *const *name = ARGV("DBUS_SESSION_BUS_ADDRESS", "WAYLAND_DISPLAY", "DISPLAY"); *name;
	     name++)
		if (*(strv_getenv(env, *name) ?: ""))
			return true;
	return false;
}

/* notify-send reads backslash escapes in a body, and the desktop reads markup. */
static char *as_body(const char *text)
{
	AUTO_BUF struct buf out = { 0 };

	for (; *text; text++)
		if (strchr("&<>", *text))
			buf_puts(&out, *text == '&' ? "&amp;" : *text == '<' ? "&lt;" : "&gt;");
		else if (*text == '\\')
			buf_puts(&out, "\\\\");
		else
			buf_putc(&out, *text);
	return buf_take(&out);
}

static void *reap(void *ctx)
{
	AUTO_FREE pid_t *pid = ctx;

	proc_wait(*pid);
	return NULL;
}

static void call_desktop(const struct notifier *n, const char *text)
{
	AUTO_FREE char *program = has_desktop(&n->env) ? proc_which_in(&n->env, "notify-send") : NULL;
	AUTO_FREE char *title = xformat("wks: %s", n->repo), *body = as_body(text);
	AUTO_FREE pid_t *pid = xalloc(sizeof(*pid));
	pthread_t thread;

	if (!program)
		return;
	*pid = proc_start(&(struct proc){ .argv = ARGV(program, "--app-name=wks", "--", title, body),
					  .env = strv_items(&n->env),
					  .cwd = "/",
					  .detach = true },
			  &(struct err){ 0 });
	if (*pid > 0 && pthread_create(&thread, NULL, reap, pid) == 0) {
		pid = NULL;
		pthread_detach(thread);
	}
}

static void call_user(const struct notifier *n, const char *what)
{
	AUTO_FREE char *raw = xformat("run %s%s(%s) %s", n->id, *n->id ? " " : "", n->command, what);
	AUTO_FREE char *text = text_shown(raw);
	struct json_object *message = message_new("notify");

	json_set_text(message, "text", text);
	peer_send(n->peer, message, NULL, 0);
	call_desktop(n, text);
}

/* A terminal's time of access is that of the last key, to within some seconds. */
static bool is_long(const struct notifier *n)
{
	struct stat st;
	bool typing;

	pthread_mutex_lock(&n->peer->sending);
	typing = n->long_ms && fstat(n->peer->terminal, &st) == 0 &&
		 (clock_now() - timespec_ns(st.st_atim)) / 1000000 < n->long_ms;
	pthread_mutex_unlock(&n->peer->sending);
	return !typing && clock_ms() - n->began >= n->long_ms;
}

static char *short_command(const struct strv *argv)
{
	char *text = text_command(strv_items(argv));
	size_t len = COMMAND_SHOWN;

	if (strlen(text) <= COMMAND_SHOWN + strlen("..."))
		return text;
	while (len && (text[len] & 0xc0) == 0x80)
		len--;
	memcpy(text + len, "...", sizeof("..."));
	return text;
}

struct notifier *notifier_new(struct peer *peer, const struct run_request *request)
{
	const char *setting = request->settings.notify;
	int64_t long_ms = LONG_MS;
	struct notifier *n;

	if (setting && !parse_duration(setting, &long_ms))
		return NULL;
	n = xalloc(sizeof(*n));
	*n = (struct notifier){
		.peer = peer,
		.command = short_command(&request->argv),
		.repo = text_shown(path_base(request->root ?: "")),
		.interactive = request->stdio.terminals & 1,
		.long_ms = long_ms,
		.began = clock_ms(),
	};
	strv_add_all(&n->env, strv_items(&request->user_env));
	pthread_mutex_init(&n->lock, NULL);
	pthread_cond_init(&n->changed, NULL);
	return n;
}

void notifier_name(struct notifier *n, const char *run_id)
{
	if (!n)
		return;
	pthread_mutex_lock(&n->lock);
	memcpy(n->id, run_id, strnlen(run_id, RUN_ID_LEN));
	pthread_mutex_unlock(&n->lock);
}

static void *await_turns(void *ctx)
{
	struct notifier *n = ctx;
	int64_t next_call = 0;

	pthread_mutex_lock(&n->lock);
	while (!n->ended) {
		const int64_t due = n->turn_settles > next_call ? n->turn_settles : next_call;
		const struct timespec until = timespec_from_ns(due * 1000000);

		if (!n->turn_settles) {
			pthread_cond_wait(&n->changed, &n->lock);
		} else if (clock_left(due)) {
			pthread_cond_clockwait(&n->changed, &n->lock, CLOCK_MONOTONIC, &until);
		} else {
			n->turn_settles = 0;
			if (!is_long(n))
				continue;
			call_user(n, "waits for your answer");
			next_call = clock_ms() + REPEAT_MS;
		}
	}
	pthread_mutex_unlock(&n->lock);
	return NULL;
}

/* Agents also ask for titles and the like on the side, so one reply without a call says little. */
void notifier_watch(struct notifier *n, enum event_kind kind, struct json_object *fields)
{
	const char *event;

	if (!n || !n->interactive || (kind != EVENT_MODEL && kind != EVENT_TOOL))
		return;
	event = json_get_text(fields, "event");
	pthread_mutex_lock(&n->lock);
	n->turn_settles = 0;
	if (kind == EVENT_TOOL) {
		n->in_tool = text_is(event, "call");
	} else if (text_is(event, "request")) {
		n->unanswered++;
	} else if (text_is(event, "reply")) {
		n->unanswered -= n->unanswered != 0;
		if (!n->unanswered && !n->in_tool && json_get_int(fields, "status") < FIRST_ERROR_STATUS)
			n->turn_settles = clock_ms() + SETTLE_MS;
	}
	if (n->turn_settles && !n->has_timer)
		n->has_timer = pthread_create(&n->timer, NULL, await_turns, n) == 0;
	if (n->turn_settles)
		pthread_cond_signal(&n->changed);
	pthread_mutex_unlock(&n->lock);
}

void notifier_asking(struct notifier *n, const char *where)
{
	AUTO_FREE char *what = xformat("waits for your answer: may it reach %s?", where);

	if (!n)
		return;
	pthread_mutex_lock(&n->lock);
	if (!clock_left(n->next_question)) {
		call_user(n, what);
		n->next_question = clock_ms() + REPEAT_MS;
	}
	pthread_mutex_unlock(&n->lock);
}

void notifier_ended(struct notifier *n, int status)
{
	AUTO_FREE char *what = NULL;

	if (!n)
		return;
	what = xformat("ended with status %d after %s", status, text_duration(clock_ms() - n->began).s);
	pthread_mutex_lock(&n->lock);
	if (!n->ended && status != 128 + SIGINT && is_long(n))
		call_user(n, what);
	n->ended = true;
	pthread_mutex_unlock(&n->lock);
}

void notifier_free(struct notifier *n)
{
	if (!n)
		return;
	pthread_mutex_lock(&n->lock);
	n->ended = true;
	pthread_cond_signal(&n->changed);
	pthread_mutex_unlock(&n->lock);
	if (n->has_timer)
		pthread_join(n->timer, NULL);
	strv_free(&n->env);
	free(n->command);
	free(n->repo);
	free(n);
}
