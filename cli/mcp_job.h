/* mcp_job.h: a command in a live sandbox, with no terminal. */
#pragma once

#include "cli/mcp.h"

struct mcp_job {
	/* The caller sets these. */
	const char *const *argv;
	const char *input;
	size_t input_len;
	struct clip *out, *errors; /* without `errors`, both streams go to `out`, and to the trace */
	pthread_mutex_t *lock; /* held while `out` grows; or NULL */

	int sock, streams[2];
	int status;
	char remark[256]; /* why it ended, if the supervisor knows better than the status */
};

int mcp_job_start(struct mcp_job *j, const char *run_id, struct err *e);
/* Follows a job that has started to its end. It and its children are killed once `cancel` (or -1) is
 * readable, giving -ECANCELED, or at the deadline, giving -ETIME. -ESRCH if the sandbox goes meanwhile. */
int mcp_job_finish(struct mcp_job *j, int cancel, int64_t deadline, struct err *e);
