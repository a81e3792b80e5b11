/* qmp.h: QEMU's machine protocol, one blocking command at a time. */
#pragma once

#include "config/json.h"

struct qmp {
	int fd;
	struct buf in;
	bool greeted;
	bool stopped; /* a STOP event has come */
	unsigned unanswered;
	char migration[24]; /* the status in the latest MIGRATION event */
};

/* `arguments` is JSON text of our own, or NULL. `pass`, unless it is -1, is a descriptor to send along. */
int qmp_run(struct qmp *q, const char *command, const char *arguments, int pass, struct err *e);
/* The same without waiting. If QEMU refuses it, the next qmp_run() fails. */
int qmp_post(struct qmp *q, const char *command, const char *arguments, int pass, struct err *e);
/* What a command without arguments returns, or NULL. */
struct json_object *qmp_ask(struct qmp *q, const char *command, struct err *e);
/* Waits, however long, for a STOP event that has not been waited for. */
int qmp_await_stop(struct qmp *q, struct err *e);
/* Waits until the migration under way has completed. Needs the migration capability "events". */
int qmp_await_migration(struct qmp *q, struct err *e);
void qmp_close(struct qmp *q);
