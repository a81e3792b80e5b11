/* mem.h: allocation that aborts when memory is out. Sizes that come from outside are capped first. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/err.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define NEVER_NULL __attribute__((returns_nonnull, warn_unused_result))

void *xalloc(size_t size) NEVER_NULL; /* zeroed */
void *xresize(void *p, size_t count, size_t size) NEVER_NULL;
char *xstrdup(const char *s) NEVER_NULL;
char *xstrndup(const char *s, size_t len) NEVER_NULL;
char *xformat(const char *fmt, ...) PRINTF_LIKE(1, 2) NEVER_NULL;
char *xvformat(const char *fmt, va_list ap) __attribute__((format(printf, 1, 0)));

static inline void mem_drop(void *p)
{
	free(*(void **)p);
}
#define AUTO_FREE __attribute__((cleanup(mem_drop)))

/* Moves a pointer out of an AUTO_FREE variable. */
#define TAKE(p) \
	({ \
		__typeof__(p) taken_ = (p); \
		(p) = NULL; \
		taken_; \
	})

static inline size_t min_size(size_t a, size_t b)
{
	return a < b ? a : b;
}

static inline size_t max_size(size_t a, size_t b)
{
	return a > b ? a : b;
}

/* a - b, which stops at 0. */
static inline size_t less_by(size_t a, size_t b)
{
	return a > b ? a - b : 0;
}

static inline int64_t min_time(int64_t a, int64_t b)
{
	return a < b ? a : b;
}
