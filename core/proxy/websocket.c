#include "proxy/websocket.h"

#include <string.h>

#include "proxy/scan.h"

enum {
	FINAL = 0x80,
	RESERVED = 0x70,
	CONTROL = 0x08,
	KEYED = 0x80,
	CONTROL_MAX = 125,
	WAITING_MAX = 1 << 20
};

struct frame {
	uint64_t left; /* of its payload */
	size_t head_len, key_at;
	unsigned char key[4];
	bool final, control, keyed, open;
};

/* In `waiting`, each of these is followed by `len` bytes to send before `payload` masked ones. */
struct waiting {
	uint64_t payload;
	size_t len;
};

struct websocket {
	struct frame down, up;
	struct mask *message_mask, *control_mask;
	struct buf waiting; /* frame heads that must not overtake bytes that the mask holds back */
	struct buf masked;
	uint64_t owed; /* payload that the last head sent still lacks */
	struct scan *scan;
	websocket_listener *listener;
	void *ctx;
};

static const char malformed[] = "a WebSocket frame is malformed or uses an extension";

struct websocket *websocket_new(struct vault *vault)
{
	struct websocket *w = xalloc(sizeof(*w));

	w->message_mask = mask_new(vault);
	w->control_mask = mask_new(vault);
	w->scan = scan_new();
	return w;
}

void websocket_free(struct websocket *w)
{
	if (!w)
		return;
	mask_free(w->message_mask);
	mask_free(w->control_mask);
	scan_free(w->scan);
	buf_free(&w->waiting);
	buf_free(&w->masked);
	free(w);
}

void websocket_hold_nothing(struct websocket *w)
{
	mask_hold_nothing(w->message_mask);
}

void websocket_listen(struct websocket *w, websocket_listener *listener, void *ctx)
{
	w->listener = listener;
	w->ctx = ctx;
}

static const char *tell(const struct websocket *w, bool from_client, const char *data, size_t len, bool last)
{
	return w->listener ? w->listener(w->ctx, from_client, data, len, last) : NULL;
}

/* Returns 1, 0 if it needs more (for a control frame, all of it), or -1. */
static int parse_head(const char *text, size_t len, struct frame *f)
{
	const unsigned char *data = (const unsigned char *)text;
	size_t width;

	if (len < 2)
		return 0;
	*f = (struct frame){ .final = data[0] & FINAL,
			     .control = data[0] & CONTROL,
			     .keyed = data[1] & KEYED };
	f->left = data[1] & 0x7f;
	if ((data[0] & RESERVED) || (f->control && f->left > CONTROL_MAX))
		return -1;
	width = f->left == 127 ? 8 : f->left == 126 ? 2 : 0;
	f->head_len = 2 + width + (f->keyed ? sizeof(f->key) : 0);
	if (len < f->head_len + (f->control ? f->left : 0))
		return 0;
	for (size_t i = 0; i < width; i++)
		f->left = (i ? f->left << 8 : 0) | data[2 + i];
	if (f->keyed)
		memcpy(f->key, data + 2 + width, sizeof(f->key));
	f->open = true;
	return 1;
}

static void release(struct websocket *w, struct buf *out)
{
	size_t head_at = 0, at = 0;

	for (;;) {
		size_t len = min_size(w->masked.len - at, w->owed);
		struct waiting next;

		buf_add(out, buf_str(&w->masked) + at, len);
		at += len;
		w->owed -= len;
		if (w->owed || head_at == w->waiting.len)
			break;
		memcpy(&next, w->waiting.data + head_at, sizeof(next));
		buf_add(out, w->waiting.data + head_at + sizeof(next), next.len);
		head_at += sizeof(next) + next.len;
		w->owed = next.payload;
	}
	buf_skip(&w->waiting, head_at);
	buf_skip(&w->masked, at);
}

const char *websocket_from_server(struct websocket *w, struct buf *in, struct buf *out)
{
	struct frame *f = &w->down;
	size_t at = 0;

	while (at < in->len) {
		size_t len;

		if (!f->open) {
			int r = parse_head(in->data + at, in->len - at, f);
			struct waiting entry = { f->control ? 0 : f->left,
						 f->head_len + (f->control ? f->left : 0) };

			if (!r)
				break;
			if (r < 0 || f->keyed || w->waiting.len > WAITING_MAX)
				return malformed;
			buf_add(&w->waiting, &entry, sizeof(entry));
			buf_add(&w->waiting, in->data + at, f->head_len);
			at += f->head_len;
		}
		len = min_size(in->len - at, f->left);
		if (f->control) {
			mask_feed(w->control_mask, in->data + at, len, &w->waiting);
			mask_end(w->control_mask, &w->waiting);
		} else {
			tell(w, false, in->data + at, len, f->final && len == f->left);
			mask_feed(w->message_mask, in->data + at, len, &w->masked);
			if (f->final && len == f->left)
				mask_end(w->message_mask, &w->masked);
		}
		at += len;
		f->open = (f->left -= len) > 0;
	}
	buf_skip(in, at);
	release(w, out);
	return NULL;
}

static const char *scan_payload(struct websocket *w, const char *data, size_t len)
{
	struct frame *f = &w->up;
	const char *found = NULL;
	char plain[4096];

	for (size_t at = 0; at < len && !found; at += sizeof(plain)) {
		size_t piece = min_size(len - at, sizeof(plain));

		for (size_t i = 0; i < piece; i++)
			plain[i] = (char)(data[at + i] ^ f->key[f->key_at++ % sizeof(f->key)]);
		found = scan_feed(w->scan, plain, piece);
		tell(w, true, plain, piece, false);
	}
	return !found && f->final && len == f->left ? scan_feed(w->scan, "", 0) : found;
}

const char *websocket_from_client(struct websocket *w, struct buf *in, struct buf *out, const char **finding)
{
	struct frame *f = &w->up;
	size_t at = 0;

	*finding = NULL;
	while (at < in->len) {
		const char *refusal;
		size_t len;

		if (!f->open) {
			int r = parse_head(in->data + at, in->len - at, f);

			if (!r)
				break;
			if (r < 0)
				return malformed;
			at += f->head_len;
		}
		len = min_size(in->len - at, f->left);
		if (!f->control && (*finding = scan_payload(w, in->data + at, len)))
			return "a WebSocket message was blocked";
		if (!f->control && f->final && len == f->left && (refusal = tell(w, true, "", 0, true)))
			return refusal;
		at += len;
		f->open = (f->left -= len) > 0;
	}
	buf_add(out, in->data, at);
	buf_skip(in, at);
	return NULL;
}
