#include "config/host.h"

#include <arpa/inet.h>
#include <errno.h>
#include <idn2.h>

#include "base/dl.h"
#include "base/text.h"

enum { LABEL_MAX = 63, SPELLING_MAX = 1024 };

#define IDN_CALLS(X) X(idn2_to_ascii_8z) X(idn2_free)
DL_DECLARE(idn, IDN_CALLS);
DL_DEFINE(idn, IDN_CALLS, "libidn2", "libidn2.so.0");

static const struct address mapped = { { [10] = 0xff, [11] = 0xff } };

bool address_within(const struct address *a, const struct address *range, unsigned bits)
{
	unsigned whole = bits / 8, rest = bits % 8;

	return memcmp(a->bytes, range->bytes, whole) == 0 &&
	       (!rest || (a->bytes[whole] ^ range->bytes[whole]) >> (8 - rest) == 0);
}

bool address_is_v4(const struct address *a)
{
	return address_within(a, &mapped, 96);
}

bool address_parse(const char *normal_host, struct address *out)
{
	*out = mapped;
	return inet_pton(AF_INET, normal_host, out->bytes + 12) == 1 ||
	       inet_pton(AF_INET6, normal_host, out->bytes) == 1;
}

bool address_from_socket(const struct sockaddr *from, struct address *out)
{
	*out = mapped;
	if (from->sa_family == AF_INET)
		memcpy(out->bytes + 12, (const char *)from + offsetof(struct sockaddr_in, sin_addr), 4);
	else if (from->sa_family == AF_INET6)
		memcpy(out->bytes, (const char *)from + offsetof(struct sockaddr_in6, sin6_addr), 16);
	else
		return false;
	return true;
}

static bool normalise_v6(const char *name, char out[HOST_MAX + 1])
{
	bool bracketed = *name == '[' && text_ends(name, "]");
	AUTO_FREE char *bare = bracketed ? xstrndup(name + 1, strlen(name) - 2) : xstrdup(name);
	struct address a;

	if (inet_pton(AF_INET6, bare, a.bytes) != 1)
		return false;
	return address_is_v4(&a) ? inet_ntop(AF_INET, a.bytes + 12, out, HOST_MAX + 1)
				 : inet_ntop(AF_INET6, a.bytes, out, HOST_MAX + 1);
}

static char *to_ascii(const char *name)
{
	const char *c = name;
	char *encoded = NULL, *copy;
	struct err ignored;

	while (*c && !(*c & 0x80))
		c++;
	if (!*c)
		return xstrdup(name);
	if (!utf8_valid(name, strlen(name)) || idn_load(&ignored) < 0 ||
	    idn.idn2_to_ascii_8z(name, &encoded, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL) != IDN2_OK)
		return NULL;
	copy = xstrdup(encoded);
	idn.idn2_free(encoded);
	return copy;
}

/* Resolvers read such a name as an IPv4 address: 0x7f.1 and 2130706433 are 127.0.0.1. */
static bool ends_in_number(const char *name)
{
	const char *dot = strrchr(name, '.'), *last = dot ? dot + 1 : name, *hex = text_after(last, "0x");

	return hex ? !hex[strspn(hex, "0123456789abcdef")] : !last[strspn(last, "0123456789")];
}

static bool has_valid_labels(const char *name)
{
	for (;; name++) {
		size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_");

		if (!len || len > LABEL_MAX)
			return false;
		name += len;
		if (*name != '.')
			return !*name;
	}
}

bool host_normalise(const char *name, char out[HOST_MAX + 1])
{
	AUTO_FREE char *ascii = NULL;
	struct in_addr v4;
	size_t len;

	if (strnlen(name, SPELLING_MAX + 1) > SPELLING_MAX)
		return false;
	if (strchr(name, ':'))
		return normalise_v6(name, out);
	ascii = to_ascii(name);
	if (!ascii)
		return false;
	len = strlen(ascii);
	if (len && ascii[len - 1] == '.')
		ascii[--len] = '\0';
	for (char *c = ascii; *c; c++)
		if (*c >= 'A' && *c <= 'Z')
			*c += 'a' - 'A';
	if (len > HOST_MAX || *ascii == '-' || !has_valid_labels(ascii))
		return false;
	if (ends_in_number(ascii))
		return inet_aton(ascii, &v4) && inet_ntop(AF_INET, &v4, out, HOST_MAX + 1);
	if (text_is(ascii, HOST_ALIAS))
		memcpy(out, "localhost", sizeof("localhost"));
	else
		memcpy(out, ascii, len + 1);
	return true;
}

int host_cut_port(char *text, uint16_t *port, struct err *e)
{
	char *colon = strrchr(text, ':');
	uint64_t number;

	*port = 0;
	if (!colon || (colon != strchr(text, ':') && colon[-1] != ']'))
		return 0;
	if (!parse_count(colon + 1, UINT16_MAX, &number) || !number)
		return err_msg(e, -EINVAL, "the port must be a number from 1 to 65535");
	*port = (uint16_t)number;
	*colon = '\0';
	return 0;
}

int host_port_parse(const char *text, char host[HOST_MAX + 1], uint16_t *port, struct err *e)
{
	AUTO_FREE char *name = xstrdup(text);

	if (host_cut_port(name, port, e) < 0)
		return e->code;
	if (!host_normalise(name, host))
		return err_msg(e, -EINVAL, "'%.300s' is not a host name or an address", name);
	return 0;
}

char *host_port_text(const char *host, uint16_t port)
{
	bool v6 = strchr(host, ':');

	if (!port)
		return xformat(v6 ? "[%s]" : "%s", host);
	return xformat(v6 ? "[%s]:%u" : "%s:%u", host, port);
}

bool address_is_loopback(const struct address *a)
{
	static const struct address zero;

	if (address_is_v4(a))
		return a->bytes[12] == 127 || address_within(a, &mapped, 128);
	return address_within(a, &zero, 127);
}

bool host_is_loopback(const char *normal_host)
{
	struct address a;

	return text_is(normal_host, "localhost") ||
	       (address_parse(normal_host, &a) && address_is_loopback(&a));
}
