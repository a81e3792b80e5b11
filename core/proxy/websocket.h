/* websocket.h: reads the frames of a WebSocket that has no extensions. Frames keep their sizes and order.
 * Both directions move what they can from `in` to `out`, and return NULL or why the connection must end. */
#pragma once

#include "proxy/vault.h"

struct websocket;
struct websocket *websocket_new(struct vault *vault);
void websocket_free(struct websocket *w);
void websocket_hold_nothing(struct websocket *w); /* see mask_hold_nothing() */
/* Masks secrets, also across the fragments of a message. */
const char *websocket_from_server(struct websocket *w, struct buf *in, struct buf *out);
/* Scans messages; *finding is set if that is why it must end. */
const char *websocket_from_client(struct websocket *w, struct buf *in, struct buf *out, const char **finding);
