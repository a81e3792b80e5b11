#include "proxy/resolver.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"

enum { FRESH_MS = 1000 };

bool endpoint_parse(const char *text, union endpoint *out)
{
	memset(out, 0, sizeof(*out));
	if (inet_pton(AF_INET, text, &out->v4.sin_addr) == 1)
		out->any.sa_family = AF_INET;
	else if (inet_pton(AF_INET6, text, &out->v6.sin6_addr) == 1)
		out->any.sa_family = AF_INET6;
	return out->any.sa_family != AF_UNSPEC;
}

struct endpoint_text endpoint_text(const struct sockaddr *address)
{
	socklen_t len =
		address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
	struct endpoint_text text = { "" };

	getnameinfo(address, len, text.s, sizeof(text.s), NULL, 0, NI_NUMERICHOST);
	return text;
}

void endpoint_set_port(union endpoint *address, uint16_t port)
{
	if (address->any.sa_family == AF_INET)
		address->v4.sin_port = htons(port);
	else
		address->v6.sin6_port = htons(port);
}

bool addresses_known(const char *host, struct addresses *out)
{
	out->count = 0;
	if (text_is(host, "localhost")) {
		endpoint_parse("127.0.0.1", &out->list[out->count++]);
		endpoint_parse("::1", &out->list[out->count++]);
	} else if (endpoint_parse(host, &out->list[0])) {
		out->count = 1;
	}
	return out->count > 0;
}

static void look_up(void *data)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	struct answer *answer = data;
	struct addresses *out = &answer->addresses;
	struct addrinfo *found = NULL;
	size_t taken[2] = { 0 };

	answer->error = getaddrinfo(answer->host, NULL, &hints, &found);
	/* Each family gets half of the room, so that there is one to fall back on. */
	for (const struct addrinfo *a = found; a; a = a->ai_next)
		if ((a->ai_family == AF_INET || a->ai_family == AF_INET6) &&
		    taken[a->ai_family == AF_INET]++ < ADDRESSES_MAX / 2)
			memcpy(&out->list[out->count++], a->ai_addr,
			       min_size(a->ai_addrlen, sizeof(*out->list)));
	if (found)
		freeaddrinfo(found);
	if (!answer->error && !out->count)
		answer->error = EAI_NONAME;
	answer->time = clock_ms();
}

struct chore *resolver_start(struct resolver *r, struct loop *loop, const char *host, int64_t *started)
{
	struct answer question = { 0 };
	struct lookup *spare = NULL;

	for (struct lookup *l = r->lookups; l < r->lookups + LOOKUPS_MAX; l++) {
		const struct answer *answer = l->chore ? chore_result(l->chore, NULL) : NULL;

		if (answer && clock_ms() - answer->time > FRESH_MS)
			chore_release(&l->chore);
		if (l->chore && text_is(l->host, host)) {
			*started = l->started;
			return chore_hold(l->chore);
		}
		if (!l->chore || (answer && !spare))
			spare = l;
	}
	if (!spare)
		return NULL;
	chore_release(&spare->chore);
	snprintf(question.host, sizeof(question.host), "%s", host);
	memcpy(spare->host, question.host, sizeof(spare->host));
	*started = spare->started = clock_ms();
	spare->chore = chore_start(loop, look_up, &question, sizeof(question));
	return spare->chore ? chore_hold(spare->chore) : NULL;
}

void resolver_clear(struct resolver *r)
{
	for (size_t i = 0; i < LOOKUPS_MAX; i++)
		chore_release(&r->lookups[i].chore);
}
