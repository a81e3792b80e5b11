#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <poll.h>
#include <stdio.h>

#include "base/fs.h"
#include "base/text.h"
#include "pool/predict.h"

enum { SECOND = 1000, MINUTE = 60 * SECOND, HOUR = 60 * MINUTE, DAY = 24 * HOUR };

static struct predictor *model;
static int64_t now;

static int begin(void **state)
{
	(void)state;
	model = predict_load(NULL);
	now = 1700000000000;
	return 0;
}

static int end(void **state)
{
	(void)state;
	predict_free(model);
	return 0;
}

static const char *report(const char *record)
{
	struct activity_event event;

	assert_true(activity_parse(record, strlen(record), &event));
	return predict_activity(model, &event, now);
}

static struct forecast of(const char *root)
{
	struct forecast f;

	assert_true(predict_one(model, root, now, &f));
	return f;
}

static void knows_only_repos_with_a_run(void **state)
{
	struct forecast all[PREDICT_REPOS_MAX];

	(void)state;
	assert_null(report("t\twks-run\t/a"));
	assert_int_equal(predict_all(model, now, all), 0);
	predict_run(model, "/a", now);
	predict_run(model, "/a/inner", now);
	assert_string_equal(report("c\t\t/a/src"), "/a");
	assert_string_equal(report("c\t\t/a/inner/src"), "/a/inner");
	assert_null(report("c\t\t/ab"));
	for (int i = 0; i < PREDICT_REPOS_MAX; i++) {
		AUTO_FREE char *root = xformat("/r%d", i);

		predict_run(model, root, ++now);
	}
	assert_int_equal(predict_all(model, now, all), PREDICT_REPOS_MAX);
	assert_false(predict_one(model, "/a", now, all));
	predict_forget(model, "/r3");
	assert_false(predict_one(model, "/r3", now, all));
}

static void typing_outranks_presence_and_recency(void **state)
{
	struct forecast all[PREDICT_REPOS_MAX];

	(void)state;
	predict_run(model, "/typed", now);
	predict_run(model, "/visited", now);
	predict_run(model, "/left", now);
	now += DAY;
	predict_run(model, "/recent", now);
	now += 10 * MINUTE;
	report("c\t\t/visited");
	report("t\twks-run\t/typed");
	assert_int_equal(predict_all(model, now, all), 4);
	assert_string_equal(all[0].reason, "`wks-run` is being typed");
	assert_string_equal(all[1].root, "/visited");
	assert_string_equal(all[2].root, "/recent");
	assert_true(all[0].imminent && !all[1].imminent && all[2].wanted == 1 && all[3].wanted == 0);
	now += MINUTE;
	assert_false(of("/typed").imminent);
}

static void learns_an_alias_in_one_repo_and_unlearns_it(void **state)
{
	AUTO_STRV struct strv leads = { 0 };

	(void)state;
	predict_run(model, "/a", now);
	predict_run(model, "/b", now);
	report("t\tt\t/a");
	assert_false(of("/a").imminent);
	predict_run(model, "/a", now += 5 * SECOND);
	report("d\tt\t/a");
	report("t\tt\t/a");
	report("t\tt\t/b");
	assert_true(of("/a").imminent && !of("/b").imminent);
	predict_leads(model, &leads);
	assert_true(leads.n == 1 && text_is(leads.v[0], "t"));
	for (int i = 0; i < 3; i++)
		report("d\tt\t/a");
	report("t\tt\t/a");
	assert_false(of("/a").imminent);
}

static void learns_what_a_run_follows(void **state)
{
	(void)state;
	predict_run(model, "/a", now);
	for (int i = 0; i < 3; i++) {
		now += HOUR;
		report("d\tls\t/a");
		assert_false(of("/a").imminent);
		report("d\tvim\t/a");
		assert_int_equal(of("/a").imminent, i == 2);
		predict_run(model, "/a", now += 5 * SECOND);
	}
}

static void a_burst_raises_the_pool_for_a_while(void **state)
{
	(void)state;
	for (int i = 0; i < 9; i++)
		predict_run(model, "/a", now += 100);
	assert_int_equal(of("/a").wanted, PREDICT_POOL_MAX);
	predict_run(model, "/a", now += 3 * (int64_t)DAY);
	assert_int_equal(of("/a").wanted, 1);
}

