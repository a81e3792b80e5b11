/* apply.h: merges a run's result into the working tree. The index and the branches stay as they are.
 * refs/wks-applied/<run> holds as much of the result as has been applied, and is the base of the next merge.
 */
#pragma once

#include "base/buf.h"

struct apply_options {
	const char *root, *run_id;
	const struct strv *paths; /* from root (see paths_select); NULL or empty: all */
	bool conflicts; /* go on in spite of conflicts */
	bool exact; /* each path is one file, and neither a folder nor a glob */
	bool guarded; /* by swap_guard() */
	const char *version; /* if not NULL, a result with another diff_version() is refused, with -ESTALE */
};

/* Paths are from root. */
struct apply_report {
	struct strv written, removed;
	struct strv conflicts, reasons; /* in step */
	struct strv notes; /* filled even after a failure */
	bool refused; /* there were conflicts, so nothing was changed */
	bool partial; /* the paths left some changes out */
};

int apply_result(const struct apply_options *options, struct apply_report *out, struct err *e);
void apply_report_free(struct apply_report *r);
#define AUTO_APPLY_REPORT __attribute__((cleanup(apply_report_free)))
