/* encoding.h: the forms in which a secret's value travels. Each function appends. */
#pragma once

#include "base/buf.h"

void encode_base64(struct buf *out, const void *data, size_t len);
/* Takes either alphabet, with or without padding. */
bool decode_base64(struct buf *out, const char *text, size_t len);
/* Adds the value, and what it becomes in a URL, in a JSON string, and at any offset in base64. */
void encode_forms(struct strv *forms, const char *value);