static void survives_saving_and_damage(void **state)
{
	static const char damaged[] =
		"{\"repos\":[7,{\"root\":\"x\"},{\"root\":\"/a\",\"run_at\":-9223372036854775808,"
		"\"burst\":99,\"programs\":[null,{\"name\":\"../x\",\"starts\":1}]}]}";
	AUTO_JSON struct json_object *saved = NULL, *bad = json_read_own(damaged, strlen(damaged));
	AUTO_STRV struct strv leads = { 0 };
	struct forecast before, all[PREDICT_REPOS_MAX];

	(void)state;
	predict_run(model, "/a", now);
	report("t\tmatrix\t/a");
	for (int i = 0; i < 3; i++)
		predict_run(model, "/a", now + MINUTE);
	now += 2 * (int64_t)DAY;
	report("t\tmatrix\t/a");
	before = of("/a");
	saved = predict_save(model);
	predict_free(model);
	model = predict_load(saved);
	report("t\tmatrix\t/a");
	assert_true(of("/a").score == before.score && of("/a").wanted == 3);

	predict_free(model);
	model = predict_load(bad);
	predict_leads(model, &leads);
	assert_true(predict_all(model, now, all) == 1 && all[0].wanted == 0 && leads.n == 0);
}

static void refuses_malformed_records(void **state)
{
	static const char *const bad[] = { "",         "t\t\t/a", "c\tls\t/a", "x\tls\t/a", "t\tls -l\t/a",
					   "t\tls\ta", "t\tls\t", "t\t..\t/a" };
	struct activity_event event;

	(void)state;
	for (size_t i = 0; i < COUNT(bad); i++)
		assert_false(activity_parse(bad[i], strlen(bad[i]), &event));
}

#define APPEND(fd, text) assert_int_equal(fd_write_all(fd, text, sizeof(text) - 1), 0)

static void follows_the_log(void **state)
{
	char home[] = "/tmp/wks-activity-XXXXXX";
	AUTO_FREE char *path = NULL;
	AUTO_FD int dir = -1, log = -1;
	AUTO_STRV struct strv leads = { 0 };
	struct activity_event event;
	struct activity *a;
	struct stat st;
	struct err e;

	(void)state;
	assert_non_null(mkdtemp(home));
	setenv("WKS_HOME", home, 1);
	path = activity_prepare(&e);
	dir = dir_open(AT_FDCWD, path, &e);
	log = openat(dir, "log", O_WRONLY | O_APPEND | O_CLOEXEC);
	APPEND(log, "d\told\t/\0t\tlast\t/\0");
	assert_int_equal(activity_open(&a, &e), 0);
	assert_int_equal(fstatat(dir, "reader", &st, 0), 0);
	assert_true(activity_next(a, &event) && text_is(event.program, "last"));

	APPEND(log, "junk\0d\tha");
	assert_false(activity_next(a, &event));
	assert_int_equal(fd_wait(activity_fd(a), POLLIN, 0), 0);
	APPEND(log, "lf\t/.\0");
	assert_int_equal(fd_wait(activity_fd(a), POLLIN, 0), 1);
	assert_true(activity_next(a, &event) && text_is(event.program, "half") && text_is(event.folder, "/"));

	assert_int_equal(ftruncate(log, 100000), 0);
	assert_false(activity_next(a, &event));
	assert_true(fstat(log, &st) == 0 && st.st_size == 0);
	APPEND(log, "d\tnew\t/\0");
	assert_true(activity_next(a, &event) && text_is(event.program, "new"));
	activity_close(a);
	assert_int_equal(fstatat(dir, "reader", &st, 0), -1);

	strv_add(&leads, "t");
	activity_set_leads(&leads);
	assert_true(file_exists(dir, "leads/t"));
	activity_set_leads(&(struct strv){ 0 });
	assert_false(file_exists(dir, "leads/t"));
	tree_remove(AT_FDCWD, home);
}

#define WITH_MODEL(test) cmocka_unit_test_setup_teardown(test, begin, end)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_MODEL(knows_only_repos_with_a_run),
		WITH_MODEL(typing_outranks_presence_and_recency),
		WITH_MODEL(learns_an_alias_in_one_repo_and_unlearns_it),
		WITH_MODEL(learns_what_a_run_follows),
		WITH_MODEL(a_burst_raises_the_pool_for_a_while),
		WITH_MODEL(survives_saving_and_damage),
		cmocka_unit_test(refuses_malformed_records),
		cmocka_unit_test(follows_the_log),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
