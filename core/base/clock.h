/* clock.h: time. */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <time.h>

static inline int64_t timespec_ns(struct timespec t)
{
	return (int64_t)((uint64_t)t.tv_sec * 1000000000 + (uint64_t)t.tv_nsec);
}

static inline struct timespec timespec_from_ns(int64_t ns)
{
	int64_t rest = ns % 1000000000;

	return (struct timespec){ ns / 1000000000 - (rest < 0), rest < 0 ? rest + 1000000000 : rest };
}

static inline int64_t clock_read(clockid_t id)
{
	struct timespec t;

	clock_gettime(id, &t);
	return timespec_ns(t);
}

/* Nanoseconds since 1970. */
static inline int64_t clock_now(void)
{
	return clock_read(CLOCK_REALTIME);
}

/* Steady milliseconds, for deadlines. */
static inline int64_t clock_ms(void)
{
	return clock_read(CLOCK_MONOTONIC) / 1000000;
}

/* What is left until a clock_ms() deadline, as poll() wants it. */
static inline int clock_left(int64_t deadline)
{
	int64_t left = deadline - clock_ms();

	return left < 0 ? 0 : left > INT_MAX ? INT_MAX : (int)left;
}
