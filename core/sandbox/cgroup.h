/* cgroup.h: limits for a sandbox's processes, in a cgroup that is delegated to the user. Version 1 or 2. */
#pragma once

#include "base/buf.h"

enum controller { CONTROL_MEMORY, CONTROL_CPU, CONTROL_PIDS, CONTROLLERS };

struct cgroup {
	/* The sandbox's folder for each controller whose limit holds, else NULL. Under version 2 they are
	 * equal. */
	char *dirs[CONTROLLERS];
};

/* limits[] holds bytes, processors and processes; 0 asks for none. What cannot be had is left NULL. */
void cgroup_make(struct cgroup *g, const uint64_t limits[CONTROLLERS]);
int cgroup_join(const struct cgroup *g); /* moves the calling process */
bool cgroup_ran_out_of_memory(const struct cgroup *g);
void cgroup_remove(struct cgroup *g); /* once it is empty */
