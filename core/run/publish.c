#include "run/publish.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"

enum { MAPPED_BITS = 96, MAPPED_AT = 12, CROWDED_US = 50000 };

struct publisher {
	struct published ports[PUBLISHED_MAX];
	struct pollfd fds[PUBLISHED_MAX + 1]; /* the listeners, then the signal to stop */
	size_t count;
	struct subnet *sources;
	size_t source_count;
	struct link *link; /* not NULL once the thread runs */
	pthread_t thread;
	atomic_bool blocked;
	void (*event)(void *ctx, const struct net_event *event);
	void *ctx;
};

union socket_address {
	struct sockaddr any;
	struct sockaddr_in four;
	struct sockaddr_in6 six;
};

static bool parse_address(const char *text, size_t len, struct address *out)
{
	const bool bracketed = len > 2 && text[0] == '[' && text[len - 1] == ']';
	AUTO_FREE char *bare = xstrndup(text + bracketed, len - (bracketed ? 2 : 0));

	return address_parse(text_is(bare, "localhost") ? "127.0.0.1" : bare, out);
}

static const char *show_address(const struct address *address, char text[INET6_ADDRSTRLEN])
{
	const bool four = address_is_v4(address);

	return inet_ntop(four ? AF_INET : AF_INET6, address->bytes + (four ? MAPPED_AT : 0), text,
			 INET6_ADDRSTRLEN);
}

/* Unlike address_is_loopback(), not 0.0.0.0 or ::, on which a listener is open to all. */
static bool is_loopback(const struct address *address)
{
	return address_is_v4(address)
		       ? address->bytes[MAPPED_AT] == 127
		       : memcmp(address->bytes, &in6addr_loopback, sizeof(address->bytes)) == 0;
}

/* Takes a port off the end of text, with its colon. */
static bool take_port(char *text, uint16_t *port)
{
	char *colon = strrchr(text, ':');
	uint64_t value;

	if (!parse_count(colon ? colon + 1 : text, UINT16_MAX, &value) || colon == text)
		return false;
	*(colon ? colon : text) = '\0';
	*port = (uint16_t)value;
	return true;
}

bool published_parse(const char *text, struct published *out)
{
	AUTO_FREE char *rest = xstrdup(text);

	*out = (struct published){ 0 };
	address_parse("127.0.0.1", &out->address);
	if (!take_port(rest, &out->inside) || !out->inside)
		return false;
	if (!take_port(rest, &out->outside))
		out->outside = out->inside;
	return !*rest ||
	       ((*rest == '[' || !strchr(rest, ':')) && parse_address(rest, strlen(rest), &out->address));
}

bool subnet_parse(const char *text, struct subnet *out)
{
	const size_t len = strcspn(text, "/");
	const unsigned skipped = memchr(text, ':', len) ? 0 : MAPPED_BITS;
	uint64_t bits = 128 - skipped;

	if (!parse_address(text, len, &out->address) ||
	    (text[len] && !parse_count(text + len + 1, bits, &bits)))
		return false;
	out->bits = skipped + (unsigned)bits;
	return true;
}

static int listen_on(struct published *port, struct err *e)
{
	const bool four = address_is_v4(&port->address);
	union socket_address at = { .six = { .sin6_family = AF_INET6, .sin6_port = htons(port->outside) } };
	AUTO_FD int fd = socket(four ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	socklen_t len = sizeof(at);

	if (four) {
		at.four = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port->outside) };
		memcpy(&at.four.sin_addr, port->address.bytes + MAPPED_AT, sizeof(at.four.sin_addr));
	} else {
		memcpy(&at.six.sin6_addr, port->address.bytes, sizeof(at.six.sin6_addr));
	}
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(fd, &at.any, len) < 0 || listen(fd, SOMAXCONN) < 0 || getsockname(fd, &at.any, &len) < 0)
		return err_msg(e, -errno,
			       "cannot publish on port %u: %s; choose another, as in --publish 0:%u for any "
			       "free one",
			       port->outside, strerror(errno), port->inside);
	port->outside = ntohs(four ? at.four.sin_port : at.six.sin6_port);
	return fd_take(&fd);
}

