#include "client/control.h"

#include <poll.h>

#include "base/fs.h"
#include "base/paths.h"

enum { REQUEST_MS = 2000 };

static char *socket_path(const char *run_id)
{
	AUTO_FREE char *name = xformat("sockets/%s", run_id);

	return place_path(PLACE_STATE, name);
}

int control_listen(const char *run_id, struct err *e)
{
	AUTO_FREE char *dir = place_dir(PLACE_STATE, "sockets", e), *path = socket_path(run_id);
	int fd = dir ? sock_listen(path) : e->code;

	return fd < 0 && dir ? err_set(e, fd, "listen at %s", path) : fd;
}

void control_unlisten(const char *run_id)
{
	AUTO_FREE char *path = socket_path(run_id);

	unlink(path);
}

int control_accept(int listener, struct message *request)
{
	AUTO_FD int fd = sock_accept(listener);

	*request = (struct message){ 0 };
	if (fd < 0)
		return fd;
	return fd_wait(fd, POLLIN, REQUEST_MS) > 0 && message_receive(fd, request) == 0 ? fd_take(&fd)
											: -EPIPE;
}

void control_answer(int caller, struct json_object *answer, const struct err *failure, const int *fds,
		    size_t count)
{
	if (failure)
		json_set_text(answer, "error", failure->msg);
	message_send(caller, answer, fds, count);
}

int control_open(const char *run_id, struct json_object *request, const int *fds, size_t count, struct err *e)
{
	AUTO_FREE char *path = socket_path(run_id);
	AUTO_FD int fd = sock_connect(path);

	if (fd == -ECONNREFUSED)
		unlink(path);
	if (message_send(fd, request, fds, count) < 0)
		return err_msg(e, -ESRCH, "run %s is not live", run_id);
	return fd_take(&fd);
}

int control_look(const char *run_id, struct json_object *request)
{
	AUTO_FREE char *path = socket_path(run_id);
	AUTO_FD int fd = sock_connect(path);

	return message_send(fd, request, NULL, 0) < 0 ? -ESRCH : fd_take(&fd);
}

int control_await(int sock, int timeout_ms, struct message *answer, struct err *e)
{
	*answer = (struct message){ 0 };
	if (fd_wait(sock, POLLIN, timeout_ms) <= 0)
		return err_msg(e, -ETIMEDOUT, "the run's supervisor does not answer");
	if (message_receive(sock, answer) < 0)
		return err_msg(e, -ESRCH, "the run has ended");
	return json_get_text(answer->json, "error")
		       ? err_msg(e, -EIO, "%s", json_get_text(answer->json, "error"))
		       : 0;
}

int control_call(const char *run_id, struct json_object *request, int timeout_ms, struct message *answer,
		 struct err *e)
{
	AUTO_FD int fd = control_open(run_id, request, NULL, 0, e);

	*answer = (struct message){ 0 };
	return fd < 0 ? fd : control_await(fd, timeout_ms, answer, e);
}
