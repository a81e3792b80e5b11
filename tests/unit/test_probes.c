#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/text.h"
#include "run/probes.h"
#include "wire/probe.h"

struct seen {
	size_t events;
	int64_t dropped;
	struct buf last;
};

static void see(void *ctx, enum event_kind kind, struct json_object *fields, int64_t age_ns)
{
	struct seen *s = ctx;

	(void)age_ns;
	s->events += kind != EVENT_RUN;
	s->dropped += json_get_int(fields, "events");
	buf_cut(&s->last, 0);
	buf_puts(&s->last, json_text(fields));
	json_object_put(fields);
}

static int feed(struct probe_reader *r, uint8_t type, uint32_t number, const char *body, size_t len)
{
	const struct probe_record head = { .type = type, .len = (uint16_t)len, .pid = 7, .number = number };
	AUTO_BUF struct buf in = { 0 };

	buf_add(&in, &head, sizeof(head));
	buf_add(&in, body, len);
	return probe_reader_take(r, &in);
}
#define FEED(r, type, number, body) feed(r, type, number, body, sizeof(body) - 1)

static void records_become_events(void **state)
{
	struct seen s = { 0 };
	AUTO_FREE struct probe_reader *r = probe_reader_new(see, &s);

	(void)state;
	FEED(r, PROBE_EXEC, 3, "a\0\0unended");
	assert_non_null(strstr(s.last.data, "\"ppid\":3,\"argv\":[\"a\",\"\",\"unended\"]"));
	FEED(r, PROBE_EXIT, PROBE_STATUS_UNKNOWN, "");
	assert_null(strstr(s.last.data, "status"));
	assert_non_null(strstr(s.last.data, "duration"));
	buf_free(&s.last);
}

static void a_write_is_repeated_only_after_a_deletion_or_a_flush(void **state)
{
	struct seen s = { 0 };
	AUTO_FREE struct probe_reader *r = probe_reader_new(see, &s);

	(void)state;
	FEED(r, PROBE_WRITE, 0, "/a");
	FEED(r, PROBE_WRITE, 0, "/a");
	assert_int_equal(s.events, 1);
	FEED(r, PROBE_DELETE, 0, "/a");
	FEED(r, PROBE_WRITE, 0, "/a");
	assert_int_equal(FEED(r, PROBE_FLUSHED, 0, ""), 1);
	FEED(r, PROBE_WRITE, 0, "/a");
	assert_int_equal(s.events, 4);
	buf_free(&s.last);
}

static void what_is_lost_or_wrong_is_counted(void **state)
{
	struct seen s = { 0 };
	AUTO_FREE struct probe_reader *r = probe_reader_new(see, &s);

	(void)state;
	FEED(r, PROBE_WRITE, 0, "relative");
	FEED(r, PROBE_RENAME, 0, "/alone");
	FEED(r, PROBE_LOST, 40, "");
	assert_int_equal(s.events, 0);
	assert_int_equal(s.dropped, 42);
	assert_int_equal(FEED(r, PROBE_TYPE_COUNT, 0, ""), -EBADMSG);
	buf_free(&s.last);
}

static void a_flood_is_capped_and_counted(void **state)
{
	enum { SENT = PROBED_BYTES_MAX / PROBE_BODY_MAX };
	static char body[PROBE_BODY_MAX];
	struct seen s = { 0 };
	AUTO_FREE struct probe_reader *r = probe_reader_new(see, &s);

	(void)state;
	memset(body, '"', sizeof(body));
	for (int i = 0; i < SENT; i++)
		feed(r, PROBE_EXEC, 0, body, sizeof(body));
	probe_reader_settle(r);
	assert_in_range(s.events, 1, SENT / 2);
	assert_int_equal(s.dropped, SENT - s.events);
	buf_free(&s.last);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(records_become_events),
		cmocka_unit_test(a_write_is_repeated_only_after_a_deletion_or_a_flush),
		cmocka_unit_test(what_is_lost_or_wrong_is_counted),
		cmocka_unit_test(a_flood_is_capped_and_counted),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
