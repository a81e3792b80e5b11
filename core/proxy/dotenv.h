/* dotenv.h: taking secrets out of a .env file, and leaving every other byte as it is. The text is hostile,
 * and may be UTF-16 with a byte-order mark. */
#pragma once

#include "base/buf.h"

struct dotenv_secret {
	char *name;
	char *value; /* NULL if it is not known */
	char *placeholder; /* NULL: one to suit the value that the file has */
};

/* Puts a secret's placeholder for the whole value of a key of its name, and for its value anywhere, plain or
 * encoded. Adds to `others` the keys that still have a value of their own. */
void dotenv_clean(struct buf *text, const struct dotenv_secret *secrets, size_t count, struct strv *others);
