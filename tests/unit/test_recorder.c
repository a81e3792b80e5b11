#include "store_fixture.h"

#include <sys/resource.h>

#include "base/clock.h"
#include "trace/recorder.h"

/* What a trace holds, in sums. */
struct tally {
	struct buf output, lines;
	int64_t seq, time, outputs, others, lost_events, lost_bytes;
};

static int add_to_tally(void *ctx, const struct event *event)
{
	struct tally *t = ctx;

	assert_true(event->seq == ++t->seq && event->time >= t->time);
	t->time = event->time;
	if (text_is(event->kind, "run")) {
		AUTO_JSON struct json_object *fields = json_read_own(event->fields, strlen(event->fields));

		buf_printf(&t->lines, "%s ", json_get_text(fields, "event"));
		if (text_is(json_get_text(fields, "event"), "dropped")) {
			t->lost_events += json_get_int(fields, "events");
			t->lost_bytes += json_get_int(fields, "bytes");
		}
	} else if (text_is(event->kind, "output")) {
		buf_add(&t->output, event->data.data, event->data.len);
		t->outputs++;
	} else {
		t->others++;
	}
	return 0;
}

static void tally_free(struct tally *t)
{
	buf_free(&t->output);
	buf_free(&t->lines);
}
#define AUTO_TALLY __attribute__((cleanup(tally_free)))

static struct tally tally_of(struct store *s, const char *id)
{
	struct tally t = { 0 };

	assert_int_equal(store_events(s, id, &(struct event_query){ 0 }, add_to_tally, &t, &e), 0);
	return t;
}

static struct json_object *named(const char *event)
{
	struct json_object *fields = json_object_new_object();

	json_set_text(fields, "event", event);
	return fields;
}

TEST(output_is_exact_and_small_writes_are_merged)
{
	AUTO_STORE struct store *s = opened();
	const struct run run = begun(s, "/a", NULL);
	struct recorder *r = recorder_new(s, run.id, &e);
	AUTO_TALLY struct tally t = { 0 };
	static char data[300000];

	random_bytes(data, sizeof(data));
	for (size_t i = 0; i < 10000; i++)
		recorder_output(r, OUTPUT_STDOUT, data + i, 1);
	recorder_output(r, OUTPUT_STDERR, data + 10000, 7);
	recorder_output(r, OUTPUT_STDERR, NULL, 0);
	recorder_output(r, OUTPUT_STDOUT, data + 10007, sizeof(data) - 10007);
	assert_int_equal(recorder_close(r, &e), 0);
	t = tally_of(s, run.id);
	assert_int_equal(t.output.len, sizeof(data));
	assert_memory_equal(t.output.data, data, sizeof(data));
	assert_in_range(t.outputs, 7, 2000);
	assert_int_equal(number(s, "SELECT sum(length(data)) FROM event WHERE fields LIKE '%stderr%'"), 7);
	assert_in_range(number(s, "SELECT max(length(data)) FROM event"), 1, 65536);
}

static long voluntary_switches(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return usage.ru_nvcsw;
}

TEST(events_arrive_unasked_and_then_the_recorder_sleeps)
{
	AUTO_STORE struct store *s = opened(), *reader = opened();
	const struct run run = begun(s, "/a", NULL);
	struct recorder *r = recorder_new(s, run.id, &e);
	const int64_t deadline = clock_ms() + 30000;
	long before;

	recorder_event(r, EVENT_RUN, SOURCE_HOST, named("start"));
	while (!number(reader, "SELECT count(*) FROM event") && clock_left(deadline))
		usleep(2000);
	assert_int_equal(number(reader, "SELECT count(*) FROM event"), 1);
	before = voluntary_switches();
	usleep(200000);
	assert_in_range(voluntary_switches() - before, 0, 5);
	assert_int_equal(recorder_close(r, &e), 0);
}

