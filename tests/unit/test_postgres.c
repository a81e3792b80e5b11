#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/sock.h"
#include "data/pg_touched.h"

#define READY "Z\0\0\0\5I"
#define ADMITTED(answers, server) admitted(READY answers, sizeof(READY answers) - 1, server)

static struct pg_conn *admitted(const char *answers, size_t len, int *server)
{
	struct pg_conn *c;
	struct err e;
	int client;

	assert_int_equal(sock_pair(&client, server), 0);
	assert_int_equal(fd_write_all(*server, answers, len), 0);
	c = pg_login(client, "db", &e);
	assert_non_null(c);
	return c;
}

static void null_differs_from_empty_and_an_error_is_not_the_end(void **state)
{
	AUTO_FD int server = -1;
	AUTO_PG struct pg_conn *c =
		ADMITTED("E\0\0\0\x12"
			 "C55P03\0Mheld\0\0" READY "D\0\0\0\x14\0\3\xff\xff\xff\xff\0\0\0\0\0\0\0\2hi" READY,
			 &server);
	const struct datum *row;
	struct err e;

	(void)state;
	assert_int_equal(pg_exec(c, "a", NULL, &e), -EIO);
	assert_string_equal(e.msg, "held");
	assert_int_equal(pg_query(c, "b", NULL, &e), 0);
	assert_int_equal(pg_fetch(c, 3, &row, &e), 1);
	assert_null(row[0].data);
	assert_string_equal(row[1].data, "");
	assert_string_equal(row[2].data, "hi");
	assert_int_equal(pg_fetch(c, 3, &row, &e), 0);
}

static void a_huge_row_is_refused_unread(void **state)
{
	AUTO_FD int server = -1;
	AUTO_PG struct pg_conn *c = ADMITTED("D\x7f\0\0\0", &server);
	struct err e;

	(void)state;
	assert_int_equal(pg_exec(c, "a", NULL, &e), -EFBIG);
	assert_int_equal(pg_exec(c, "a", NULL, &e), -ENOTCONN);
}

static void a_silent_server_is_given_up(void **state)
{
	AUTO_FD int server = -1;
	AUTO_PG struct pg_conn *c = ADMITTED("", &server);
	struct err e;

	(void)state;
	pg_limit(c, clock_ms() + 5);
	assert_int_equal(pg_exec(c, "a", NULL, &e), -ETIMEDOUT);
}

static void only_the_main_fork_of_heaps_counts(void **state)
{
	static const char text[] = "rmgr: Heap  desc: UPDATE off 1, blkref #0: rel 1663/5/7 blk 9, blkref "
				   "#1: rel 1663/5/7 blk 2 FPW\n"
				   "rmgr: Heap2 desc: VISIBLE, blkref #0: rel 1663/5/7 fork vm blk 0, blkref "
				   "#1: rel 1663/5/7 blk 9\n"
				   "rmgr: Btree desc: INSERT_LEAF, blkref #0: rel 1663/6/8 blk 1\n"
				   "rmgr: Heap  desc: INSERT, blkref #0: rel 1663/4/7 blk 3\n";
	AUTO_PG_TOUCHED struct pg_touched *t = pg_touched_new();
	const uint32_t *blocks;
	struct err e;

	(void)state;
	for (size_t i = 0; text[i]; i++)
		assert_int_equal(pg_touched_add(t, text + i, 1, &e), 0);
	pg_touched_end(t);
	assert_int_equal(pg_touched_blocks(t, 5, 7, &blocks), 2);
	assert_int_equal(blocks[0], 2);
	assert_int_equal(blocks[1], 9);
	assert_int_equal(pg_touched_blocks(t, 4, 7, &blocks), 1);
	assert_int_equal(pg_touched_blocks(t, 6, 8, &blocks), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(null_differs_from_empty_and_an_error_is_not_the_end),
		cmocka_unit_test(a_huge_row_is_refused_unread),
		cmocka_unit_test(a_silent_server_is_given_up),
		cmocka_unit_test(only_the_main_fork_of_heaps_counts),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
