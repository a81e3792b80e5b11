#include "config/url.h"

#include <errno.h>
#include <strings.h>

#include "base/text.h"

int url_parse(const char *text, struct url *out, struct err *e)
{
	AUTO_FREE char *authority = NULL;
	const char *at;

	*out = (struct url){ .tls = strncasecmp(text, "https://", 8) == 0, .path = "" };
	if (!out->tls && strncasecmp(text, "http://", 7) != 0)
		return err_msg(e, -EINVAL, "expected a URL that starts with http:// or https://");
	text = strchr(text, ':') + 3;
	out->path = text + strcspn(text, "/?#");
	authority = xstrndup(text, (size_t)(out->path - text));
	at = strrchr(authority, '@');
	if (host_port_parse(at ? at + 1 : authority, out->host, &out->port, e) < 0)
		return err_msg(
			e, -EINVAL,
			"the URL needs a host name or an address, and any port must be from 1 to 65535");
	out->has_port = out->port;
	if (!out->port)
		out->port = out->tls ? 443 : 80;
	return 0;
}

char *url_for_guest(const struct url *url)
{
	AUTO_FREE char *place = host_port_text(host_is_loopback(url->host) ? HOST_ALIAS : url->host,
					       url->has_port ? url->port : 0);

	return xformat("http%s://%s%.*s", url->tls ? "s" : "", place, (int)strcspn(url->path, "?#"),
		       url->path);
}
