#include "client/message.h"

#include "base/fs.h"
#include "base/text.h"

struct json_object *message_new(const char *op)
{
	struct json_object *json = json_object_new_object();

	if (!json)
		abort();
	json_set_text(json, "op", op);
	return json;
}

int message_send(int sock, struct json_object *json, const int *fds, size_t count)
{
	AUTO_JSON struct json_object *owned = json;
	AUTO_BUF struct buf wire = { 0 };
	const char *text = json_text(owned);
	const size_t size = strlen(text);
	const uint32_t len = (uint32_t)size;

	if (size > MESSAGE_MAX)
		return -E2BIG;
	buf_add(&wire, &len, sizeof(len));
	buf_add(&wire, text, size);
	return sock_send(sock, wire.data, wire.len, fds, count);
}

int message_receive(int sock, struct message *out)
{
	AUTO_FREE char *text = NULL;
	uint32_t len = 0;
	ssize_t n;

	*out = (struct message){ 0 };
	n = sock_receive(sock, &len, sizeof(len), out->fds, &out->fd_count);
	if (n <= 0 || fd_read_exact(sock, (char *)&len + n, sizeof(len) - (size_t)n) < 0)
		return -EPIPE;
	if (len > MESSAGE_MAX)
		return -E2BIG;
	text = xalloc(len + 1);
	if (fd_read_exact(sock, text, len) < 0)
		return -EPIPE;
	out->json = json_read_own(text, len);
	return out->json ? 0 : -EBADMSG;
}

bool message_is(const struct message *m, const char *op)
{
	return text_is(json_get_text(m->json, "op"), op);
}

void message_free(struct message *m)
{
	json_object_put(m->json);
	for (size_t i = 0; i < m->fd_count; i++)
		fd_drop(&m->fds[i]);
	*m = (struct message){ 0 };
}
