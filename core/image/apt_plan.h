/* apt_plan.h: what apt would have dpkg do, in order, read from the output of `apt-get --simulate`. */
#pragma once

#include "base/buf.h"

enum apt_action { APT_UNPACK, APT_CONFIGURE, APT_REMOVE };

/* The strings hold only the characters that Debian allows in them: no space, slash or leading dash. */
struct apt_step {
	enum apt_action action;
	char *name;
	char *version, *arch; /* NULL unless APT_UNPACK */
};

struct apt_plan {
	struct apt_step *v;
	size_t n;
};

int apt_plan_parse(const char *text, struct apt_plan *out, struct err *e);
void apt_plan_free(struct apt_plan *plan);
#define AUTO_PLAN __attribute__((cleanup(apt_plan_free)))

/* The name under which apt saves the package of an APT_UNPACK step. */
char *apt_step_file(const struct apt_step *step) NEVER_NULL;
/* Whether text is NAME or NAME=VERSION, and so cannot be an option, a pattern, a file or a removal. */
bool apt_request_valid(const char *text);
