#include "base/err.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static int fill(struct err *e, int code, const char *tail, const char *fmt, va_list ap)
{
	char text[sizeof(e->msg)]; /* the arguments may point into e->msg */
	size_t len;

	vsnprintf(text, sizeof(text), fmt, ap);
	len = strlen(text);
	if (tail)
		snprintf(text + len, sizeof(text) - len, ": %.*s", (int)(sizeof(text) - 3), tail);
	memcpy(e->msg, text, strlen(text) + 1);
	e->code = code < 0 ? code : -EIO;
	return e->code;
}

int err_set(struct err *e, int code, const char *fmt, ...)
{
	va_list ap;

	va_start(ap, fmt);
	code = fill(e, code, strerror(-code), fmt, ap);
	va_end(ap);
	return code;
}

int err_msg(struct err *e, int code, const char *fmt, ...)
{
	va_list ap;

	va_start(ap, fmt);
	code = fill(e, code, NULL, fmt, ap);
	va_end(ap);
	return code;
}

int err_wrap(struct err *e, const char *fmt, ...)
{
	va_list ap;
	int code;

	va_start(ap, fmt);
	code = fill(e, e->code, e->msg, fmt, ap);
	va_end(ap);
	return code;
}
