/* err.h: a failure is a negative errno plus a sentence for the user. Only cli and tui print it. */
#pragma once

#define PRINTF_LIKE(fmt, args) __attribute__((format(printf, fmt, args)))

struct err {
	int code;
	char msg[2048]; /* may quote hostile text: clean it before it reaches a terminal */
};

/* All three return the negative code. */

/* For a failed call: the text is followed by ": " and strerror(-code). */
int err_set(struct err *e, int code, const char *fmt, ...) PRINTF_LIKE(3, 4);
/* For a cause that we can name better than errno does. */
int err_msg(struct err *e, int code, const char *fmt, ...) PRINTF_LIKE(3, 4);
/* Puts "context: " before the message. */
int err_wrap(struct err *e, const char *fmt, ...) PRINTF_LIKE(2, 3);
