/* websocket.h: reads the frames of a WebSocket that has no extensions. Frames keep their sizes and order.
 * Both directions move what they can from `in` to `out`, and return NULL or why the connection must end. */
#pragma once

#include "proxy/vault.h"

struct websocket;
struct websocket *websocket_new(struct vault *vault);
void websocket_free(struct websocket *w);
void websocket_hold_nothing(struct websocket *w); /* see mask_hold_nothing() */
/* Is given each piece of a message before it is passed on, secrets and all. For the client's, it returns NULL
 * or why the connection must end. */
typedef const char *websocket_listener(void *ctx, bool from_client, const char *data, size_t len, bool last);
void websocket_listen(struct websocket *w, websocket_listener *listener, void *ctx);
/* Masks secrets, also across the fragments of a message. */
const char *websocket_from_server(struct websocket *w, struct buf *in, struct buf *out);
/* Scans messages; *finding is set if that is why it must end. */
const char *websocket_from_client(struct websocket *w, struct buf *in, struct buf *out, const char **finding);
