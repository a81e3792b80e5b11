/* replay_diff.h: whether two runs from the same tree made the same changes. */
#pragma once

#include "agent/replay.h"

/* Leaves `out` alone if they did, ids and times within text files aside. */
int replay_compare_changes(const struct run *was, const struct run *now, struct difference *out,
			   struct err *e);
