#include "image/oci_reference.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>

#include "base/text.h"
#include "config/host.h"
#include "image/oci.h"

#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum { NAME_LEN_MAX = 255 };

bool oci_digest_parse(const char *text, struct digest_text *out)
{
	const char *hex = text ? text_after(text, "sha256:") : NULL;

	if (!hex || strlen(hex) != sizeof(out->hex) - 1 || !text_made_of(hex, DIGITS "abcdef"))
		return false;
	memcpy(out->hex, hex, sizeof(out->hex));
	return true;
}

static bool is_repository(const char *path)
{
	for (size_t len;; path += len + 1) {
		len = strspn(path, LOWER DIGITS "._-");
		if (!len || !isalnum(path[0]) || !isalnum(path[len - 1]))
			return false;
		if (path[len] != '/')
			return !path[len];
	}
}

static bool is_registry(const char *text)
{
	char host[HOST_MAX + 1];
	uint16_t port;
	struct err ignored;

	return text_made_of(text, LOWER UPPER DIGITS ".-_:[]") &&
	       host_port_parse(text, host, &port, &ignored) == 0;
}

/* Ends text at `at`, which may be NULL, and returns what followed. */
static char *cut(char *at)
{
	if (at)
		*at++ = '\0';
	return at;
}

/* Returns what is wrong, or NULL. */
static const char *split(char *name, struct oci_reference *out)
{
	const char *digest = cut(strchr(name, '@')), *last = strrchr(name, '/');
	const char *tag = cut(strchr(last ? last : name, ':')), *registry = DOCKER_HUB, *path = name;
	struct digest_text ignored;

	if (strlen(name) > NAME_LEN_MAX)
		return "it is too long";
	if (last && (strcspn(name, ".:") < strcspn(name, "/") || text_after(name, "localhost/"))) {
		path = cut(strchr(name, '/'));
		registry = text_is(name, "index." DOCKER_HUB) ? DOCKER_HUB : name;
	}
	if (!is_registry(registry))
		return "it must start with a host name, without https://";
	if (!is_repository(path))
		return "its parts may hold only lower-case letters and digits, with . _ or - between them";
	if (tag && (strlen(tag) >= sizeof(out->version) || !text_made_of(tag, LOWER UPPER DIGITS "._-") ||
		    strchr(".-", *tag)))
		return "a tag is up to 128 letters, digits and . _ -";
	if (digest && !oci_digest_parse(digest, &ignored))
		return "a digest is sha256: and 64 lower-case hex digits";
	snprintf(out->registry, sizeof(out->registry), "%.255s", registry);
	snprintf(out->repository, sizeof(out->repository), "%s%.255s",
		 text_is(registry, DOCKER_HUB) && !strchr(path, '/') ? "library/" : "", path);
	snprintf(out->version, sizeof(out->version), "%.128s", digest ? digest : tag ? tag : "latest");
	return NULL;
}

int oci_reference_parse(const char *text, struct oci_reference *out, struct err *e)
{
	AUTO_FREE char *name = xstrdup(text);
	const char *fault = split(name, out);

	return fault ? err_msg(e, -EINVAL, "\"%.300s\" is not the name of an image: %s", text, fault) : 0;
}

char *oci_repository(const char *reference, struct err *e)
{
	struct oci_reference r;

	return oci_reference_parse(reference, &r, e) < 0 ? NULL : xformat("%s/%s", r.registry, r.repository);
}
