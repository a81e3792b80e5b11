/* activity.h: what the shell hooks report. They append to PLACE_STATE/activity/log, a regular file, so that
 * no state of the daemon can make them wait. A record is KIND TAB PROGRAM TAB FOLDER NUL. */
#pragma once

#include <limits.h>

#include "base/buf.h"

enum { ACTIVITY_NAME_MAX = 64 };
/* The name that the hooks give to a line that starts like `wks run`. */
#define ACTIVITY_WKS_RUN "wks-run"

enum activity_kind {
	ACTIVITY_FOLDER = 'c', /* a shell is in a new folder; no program */
	ACTIVITY_TYPING = 't', /* the line being typed, or just entered, starts with this program */
	ACTIVITY_DONE = 'd', /* the program has finished */
};

struct activity_event {
	enum activity_kind kind;
	char program[ACTIVITY_NAME_MAX + 1]; /* letters, digits and _.+- */
	char folder[PATH_MAX]; /* absolute; otherwise any bytes */
};

bool activity_is_name(const char *name, size_t len);
/* Parses one record, without its NUL. */
bool activity_parse(const char *record, size_t len, struct activity_event *out);

struct activity;

/* Starts to follow the hooks, which take that as the sign that the daemon is there. Call activity_next() once
 * before the first poll: it gives the last earlier record if that is recent, such as what woke the daemon. */
int activity_open(struct activity **out, struct err *e);
void activity_close(struct activity *a); /* accepts NULL */
int activity_fd(const struct activity *a); /* poll it for POLLIN */
/* Never waits. Call it until it returns false. */
bool activity_next(struct activity *a, struct activity_event *out);

/* Names the programs (see predict_leads) whose typing starts a daemon that has left. `wks run` always does.
 */
void activity_set_leads(const struct strv *programs);
/* Makes the folder and the log for a new shell, and returns the folder. NULL on failure. */
char *activity_prepare(struct err *e);
