/* proxy.h: a sandbox's only way out. Each connection comes as a name, a port and bytes. The proxy has a
 * thread and an event loop of its own, which start, with its libraries, at the first connection. Every
 * function may be called from any thread. */
#pragma once

#include "proxy/observer.h"
#include "proxy/policy.h"
#include "proxy/vault.h"

/* One decision: a request, or a connection that was not read as HTTP. Its strings may be hostile, and never
 * hold a secret's value. */
struct net_event {
	const char *host;
	uint16_t port;
	const char *method, *path; /* or NULL */
	bool allowed;
	const char *rule; /* the one that decided, or NULL */
	const char *reason; /* why it was denied, cut or failed; or NULL */
	const char *fix; /* for a denial that a rule would cure: that rule; or NULL */
	const char *secrets; /* the names of those that were swapped in, joined by commas; or NULL */
	int status; /* the response's, or 0 */
	uint64_t sent, received; /* bytes from and to the sandbox */
	int64_t started, ended; /* nanoseconds since 1970 */
};

struct proxy_options {
	struct policy *policy; /* the proxy takes it over */
	struct vault *vault; /* lives as long as the proxy */
	const char *ca_file; /* more authorities to trust upstream, or NULL */
	const struct strv
		*env; /* the user's variables, for https_proxy, no_proxy, SSL_CERT_FILE and the like */
	int64_t ask_ms; /* if not 0, an unruled host waits this long for proxy_answer() */
	const struct observer *observer; /* or NULL; lives as long as the proxy */
	/* Both are called on the proxy's thread, and must neither block nor call the proxy. */
	void (*event)(void *ctx, const struct net_event *event);
	void (*asking)(void *ctx, const char *host,
		       uint16_t port); /* once, however many connections wait for it */
	void *ctx;
};

struct proxy;
struct proxy *proxy_new(const struct proxy_options *options); /* copies what it needs of the options */
/* Cuts what is open, and reports it, before it returns. */
void proxy_free(struct proxy *p);

/* Takes over a stream socket to the sandbox's program. `host` is as the guest gave it. */
void proxy_accept(struct proxy *p, int fd, const char *host, uint16_t port);

/* Has the observer asked again what it holds back. Does not wait. */
void proxy_wake(struct proxy *p);

/* Holds from the next request on. Open connections that are now denied are cut, and waiting ones that the
 * rule speaks of are answered by it. */
int proxy_add_rule(struct proxy *p, enum verdict verdict, const char *rule, struct err *e);
/* Lets the connections that wait for a host that `rule` covers through, or refuses them, and adds no rule.
 * Returns how many there were. */
int proxy_answer(struct proxy *p, enum verdict verdict, const char *rule, struct err *e);
void proxy_waiting(struct proxy *p, struct strv *out); /* each as HOST:PORT */
/* Cuts every open connection before it returns, and refuses all until it is called again with false.
 * Returns how many it cut. */
size_t proxy_block(struct proxy *p, bool blocked);
struct decision proxy_decide(struct proxy *p, const struct target *target);
