/* secret_store.h: the user's secrets as they are stored: where each comes from and where it may go, never
 * its value. One file each, secrets/NAME.json under PLACE_CONFIG:
 *
 *   {"version":1,"hosts":["github.com","*.example.com:8443"],"source":"command","from":"gh auth token"}
 */
#pragma once

#include "base/buf.h"

enum { SECRET_NAME_MAX = 128, SECRET_HOSTS_MAX = 64, SECRET_FROM_MAX = 4096 };

enum secret_source { SECRET_FROM_ENV, SECRET_FROM_FILE, SECRET_FROM_COMMAND };

struct secret {
	char *name;
	struct strv hosts; /* HOST[:PORT], normalised; an IPv6 address is in brackets */
	enum secret_source source;
	char *from; /* the variable's name, the file's absolute path, or the shell line */
	bool in_clear; /* never stored: it also goes over plain HTTP, since the user's base URL says so */
	char *member; /* never stored: where in a JSON file the value is, as in "login.token"; or NULL */
};

void secret_free(struct secret *s);
#define AUTO_SECRET __attribute__((cleanup(secret_free)))

const char *secret_source_name(enum secret_source source); /* "env", "file" or "command" */
int secret_add_host(struct secret *s, const char *text, struct err *e);
bool secret_binds(const struct secret *s, const char *host, uint16_t port);
bool secret_same(const struct secret *a, const struct secret *b);
int secret_check(const struct secret *s, struct err *e);

char *secret_path(const char *name) NEVER_NULL;
int secret_names(struct strv *out, struct err *e); /* sorted */
int secret_save(const struct secret *s, struct err *e); /* in place of any of that name */
/* Both give -ENOENT if there is none of that name. */
int secret_load(const char *name, struct secret *out, struct err *e);
int secret_remove(const char *name, struct err *e);
