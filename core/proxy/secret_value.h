/* secret_value.h: reading a secret from its source. */
#pragma once

#include "config/json.h"
#include "proxy/secret_store.h"

enum { SECRET_VALUE_MIN = 4, SECRET_VALUE_MAX = 16384, SECRET_COMMAND_MS = 60000 };

struct secret_caller {
	const struct strv *env; /* the calling shell's variables */
	const char *cwd; /* and its folder, or NULL */
	int command_ms;
};

/* The value, which is one line that fits in a header, or NULL. A command runs in the user's home, and with no
 * folder on its PATH that is relative or below cwd, so that a repo cannot supply the program. The error may
 * quote a command's stderr, so it is for the user and not for a sandbox. */
char *secret_read(const struct secret *s, const struct secret_caller *caller, struct err *e);
/* The part of a JSON file that a path of keys with dots between them names, or NULL. */
struct json_object *secret_member(const char *file, const char *member, struct err *e);
void secret_forget(char *value); /* wipes and frees */

/* When a JWT expires, in seconds since 1970; 0 for any other value. */
int64_t secret_expiry(const char *value);
/* What stands for the secret in a sandbox. It follows from the name, and starts as a well-known kind of value
 * does, for the clients that check. */
char *secret_placeholder(const char *name, const char *value) NEVER_NULL;
