#include "sandbox/qmp.h"

#include <poll.h>
#include <stdio.h>

#include "base/fs.h"
#include "base/sock.h"
#include "base/text.h"

enum { ANSWER_MS = 120000, LINE_LIMIT = 1 << 20 };

static struct json_object *next_message(struct qmp *q, int timeout_ms, struct err *e)
{
	struct json_object *message;
	const char *end, *status;

	while (!(end = memchr(buf_str(&q->in), '\n', q->in.len))) {
		ssize_t n = -ETIMEDOUT;

		if (q->in.len < LINE_LIMIT && fd_wait(q->fd, POLLIN, timeout_ms) > 0)
			n = fd_read_some(q->fd, buf_room(&q->in, 4096), 4096);
		if (n <= 0) {
			err_msg(e, -EPIPE, n == -ETIMEDOUT ? "QEMU does not answer" : "QEMU has ended");
			return NULL;
		}
		buf_grew(&q->in, (size_t)n);
	}
	message = json_read_own(q->in.data, (size_t)(end - q->in.data));
	buf_skip(&q->in, (size_t)(end - q->in.data) + 1);
	if (!message)
		err_msg(e, -EBADMSG, "QEMU's answer is not JSON");
	status = json_get_text(json_get(message, "data"), "status");
	if (status && text_is(json_get_text(message, "event"), "MIGRATION"))
		snprintf(q->migration, sizeof(q->migration), "%s", status);
	q->stopped |= text_is(json_get_text(message, "event"), "STOP");
	return message;
}

int qmp_post(struct qmp *q, const char *command, const char *arguments, int pass, struct err *e)
{
	AUTO_FREE char *line = xformat("%s{\"execute\":\"%s\",\"arguments\":%s,\"id\":\"%s\"}\n",
				       q->greeted ? "" : "{\"execute\":\"qmp_capabilities\"}\n", command,
				       arguments ? arguments : "{}", command);

	q->unanswered += q->greeted ? 1 : 2;
	q->greeted = true;
	return sock_send(q->fd, line, strlen(line), &pass, pass >= 0) < 0
		       ? err_msg(e, -EPIPE, "QEMU has ended")
		       : 0;
}

/* Reads all answers that are due. *last, if given, is left with what the last one returned. */
static int collect(struct qmp *q, const char *command, struct json_object **last, struct err *e)
{
	int r = 0;

	while (q->unanswered) {
		AUTO_JSON struct json_object *message = next_message(q, ANSWER_MS, e);
		const char *refusal = json_get_text(json_get(message, "error"), "desc");
		const char *refused = json_get_text(message, "id");

		if (!message)
			return e->code;
		if (refusal && r == 0)
			r = err_msg(e, -EIO, "QEMU refused %s: %s", refused ? refused : command, refusal);
		q->unanswered -= refusal || json_get(message, "return");
		if (last && r == 0 && !q->unanswered)
			*last = json_object_get(json_get(message, "return"));
	}
	return r;
}

int qmp_run(struct qmp *q, const char *command, const char *arguments, int pass, struct err *e)
{
	return qmp_post(q, command, arguments, pass, e) < 0 ? e->code : collect(q, command, NULL, e);
}

struct json_object *qmp_ask(struct qmp *q, const char *command, struct err *e)
{
	struct json_object *answer = NULL;

	if (qmp_post(q, command, NULL, -1, e) == 0)
		collect(q, command, &answer, e);
	return answer;
}

int qmp_await_stop(struct qmp *q, struct err *e)
{
	while (!q->stopped) {
		AUTO_JSON struct json_object *message = next_message(q, -1, e);

		if (!message)
			return e->code;
	}
	q->stopped = false;
	return 0;
}

/* The event does not say why. */
static int migration_failed(struct qmp *q, struct err *e)
{
	AUTO_JSON struct json_object *report = qmp_ask(q, "query-migrate", e);
	const char *why = json_get_text(report, "error-desc");

	q->migration[0] = '\0';
	return err_msg(e, -EIO, "QEMU could not move the machine's state%s%.300s", why ? ": " : "",
		       why ? why : "");
}

int qmp_await_migration(struct qmp *q, struct err *e)
{
	while (!text_is(q->migration, "completed")) {
		AUTO_JSON struct json_object *message = NULL;

		if (text_is(q->migration, "failed") || text_is(q->migration, "cancelled"))
			return migration_failed(q, e);
		message = next_message(q, ANSWER_MS, e);
		if (!message)
			return e->code;
	}
	q->migration[0] = '\0';
	return 0;
}

void qmp_close(struct qmp *q)
{
	fd_drop(&q->fd);
	buf_free(&q->in);
}