static int set_up(struct publisher *p, const struct strv *ports, const struct strv *sources, struct err *e)
{
	if (ports->n > PUBLISHED_MAX)
		return err_msg(e, -E2BIG, "at most %d ports can be published", PUBLISHED_MAX);
	if (sources->n && !ports->n)
		return err_msg(e, -EINVAL, "--publish-from needs --publish");
	for (; p->source_count < sources->n; p->source_count++)
		if (!subnet_parse(sources->v[p->source_count], &p->sources[p->source_count]))
			return err_msg(
				e, -EINVAL,
				"--publish-from: '%s' is not an address or a range such as 192.0.2.0/24",
				sources->v[p->source_count]);
	for (size_t i = 0; i < ports->n; i++) {
		int fd;

		if (!published_parse(ports->v[i], &p->ports[i]))
			return err_msg(e, -EINVAL, "--publish: '%s' is not [ADDRESS:][HOSTPORT:]PORT",
				       ports->v[i]);
		if (!is_loopback(&p->ports[i].address) && !sources->n)
			return err_msg(e, -EINVAL,
				       "--publish %s would be open to the network; say who may connect with "
				       "--publish-from",
				       ports->v[i]);
		fd = listen_on(&p->ports[i], e);
		if (fd < 0)
			return fd;
		p->fds[p->count++] = (struct pollfd){ .fd = fd, .events = POLLIN };
	}
	return 0;
}

struct publisher *publisher_new(const struct strv *ports, const struct strv *sources, struct err *e)
{
	struct publisher *p = xalloc(sizeof(*p));

	p->sources = xresize(NULL, sources->n, sizeof(*p->sources));
	if (set_up(p, ports, sources, e) == 0)
		return p;
	publisher_free(p);
	return NULL;
}

static bool may_connect(const struct publisher *p, const struct address *from)
{
	for (size_t i = 0; i < p->source_count; i++)
		if (address_within(from, &p->sources[i].address, p->sources[i].bits))
			return true;
	return !p->source_count;
}

static void accept_one(struct publisher *p, size_t index)
{
	union socket_address from = { .six = { 0 } };
	socklen_t len = sizeof(from);
	AUTO_FD int fd = accept4(p->fds[index].fd, &from.any, &len, SOCK_CLOEXEC);
	struct address source;
	struct net_event event = { .port = p->ports[index].inside, .started = clock_now() };
	char name[INET6_ADDRSTRLEN];

	if (fd < 0) {
		if (errno == EMFILE || errno == ENFILE)
			usleep(CROWDED_US);
		return;
	}
	address_from_socket(&from.any, &source);
	event.host = show_address(&source, name);
	event.reason = p->blocked                ? "the run is blocked"
		       : may_connect(p, &source) ? NULL
						 : "not among --publish-from";
	event.allowed = !event.reason;
	event.rule = event.allowed ? "--publish" : NULL;
	event.ended = event.started;
	if (event.allowed)
		link_dial(p->link, fd_take(&fd), event.port);
	p->event(p->ctx, &event);
}

static void *accept_all(void *ctx)
{
	struct publisher *p = ctx;

	for (;;) {
		if (poll(p->fds, p->count + 1, -1) < 0)
			continue;
		if (p->fds[p->count].revents)
			return NULL;
		for (size_t i = 0; i < p->count; i++)
			if (p->fds[i].revents)
				accept_one(p, i);
	}
}

int publisher_start(struct publisher *p, struct link *link,
		    void (*event)(void *ctx, const struct net_event *event), void *ctx,
		    const struct progress *progress, struct err *e)
{
	if (!p->count)
		return 0;
	p->event = event;
	p->ctx = ctx;
	p->link = link;
	p->fds[p->count] = (struct pollfd){ .fd = eventfd(0, EFD_CLOEXEC), .events = POLLIN };
	if (p->fds[p->count].fd < 0 || pthread_create(&p->thread, NULL, accept_all, p) != 0) {
		p->link = NULL;
		fd_drop(&p->fds[p->count].fd);
		return err_set(e, -EAGAIN, "publish the ports");
	}
	for (size_t i = 0; i < p->count; i++) {
		char name[INET6_ADDRSTRLEN];
		const char *address = show_address(&p->ports[i].address, name);
		AUTO_FREE char *text = xformat(strchr(address, ':') ? "port %u is published at [%s]:%u"
								    : "port %u is published at %s:%u",
					       p->ports[i].inside, address, p->ports[i].outside);

		progress_note(progress, text);
	}
	return 0;
}

size_t publisher_block(struct publisher *p, bool blocked)
{
	p->blocked = blocked;
	return blocked && p->link ? link_cut_dialled(p->link) : 0;
}

void publisher_free(struct publisher *p)
{
	if (!p)
		return;
	if (p->link) {
		eventfd_write(p->fds[p->count].fd, 1);
		pthread_join(p->thread, NULL);
		fd_drop(&p->fds[p->count].fd);
		link_cut_dialled(p->link);
	}
	for (size_t i = 0; i < p->count; i++)
		fd_drop(&p->fds[i].fd);
	free(p->sources);
	free(p);
}
