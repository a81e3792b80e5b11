#include "proxy/corporate.h"

#include "base/text.h"
#include "config/host.h"
#include "proxy/http.h"

static const char *first_set(const struct strv *env, const char *const *names)
{
	for (; *names; names++) {
		const char *value = strv_getenv(env, *names);

		if (value && *value)
			return value;
	}
	return NULL;
}

/* `range` is ADDRESS[/BITS]. */
static bool range_covers(const char *range, const char *host)
{
	size_t len = strcspn(range, "/");
	AUTO_FREE char *first = xstrndup(range, len);
	uint64_t width = strchr(first, ':') ? 128 : 32, bits = width;
	struct address base, address;

	return address_parse(first, &base) && address_parse(host, &address) &&
	       (!range[len] || parse_count(range + len + 1, width, &bits)) &&
	       address_within(&address, &base, (unsigned)(128 - width + bits));
}

static bool entry_covers(const char *entry, const char *host, uint16_t port)
{
	char name[HOST_MAX + 1], domain[HOST_MAX + 1];
	size_t len, host_len = strlen(host);
	uint16_t only_port;

	if (text_is(entry, "*") || range_covers(entry, host))
		return true;
	if (!http_split_authority(entry + strspn(entry, "*."), name, sizeof(name), &only_port) ||
	    (only_port && only_port != port) || !host_normalise(name, domain))
		return false;
	len = strlen(domain);
	return text_ends(host, domain) && (len == host_len || host[host_len - len - 1] == '.');
}

const char *corporate_proxy(const struct strv *env, enum carried carried, const char *host, uint16_t port)
{
	const char *url =
		carried == CARRIED_TUNNEL
			? first_set(env, ARGV("https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"))
			: first_set(env, ARGV("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"));
	const char *at = first_set(env, ARGV("no_proxy", "NO_PROXY"));

	if (!url || host_is_loopback(host))
		return NULL;
	while (at && *(at += strspn(at, ", \t"))) {
		AUTO_FREE char *entry = xstrndup(at, strcspn(at, ", \t"));

		if (entry_covers(entry, host, port))
			return NULL;
		at += strlen(entry);
	}
	return url;
}