TEST(output_past_the_limit_is_counted_before_the_end)
{
	AUTO_STORE struct store *s = opened();
	const struct run run = begun(s, "/a", NULL);
	struct recorder *r = recorder_new(s, run.id, &e);
	AUTO_FREE char *data = xalloc(RECORDED_OUTPUT_MAX);
	AUTO_TALLY struct tally t = { 0 };

	recorder_output(r, OUTPUT_STDOUT, data, RECORDED_OUTPUT_MAX - 1);
	recorder_output(r, OUTPUT_STDOUT, data, 3);
	recorder_output(r, OUTPUT_STDERR, data, 40);
	recorder_event(r, EVENT_RUN, SOURCE_HOST, named("end"));
	assert_int_equal(recorder_close(r, &e), 0);
	t = tally_of(s, run.id);
	assert_int_equal(t.output.len, RECORDED_OUTPUT_MAX);
	assert_int_equal(t.lost_bytes, 42);
	assert_string_equal(t.lines.data, "limit dropped end ");
}

TEST(a_flood_is_counted_and_pushes_out_no_output)
{
	AUTO_STORE struct store *s = opened(), *blocker = opened();
	const struct run run = begun(s, "/a", NULL);
	AUTO_FREE char *large = xformat("%*s", QUEUED_FIELDS_MAX, "");
	AUTO_TALLY struct tally t = { 0 };
	struct recorder *r = recorder_new(s, run.id, &e);

	assert_int_equal(db_exec(blocker, "BEGIN IMMEDIATE", &e), 0);
	recorder_event(r, EVENT_FILE, SOURCE_GUEST, NULL);
	recorder_event(r, EVENT_FILE, SOURCE_GUEST, named(large));
	recorder_output(r, OUTPUT_STDOUT, "kept", 4);
	assert_int_equal(db_finish(blocker, 0, &e) | recorder_close(r, &e), 0);
	t = tally_of(s, run.id);
	assert_true(t.others == 1 && t.lost_events == 1);
	assert_string_equal(t.output.data, "kept");
}

TEST(net_events_past_their_limit_are_counted_and_others_go_on)
{
	AUTO_STORE struct store *s = opened();
	const struct run run = begun(s, "/a", NULL);
	const int frame = (int)strlen("{\"event\":\"\"}"), small = (int)strlen("{}");
	/* Too large for the queue, so the disk is spared. */
	AUTO_FREE char *large = xformat("%*s", RECORDED_NET_MAX / 4 - frame - small, "");
	AUTO_TALLY struct tally t = { 0 };
	struct recorder *r = recorder_new(s, run.id, &e);

	for (int i = 0; i < 4; i++)
		recorder_event(r, EVENT_NET, SOURCE_HOST, named(large));
	for (int i = 0; i < 5; i++)
		recorder_event(r, EVENT_NET, SOURCE_HOST, NULL);
	recorder_event(r, EVENT_FILE, SOURCE_GUEST, NULL);
	assert_int_equal(recorder_close(r, &e), 0);
	t = tally_of(s, run.id);
	assert_int_equal(number(s, "SELECT count(*) FROM event WHERE kind = 'net'"), 4);
	assert_true(t.others == 4 + 1 && t.lost_events == 4 + 1);
}

TEST(a_failed_write_is_reported_and_counted)
{
	AUTO_STORE struct store *s = opened();
	const struct run run = begun(s, "/a", NULL);
	AUTO_FREE char *data = xalloc(60000);
	AUTO_TALLY struct tally t = { 0 };
	struct recorder *r;

	assert_int_equal(db_exec(s, "PRAGMA max_page_count = 1", &e), 0);
	r = recorder_new(s, run.id, &e);
	recorder_output(r, OUTPUT_STDOUT, data, 60000);
	assert_int_equal(recorder_close(r, &e), -ENOSPC);
	assert_contains(e.msg, "is full");
	t = tally_of(s, run.id);
	assert_int_equal(t.lost_bytes, 60000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCRATCH_TEST(output_is_exact_and_small_writes_are_merged),
		SCRATCH_TEST(events_arrive_unasked_and_then_the_recorder_sleeps),
		SCRATCH_TEST(output_past_the_limit_is_counted_before_the_end),
		SCRATCH_TEST(a_flood_is_counted_and_pushes_out_no_output),
		SCRATCH_TEST(net_events_past_their_limit_are_counted_and_others_go_on),
		SCRATCH_TEST(a_failed_write_is_reported_and_counted),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
