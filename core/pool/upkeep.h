/* upkeep.h: bounds what wks keeps on disk. */
#pragma once

#include "base/err.h"

/* Applies the user's setting `retention`, which it reads itself, unless that was done within the last hour;
 * then it costs a few system calls. Otherwise it may take seconds and runs other programs, so a loop should
 * call it in a child. It never removes unapplied changes, or what a live or paused run needs. */
int upkeep_apply_retention(struct err *e);
