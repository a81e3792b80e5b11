#include "scratch_home.h"

#include "pool/evict.h"

#define MB (UINT64_C(1) << 20)

enum { NOW = 1000000 };

static const struct pool_limits limits = { .size = 3, .memory = 1000 * MB, .idle = 5000 };

TEST(the_least_recently_used_go_first)
{
	static const unsigned expected[][3] = { { 0, 0, 0 }, { 0, 1, 0 }, { 0, 1, 1 }, { 1, 1, 1 },
						{ 1, 2, 1 }, { 1, 2, 2 }, { 2, 2, 2 }, { 2, 2, 2 } };
	struct pool_share shares[] = { { .repo = "/old", .used = NOW - 30, .wanted = 2, .cost = 10 },
				       { .repo = "/new", .used = NOW - 10, .wanted = 2, .cost = 10 },
				       { .repo = "/between", .used = NOW - 20, .wanted = 2, .cost = 10 } };

	for (size_t room = 0; room < COUNT(expected); room++) {
		pool_divide(shares, COUNT(shares), &limits, room * 10 + 9, NOW);
		for (size_t i = 0; i < COUNT(shares); i++) {
			assert_int_equal(shares[i].granted, expected[room][i]);
			assert_int_equal(shares[i].cut, expected[room][i] == 2 ? CUT_NONE : CUT_MEMORY);
		}
	}
}

TEST(rank_counts_before_recency_and_a_giant_blocks_nobody)
{
	struct pool_share shares[] = {
		{ .repo = "/recent", .used = NOW, .wanted = 1, .cost = 10 },
		{ .repo = "/likely", .used = NOW - 9, .rank = 1, .wanted = 1, .cost = 10 },
		{ .repo = "/giant", .used = NOW, .rank = 2, .wanted = 1, .cost = 11 }
	};

	pool_divide(shares, COUNT(shares), &limits, 10, NOW);
	assert_int_equal(shares[0].granted + shares[2].granted, 0);
	assert_int_equal(shares[1].granted, 1);
}

TEST(size_is_for_the_whole_repo_and_idle_time_ends_all)
{
	struct pool_share shares[] = { { .repo = "/a", .used = NOW, .wanted = 4 },
				       { .repo = "/a", .used = NOW - 4999, .wanted = 1 },
				       { .repo = "/b", .used = NOW - 5000, .wanted = 1 } };

	pool_divide(shares, COUNT(shares), &limits, 1, NOW);
	assert_int_equal(shares[0].granted, 2);
	assert_int_equal(shares[0].cut, CUT_SIZE);
	assert_int_equal(shares[1].granted, 1);
	assert_int_equal(shares[2].granted, 0);
	assert_int_equal(shares[2].cut, CUT_IDLE);
	pool_divide(shares, COUNT(shares), &limits, 0, NOW);
	assert_int_equal(shares[0].granted + shares[1].granted, 0);
}

static uint64_t budget_mb(unsigned available_mb, const char *stall, uint64_t held_mb, int64_t now,
			  struct pool_ceiling *ceiling)
{
	AUTO_FREE char *info =
		xformat("MemTotal:  4096000 kB\nMemFree:  1 kB\nMemAvailable:  %u kB\n", available_mb * 1024);
	AUTO_FREE char *pressure = xformat("some avg10=%s avg60=99.00\nfull avg10=0.00 avg60=0.00\n", stall);
	struct machine_memory machine;

	mkdir("pressure", 0700);
	assert_int_equal(file_put(AT_FDCWD, "meminfo", info), 0);
	assert_int_equal(file_put(AT_FDCWD, "pressure/memory", pressure), 0);
	machine = machine_memory_read(".");
	return pool_budget(&limits, &machine, held_mb * MB, now, ceiling) / MB;
}

TEST(a_tenth_of_the_machine_stays_available)
{
	struct pool_ceiling ceiling = { 0 };

	assert_int_equal(budget_mb(3000, "0.00", 500, NOW, &ceiling), 1000);
	assert_int_equal(budget_mb(450, "0.00", 500, NOW, &ceiling), 550);
	assert_int_equal(budget_mb(100, "0.00", 500, NOW, &ceiling), 200);
	assert_int_equal(budget_mb(100, "0.00", 200, NOW, &ceiling), 0);
}

TEST(stalls_halve_the_pool_and_it_does_not_spring_back)
{
	struct pool_ceiling ceiling = { 0 };

	assert_int_equal(budget_mb(3000, "19.99", 800, NOW, &ceiling), 1000);
	assert_int_equal(budget_mb(3000, "20.00", 800, NOW, &ceiling), 400);
	assert_int_equal(budget_mb(3000, "0.00", 400, NOW + 29999, &ceiling), 400);
	assert_int_equal(budget_mb(3000, "0.00", 400, NOW + 30000, &ceiling), 1000);
}

TEST(defaults_follow_the_machine_and_zero_is_a_choice)
{
	const struct machine_memory unknown = machine_memory_read("."), small = { .total = 2048 * MB };
	struct pool_ceiling ceiling = { 0 };
	struct settings s = { 0 };
	struct err e;

	assert_int_equal(pool_budget(&limits, &unknown, 0, NOW, &ceiling), limits.memory);
	assert_int_equal(pool_limits_of(&s, &small).memory, 256 * MB);
	assert_int_equal(pool_limits_of(&s, &small).size, 4);
	file_put(AT_FDCWD, "config.json", "{\"pool\": {\"size\": 0, \"memory\": \"1G\", \"idle\": \"2m\"}}");
	assert_int_equal(settings_load(NULL, NULL, &s, NULL, NULL, &e), 0);
	assert_int_equal(pool_limits_of(&s, &small).size, 0);
	assert_int_equal(pool_limits_of(&s, &small).memory, 1024 * MB);
	assert_int_equal(pool_limits_of(&s, &small).idle, 120000);
	settings_free(&s);
	file_put(AT_FDCWD, "config.json", "{\"pool\": 2}");
	assert_int_equal(settings_load(NULL, NULL, &s, NULL, NULL, &e), -EINVAL);
	assert_contains(e.msg, "pool: expected an object");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_least_recently_used_go_first),
		cmocka_unit_test(rank_counts_before_recency_and_a_giant_blocks_nobody),
		cmocka_unit_test(size_is_for_the_whole_repo_and_idle_time_ends_all),
		SCRATCH_TEST(a_tenth_of_the_machine_stays_available),
		SCRATCH_TEST(stalls_halve_the_pool_and_it_does_not_spring_back),
		SCRATCH_TEST(defaults_follow_the_machine_and_zero_is_a_choice),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
