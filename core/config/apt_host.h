/* apt_host.h: what wks takes from the user's own apt settings: where Debian is, and how to reach it. */
#pragma once

#include "base/buf.h"

#define DEBIAN_SUITE "trixie"
#define DEBIAN_RELEASE "13"

enum pocket { POCKET_RELEASE, POCKET_UPDATES, POCKET_SECURITY, POCKETS };

/* The files that tell where Debian is. Any of them may be missing. */
struct apt_places {
	const char *list, *parts; /* sources.list and sources.list.d */
	const char *lists; /* the indexes that the host's apt has fetched */
	const char *debootstrap;
};

struct mirrors {
	char *uri[POCKETS]; /* all but the first may be NULL */
};

int mirrors_find(const struct apt_places *places, struct mirrors *out, struct err *e);
/* `setting` is the setting `mirror`, or NULL to look at this host. */
int mirrors_choose(const char *setting, struct mirrors *out, struct err *e);
void mirrors_free(struct mirrors *m);
#define AUTO_MIRRORS __attribute__((cleanup(mirrors_free)))

/* A sources.list. The guest's has no logins and no mirror that is a folder on the host, and names the host's
 * loopback HOST_ALIAS. */
char *mirrors_for_host(const struct mirrors *m, const char *keyring) NEVER_NULL;
char *mirrors_for_guest(const struct mirrors *m) NEVER_NULL;

/* Appends the lines of `apt-config dump` that say how to reach a mirror. They may hold passwords. */
void apt_settings_filter(const char *dump, struct buf *out);
int apt_host_settings(struct buf *out, struct err *e);
