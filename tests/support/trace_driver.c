/* trace_driver.c: the recorder with no sandbox. It prints the id of its run, and records until its input
 * ends.
 *
 *   trace_driver [RUN]           each line is an event's members, with "kind", and "age" in milliseconds
 *                                if it is late; with RUN, that run goes on
 *   trace_driver -n COUNT RATE   makes up the events of a busy build, RATE a second, without waiting for
 *                                the store */
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "trace/recorder.h"

enum { BURST = 1000 };

static void record_line(struct recorder *r, const char *line)
{
	struct json_object *fields = json_read_own(line, strlen(line));
	const int64_t age = json_get_int(fields, "age") * 1000000;
	enum event_kind kind = 0;

	while (event_kind_names[kind] && !text_is(event_kind_names[kind], json_get_text(fields, "kind")))
		kind++;
	if (!event_kind_names[kind])
		abort();
	json_object_object_del(fields, "kind");
	json_object_object_del(fields, "age");
	recorder_event_aged(r, kind, kind == EVENT_PROCESS || kind == EVENT_FILE ? SOURCE_GUEST : SOURCE_HOST,
			    fields, age);
}

/* Each process starts, writes two files and exits. */
static void record_made_up(struct recorder *r, int64_t n)
{
	static const char *const events[] = { "exec", "write", "write", "exit" };
	struct json_object *fields = json_object_new_object();
	AUTO_FREE char *path = xformat("/workspaces/repo/build/obj/part%lld.o", (long long)n);
	const bool is_file = text_is(events[n % 4], "write");
	AUTO_STRV struct strv argv = { 0 };

	json_set_text(fields, "event", events[n % 4]);
	json_set_int(fields, "pid", 2 + n / 4);
	if (is_file) {
		json_set_text(fields, "path", path);
	} else if (n % 4 == 0) {
		STRV_ADD(&argv, "cc", "-O2", "-c", "-o", path, "part.c");
		json_set_int(fields, "ppid", 1);
		json_set_list(fields, "argv", &argv);
	} else {
		json_set_int(fields, "status", 0);
		json_set(fields, "duration", json_seconds(1000000));
	}
	recorder_event(r, is_file ? EVENT_FILE : EVENT_PROCESS, SOURCE_GUEST, fields);
}

static void flood(struct recorder *r, int64_t count, int64_t rate)
{
	const int64_t began = clock_read(CLOCK_MONOTONIC);

	for (int64_t n = 0; n < count; n++) {
		const struct timespec due = timespec_from_ns(began + n * 1000000000 / rate);

		if (n % BURST == 0)
			clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
		record_made_up(r, n);
	}
}

int main(int argc, char **argv)
{
	struct err e = { 0 };
	AUTO_STORE struct store *s = store_open(&e);
	AUTO_RUN struct run run = { .repo = argc == 2 ? NULL : getcwd(NULL, 0) };
	AUTO_FREE char *line = NULL;
	struct recorder *r = NULL;
	uint64_t count = 0, rate = 0;
	size_t size = 0;

	if (argc > 2 && (argc != 4 || !parse_count(argv[2], INT32_MAX, &count) ||
			 !parse_count(argv[3], INT32_MAX, &rate) || !rate))
		return 2;
	if (s && (argc == 2 ? store_resume(s, argv[1], &run, &e) : store_begin(s, &run, &e)) == 0)
		r = recorder_new(s, run.id, &e);
	if (r) {
		printf("%s\n", run.id);
		fflush(stdout);
		flood(r, (int64_t)count, (int64_t)rate);
		while (argc <= 2 && getline(&line, &size, stdin) > 0)
			record_line(r, line);
	}
	run.exit_code = 0;
	if (r && recorder_close(r, &e) == 0 && store_end(s, &run, &e) == 0)
		return 0;
	fprintf(stderr, "%s\n", e.msg);
	return 1;
}
