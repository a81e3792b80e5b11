#include "sandbox/qmp.h"

#include <poll.h>
#include <stdio.h>

#include "base/fs.h"
#include "base/sock.h"
#include "base/text.h"

enum { ANSWER_MS = 120000, LINE_LIMIT = 1 << 20 };

static struct json_object *next_message(struct qmp *q, struct err *e)
{
	struct json_object *message;
	const char *end, *status;

	while (!(end = memchr(buf_str(&q->in), '\n', q->in.len))) {
		ssize_t n = -ETIMEDOUT;

		if (q->in.len < LINE_LIMIT && fd_wait(q->fd, POLLIN, ANSWER_MS) > 0)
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

int qmp_run(struct qmp *q, const char *command, const char *arguments, int pass, struct err *e)
{
	int r = qmp_post(q, command, arguments, pass, e);

	while (r != -EPIPE && q->unanswered) {
		AUTO_JSON struct json_object *message = next_message(q, e);
		const char *refusal = json_get_text(json_get(message, "error"), "desc");
		const char *refused = json_get_text(message, "id");

		if (!message)
			return e->code;
		if (refusal && r == 0)
			r = err_msg(e, -EIO, "QEMU refused %s: %s", refused ? refused : command, refusal);
		q->unanswered -= refusal || json_get(message, "return");
	}
	return r;
}

int qmp_await_migration(struct qmp *q, struct err *e)
{
	while (!text_is(q->migration, "completed")) {
		AUTO_JSON struct json_object *message = NULL;

		if (text_is(q->migration, "failed") || text_is(q->migration, "cancelled")) {
			q->migration[0] = '\0';
			return err_msg(e, -EIO, "QEMU could not move the machine's state");
		}
		message = next_message(q, e);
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
