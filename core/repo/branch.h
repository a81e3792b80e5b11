/* branch.h: a run's work as a branch: its commits, then one for what it left uncommitted.
 * refs/wks-branched/<run> holds what was last made of it, which tells that apart from the user's commits.
 * Where it went on top of other commits, refs/wks-joined/<run> has its tree, and the outcome as parent. */
#pragma once

#include "repo/result.h"

struct branch_options {
	const char *root, *run_id;
	const char *name;
	const char *message; /* of the last commit */
};

struct branch_report {
	struct oid_text tip;
	bool created, moved; /* neither: it had all of the run's work */
	struct strv conflicts; /* with what is on the branch; nothing was changed */
	struct strv notes;
};

/* A submodule that the run changed gets a branch of the same name. No commit of the user's is lost. */
int branch_result(const struct branch_options *options, struct branch_report *out, struct err *e);
void branch_report_free(struct branch_report *r);
