/* beside_bind.h: the copy that stands for one bind mount; for beside.c alone. */
#pragma once

#include "run/beside.h"

enum { BIND_FILES_MAX = 100000, BIND_DEPTH_MAX = 64, BIND_BYTES_MAX = 1 << 30 };

struct bind {
	const char *source, *target;
	const struct strv *taken; /* the folders inside that mirrors fill */
	struct files_owner owner;
	bool quiet;
};

/* `held` says what the sandbox has, in a sorted list of texts that the caller keeps from call to call. */
int bind_sync(const struct beside *b, const struct bind *bind, struct site *site, struct strv *held,
	      struct err *e);
