/* vault.h: one run's secrets. Values exist only in the supervisor's memory; the sandbox has placeholders,
 * which mean something only on that sandbox's own stream. Thread-safe. */
#pragma once

#include "base/progress.h"
#include "proxy/policy.h"
#include "proxy/secret_store.h"

struct vault;
/* The stored secrets of these names. `env` holds the calling shell's variables and `cwd` is its folder.
 * Fails for an unknown name, or a source that gives no value. With no names it touches no file. */
struct vault *vault_new(const struct strv *names, const struct strv *env, const char *cwd, struct err *e);
/* Adds a secret that is stored nowhere, with a name that is new. Only before the vault is shared. */
int vault_add(struct vault *v, const struct secret *s, const struct strv *env, struct err *e);
void vault_free(struct vault *v);

/* Adds NAME=placeholder for each secret. */
void vault_guest_env(const struct vault *v, struct strv *env);
/* Adds the hosts that the secrets are bound to, each as HOST[:PORT], perhaps with a `*`. */
void vault_hosts(const struct vault *v, struct strv *rules);
/* Rewrites the text of an included .env file: values that are secrets become their placeholders, and the
 * user is warned of the other keys. */
void vault_clean_dotenv(struct vault *v, const char *path, struct buf *text, const struct progress *progress);

/* Whether the text holds a value that has at least `least` bytes. */
bool vault_occurs_in(struct vault *v, const struct buf *text, size_t least);

/* Whether any secret is bound to this host and port, so that the proxy has to read its requests. */
bool vault_binds(const struct vault *v, const char *host, uint16_t port);
/* Whether all that are bound there may go without TLS. */
bool vault_goes_in_clear(const struct vault *v, const char *host, uint16_t port);

/* Replaces, in one request header's value (inside Basic credentials too), the placeholders of the secrets
 * that are bound to this host and port, and adds their names to `used`. Returns how many it replaced, or
 * -EACCES if one has been revoked or its source fails, or -EAGAIN if its source has to be read again first:
 * then call vault_refresh(). Never blocks. A value is always fit for a header. */
int vault_swap(struct vault *v, const char *host, uint16_t port, struct buf *value, struct strv *used,
	       struct err *e);
/* The server has refused these secrets (401), so a command's or a file's value may have expired.
 * Returns whether a refresh could give another. */
bool vault_suspect(struct vault *v, const struct strv *used);
/* Reads every source again that is due. It may run commands and take seconds, so not on an event loop.
 * Returns whether any value changed. */
bool vault_refresh(struct vault *v);

/* Takes real values out of what comes back, however it is cut into pieces: each is replaced by as many '*',
 * so lengths hold. Also the values' earlier versions and their base64 and URL
 * forms. Only bytes that could begin a value are held back. */
struct mask;
struct mask *mask_new(struct vault *v);
/* From now on each piece is masked alone. For a server that was given no value: one that the sandbox steers
 * could spell a value out, byte by byte, from what is held back. */
void mask_hold_nothing(struct mask *m);
void mask_feed(struct mask *m, const char *data, size_t len, struct buf *out);
void mask_end(struct mask *m, struct buf *out); /* gives what was held back; m may then be fed again */
void mask_free(struct mask *m);
