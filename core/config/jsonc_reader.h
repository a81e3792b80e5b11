/* jsonc_reader.h: the steps of jsonc.c's parser, with which jsonc_edit.c finds its way in a text. */
#pragma once

#include "config/json.h"

struct place {
	unsigned line, column;
};

struct reader {
	const char *name;
	const char *at, *end; /* a NUL follows end */
	struct place place;
	struct json_tokener *tokener;
	struct err *e;
};

void reader_decode(const uint8_t *data, size_t len, struct buf *out); /* to UTF-8 */
void reader_advance(struct reader *r, size_t len);
int reader_skip_blanks(struct reader *r); /* and comments */
int reader_string(struct reader *r, bool in_scope, struct json_object **out);
/* scope is what is left of jsonc_parse()'s path: empty inside it, and NULL off it. */
int reader_value(struct reader *r, const char *const *scope, int depth, struct json_object **out);
