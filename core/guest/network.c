/* The guest has no network card. Connections are caught here and become channels to the host's proxy. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <string.h>

#include "guest/dns.h"
#include "guest/guest.h"

enum {
	DNS_PORT = 53,
	ORIGINAL_DESTINATION = 80, /* SO_ORIGINAL_DST, whose header clashes with libc's */
	BATCH = 64,
};

static int resolver = -1, catcher = -1;

static struct sockaddr_in ipv4(uint32_t address, uint16_t port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons(port),
				     .sin_addr = { htonl(address) } };
}

static int bound_socket(int type, struct sockaddr_in address)
{
	AUTO_FD int fd = socket(AF_INET, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	return fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ? -1 : fd_take(&fd);
}

static void send_at_once(int fd)
{
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
}

int network_start(const struct strv *request, struct err *e)
{
	static const char conf[] = "nameserver 198.18.0.1\n";

	(void)request;
	if (redirect_install(GUEST_CATCH_PORT, e) < 0)
		return e->code;
	resolver = bound_socket(SOCK_DGRAM, ipv4(GUEST_ADDRESS, DNS_PORT));
	catcher = bound_socket(SOCK_STREAM, ipv4(INADDR_LOOPBACK, GUEST_CATCH_PORT));
	if (resolver < 0 || catcher < 0 || listen(catcher, SOMAXCONN) < 0)
		return err_set(e, -errno, "listen for connections");
	send_at_once(catcher);
	return file_replace(AT_FDCWD, "/etc/resolv.conf", conf, strlen(conf), 0644, e);
}

static bool answer_query(void)
{
	uint8_t query[DNS_PACKET_MAX], answer[DNS_PACKET_MAX];
	struct sockaddr_in from;
	socklen_t from_len = sizeof(from);
	ssize_t n = recvfrom(resolver, query, sizeof(query), 0, (struct sockaddr *)&from, &from_len);
	size_t len = n > 0 ? dns_answer(query, (size_t)n, answer) : 0;

	if (len)
		sendto(resolver, answer, len, 0, (const struct sockaddr *)&from, from_len);
	return n >= 0;
}

static bool catch_connection(struct mux *m)
{
	AUTO_FD int fd = accept4(catcher, NULL, NULL, SOCK_CLOEXEC);
	AUTO_STRV struct strv request = { 0 };
	struct sockaddr_in meant = { 0 };
	socklen_t len = sizeof(meant);
	const char *name;
	uint32_t channel;
	int given;

	if (fd < 0)
		return false;
	/* A connection to the port itself was not redirected. */
	if (getsockopt(fd, SOL_IP, ORIGINAL_DESTINATION, &meant, &len) < 0 ||
	    ntohl(meant.sin_addr.s_addr) == INADDR_LOOPBACK)
		return true;
	name = dns_name(ntohl(meant.sin_addr.s_addr));
	strv_add(&request, "op=connect");
	strv_addf(&request, "host=%s", name ? name : inet_ntoa(meant.sin_addr));
	strv_addf(&request, "port=%u", ntohs(meant.sin_port));
	channel = mux_next_channel(m);
	given = fd_take(&fd);
	if (mux_bind(m, channel, given, given, NULL) == 0)
		mux_open(m, channel, &request);
	return true;
}

void network_waiting(struct pollfd p[NETWORK_FDS])
{
	p[0] = (struct pollfd){ .fd = resolver, .events = POLLIN };
	p[1] = (struct pollfd){ .fd = catcher, .events = POLLIN };
}

void network_serve(struct mux *m, const struct pollfd p[NETWORK_FDS])
{
	for (int i = 0; i < BATCH && p[0].revents && answer_query(); i++)
		;
	for (int i = 0; i < BATCH && p[1].revents && catch_connection(m); i++)
		;
}

/* On loopback a refusal is known at once, and a connection that is still pending has found its server. */
static int try_dial(const struct sockaddr *address, socklen_t len)
{
	AUTO_FD int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct pollfd p = { .fd = fd, .events = POLLOUT };

	if (fd < 0 || (connect(fd, address, len) < 0 && errno != EINPROGRESS) || poll(&p, 1, 20) < 0 ||
	    (p.revents & POLLERR))
		return -1;
	send_at_once(fd);
	return fd_take(&fd);
}

void network_dial(struct mux *m, uint32_t channel, const struct strv *request)
{
	const uint16_t port = (uint16_t)fields_number(request, "port");
	const struct sockaddr_in four = ipv4(INADDR_LOOPBACK, port);
	const struct sockaddr_in6 six = { .sin6_family = AF_INET6,
					  .sin6_port = htons(port),
					  .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	int fd = try_dial((const struct sockaddr *)&four, sizeof(four));

	if (fd < 0)
		fd = try_dial((const struct sockaddr *)&six, sizeof(six));
	if (fd >= 0)
		mux_bind(m, channel, fd, fd, NULL);
}
