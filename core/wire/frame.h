/* frame.h: framing on the one stream between host and guest. The guest is untrusted.
 * Wire form: type (1 byte), channel (4 bytes), body length (4 bytes), body. Numbers are big-endian. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"

enum { FRAME_HEAD = 9, FRAME_BODY_MAX = 2 << 20 };

enum frame_type {
	FRAME_MESSAGE, /* fields, for no channel */
	FRAME_OPEN, /* fields that say what a new channel is for */
	FRAME_DATA,
	FRAME_END, /* the sender has no more data */
	FRAME_STOP, /* the sender's reader has gone, so more data is pointless */
	FRAME_CREDIT, /* 4 bytes: that much data has been passed on, and as much again may follow */
	FRAME_TYPE_COUNT,
};

struct frame {
	enum frame_type type;
	uint32_t channel;
	const char *body;
	size_t len;
};

/* Decodes the first frame in data; out->body points into it.
 * Returns the bytes used, 0 if more are needed, or -EBADMSG. */
ssize_t frame_parse(const char *data, size_t size, struct frame *out);
void frame_head(char head[FRAME_HEAD], enum frame_type type, uint32_t channel, size_t len);

/* Fields are "key=value" strings, each ended by a NUL; a key may repeat. strv_getenv() finds the first. */
void fields_pack(const struct strv *fields, struct buf *out);
void fields_unpack(const char *body, size_t len, struct strv *out);
void fields_all(const struct strv *fields, const char *key, struct strv *values);
uint64_t fields_number(const struct strv *fields, const char *key); /* 0 unless it is there and a number */
void fields_add_bytes(struct strv *fields, const char *key, const void *data, size_t len);
bool fields_bytes(const struct strv *fields, const char *key, void *data, size_t len); /* exactly len */
