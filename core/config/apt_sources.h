/* apt_sources.h: reads apt's two formats of source list. Entries that are not for amd64 binaries from the
 * component "main", or that are disabled or malformed, are skipped. */
#pragma once

#include "base/buf.h"

enum { APT_SOURCES_MAX = 1000 };

struct apt_source {
	char *uri; /* without a final slash */
	char *suite;
	enum apt_signer { SIGNER_ANY, SIGNER_DEBIAN, SIGNER_OTHER } signer;
};

/* Starts as { 0 }. Entries past APT_SOURCES_MAX are dropped. */
struct apt_sources {
	struct apt_source *v;
	size_t n;
};

void apt_sources_parse_lines(const char *text, struct apt_sources *out);
void apt_sources_parse_deb822(const char *text, struct apt_sources *out);
void apt_sources_free(struct apt_sources *sources);
#define AUTO_SOURCES __attribute__((cleanup(apt_sources_free)))

/* The first URI in a list for mirror+file, or NULL. */
char *apt_mirror_list_first(const char *text);
/* The value of DEF_MIRROR in debootstrap's script, or NULL. */
char *debootstrap_default_mirror(const char *script);
/* A copy without its final slashes, or NULL if text cannot stand as a URI in a source list. */
char *apt_uri_clean(const char *text);
char *apt_uri_without_login(const char *uri) NEVER_NULL;
