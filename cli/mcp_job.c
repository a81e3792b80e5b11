#include "cli/mcp_job.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fs.h"
#include "client/request.h"

enum { KILL_MS = 30000, LAST_OUTPUT_MS = 2000, CHUNK = 64 << 10 };

static int gone(struct err *e)
{
	return err_msg(
		e, -ESRCH,
		"the sandbox went away under the command: it died, or was paused, rolled back or destroyed");
}

int mcp_job_start(struct mcp_job *j, const char *run_id, struct err *e)
{
	char nothing[] = "";
	struct run_request request = { .root = nothing, .prefix = nothing, .stdio.merged = !j->errors };
	struct json_object *json;

	strv_add_all(&request.argv, j->argv);
	json = run_request_to_json(&request);
	strv_free(&request.argv);
	json_set_text(json, "op", "exec");
	json_set_bool(json, "for_tool", true);
	json_set_bool(json, "unrecorded", j->errors);
	j->streams[0] = j->streams[1] = j->status = -1;
	j->sock = control_open(run_id, json, NULL, 0, e);
	return j->sock < 0 ? j->sock : 0;
}

static int hear(struct mcp_job *j, struct err *e)
{
	AUTO_MESSAGE struct message m = { 0 };

	if (message_receive(j->sock, &m) < 0)
		return gone(e);
	if (message_is(&m, "answer"))
		return err_msg(e, -EIO, "%s", json_get_text(m.json, "error"));
	for (size_t i = 0; message_is(&m, "started") && i < min_size(m.fd_count, COUNT(j->streams)); i++)
		j->streams[i] = fd_take(&m.fds[i]);
	if (message_is(&m, "started") && !j->input_len)
		shutdown(j->streams[0], SHUT_WR);
	if (message_is(&m, "done")) {
		const struct run_outcome outcome = run_outcome_from_json(m.json);

		j->status = outcome.exit_code;
		snprintf(j->remark, sizeof(j->remark), "%s", outcome.remark ? outcome.remark : "");
		fd_drop(&j->sock);
		return outcome.error ? gone(e) : 0;
	}
	return 0;
}

static void feed(struct mcp_job *j)
{
	const ssize_t n = send(j->streams[0], j->input, min_size(j->input_len, CHUNK), MSG_DONTWAIT);

	if (n < 0 && errno == EAGAIN)
		return;
	j->input += n < 0 ? 0 : n;
	j->input_len = n < 0 ? 0 : j->input_len - (size_t)n;
	if (!j->input_len)
		shutdown(j->streams[0], SHUT_WR);
}

static void drain(struct mcp_job *j, size_t stream)
{
	char data[CHUNK];
	const ssize_t n = recv(j->streams[stream], data, sizeof(data), MSG_DONTWAIT);

	if (n == 0 || (n < 0 && errno != EAGAIN))
		fd_drop(&j->streams[stream]);
	if (n <= 0)
		return;
	if (j->lock)
		pthread_mutex_lock(j->lock);
	clip_add(stream && j->errors ? j->errors : j->out, data, (size_t)n);
	if (j->lock)
		pthread_mutex_unlock(j->lock);
}

int mcp_job_finish(struct mcp_job *j, int cancel, int64_t deadline, struct err *e)
{
	int r = 0, killed = 0;

	while (r == 0 && (j->sock >= 0 || j->streams[0] >= 0 || j->streams[1] >= 0)) {
		const bool running = j->sock >= 0;
		struct pollfd p[] = {
			{ .fd = j->streams[0], .events = j->input_len ? POLLIN | POLLOUT : POLLIN },
			{ .fd = j->streams[1], .events = POLLIN },
			{ .fd = j->sock, .events = POLLIN },
			{ .fd = running && !killed ? cancel : -1, .events = POLLIN },
		};

		poll(p, COUNT(p), clock_left(deadline));
		if (p[0].revents & POLLOUT)
			feed(j);
		for (size_t i = 0; i < COUNT(j->streams); i++)
			if (p[i].revents & ~POLLOUT)
				drain(j, i);
		if (p[2].revents)
			r = hear(j, e);
		if (j->sock < 0 && running) {
			deadline = clock_ms() + (j->errors ? KILL_MS : LAST_OUTPUT_MS);
		} else if (running && !killed && (p[3].revents || !clock_left(deadline))) {
			killed = p[3].revents ? -ECANCELED : -ETIME;
			message_send(j->sock, message_new("abandon"), NULL, 0);
			deadline = clock_ms() + KILL_MS;
		} else if (!clock_left(deadline)) {
			/* A part of a file must not pass for the whole. */
			r = running || j->errors ? err_msg(e, -ETIMEDOUT, "the sandbox no longer answers")
						 : r;
			break;
		}
	}
	fd_drop(&j->sock);
	fd_drop(&j->streams[0]);
	fd_drop(&j->streams[1]);
	return r == 0 && killed ? err_msg(e, killed, killed == -ETIME ? "timed out" : "cancelled") : r;
}
