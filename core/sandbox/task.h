/* task.h: a command that wks itself runs in a sandbox, and waits for. */
#pragma once

#include "sandbox/sandbox.h"

struct task {
	const char *const *argv, *const *env;
	const char *user, *cwd; /* NULL: root, in / */
	int input; /* a file for its stdin, or -1 */
	bool merged; /* stderr joins stdout */
	int limit_ms; /* if not 0: after this long it is killed, and the result is -ETIMEDOUT */
	bool stays; /* then it goes on instead, so its output had better go elsewhere */
	int tolerated; /* the highest status that counts as success */
	/* Gets its stdout, if not NULL. A negative result ends the task. */
	int (*output)(void *ctx, const char *data, size_t len, struct err *e);
	void *ctx;
};

/* If the command fails, e has its status and the end of its stderr. */
int task_run(struct sandbox *sb, const struct task *task, struct err *e);
