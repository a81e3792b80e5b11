/* message.h: JSON objects, with descriptors, between wks's own processes on a Unix socket.
 * Wire form: length (4 bytes, this machine's order), text. Each object has an "op". */
#pragma once

#include "base/sock.h"
#include "config/json.h"

enum { MESSAGE_MAX = 32 << 20 };

struct message {
	struct json_object *json;
	int fds[SOCK_FDS_MAX]; /* take one with fd_take() */
	size_t fd_count;
};

struct json_object *message_new(const char *op) NEVER_NULL;
/* Takes over json; the descriptors stay the caller's. */
int message_send(int sock, struct json_object *json, const int *fds, size_t count);
/* Blocks. -EPIPE when the other side has gone. */
int message_receive(int sock, struct message *out);
bool message_is(const struct message *m, const char *op);
void message_free(struct message *m);
#define AUTO_MESSAGE __attribute__((cleanup(message_free)))
