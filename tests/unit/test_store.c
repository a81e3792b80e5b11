#include "store_fixture.h"

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/proc.h"
#include "trace/recorder.h"

static void assert_finds(struct store *s, const char *word, const char *repo, const char *id)
{
	AUTO_RUN struct run run = { 0 };

	assert_int_equal(store_find(s, word, repo, &run, &e), 0);
	assert_string_equal(run.id, id);
}

static enum run_state state_of(struct store *s, const char *id)
{
	AUTO_RUN struct run run = { 0 };

	assert_int_equal(store_find(s, id, NULL, &run, &e), 0);
	return run.state;
}

static struct stat stat_of(const char *path)
{
	struct stat st;

	assert_int_equal(stat(path, &st), 0);
	return st;
}

TEST(a_run_comes_back_as_it_was_stored)
{
	AUTO_STORE struct store *s = opened();
	struct run run = {
		.name = "n", .repo = "/r'; --\xff", .cwd = "sub", .tier = "ns", .start = START_WARM
	};
	AUTO_RUN struct run got = { 0 };

	STRV_ADD(&run.command, "sh", "", "a\n\"\xfe");
	assert_int_equal(store_begin(s, &run, &e), 0);
	assert_int_equal(state_of(s, run.id), RUN_RUNNING);
	run.exit_code = 124;
	run.reason = "timeout";
	run.branch = "main";
	run.files = 1, run.insertions = 2, run.deletions = 3, run.commits = 4, run.artifacts = 5;
	assert_int_equal(store_end(s, &run, &e) | store_set_applied(s, run.id, &e), 0);
	assert_int_equal(store_find(s, NULL, run.repo, &got, &e), 0);
	assert_made(strv_join(&got.command, "|"), "sh||a\n\"\xfe");
	assert_made(
		xformat("%s %s %s %s %s [%s]", got.name, got.cwd, got.tier, got.reason, got.branch, got.head),
		"n sub ns timeout main []");
	assert_true(got.state == RUN_DONE && got.start == START_WARM && got.exit_code == 124 && got.applied);
	assert_true(got.files == 1 && got.insertions == 2 && got.deletions == 3 && got.commits == 4 &&
		    got.artifacts == 5);
	assert_true(got.started == run.started && got.ended >= got.started);
	assert_int_equal(store_set_applied(s, "00", &e), -ENOENT);
	strv_free(&run.command);
}

TEST(a_run_is_found_by_id_prefix_name_or_last)
{
	AUTO_STORE struct store *s = opened();
	struct run run;

	assert_int_equal(store_find(s, "last", NULL, &run, &e), -ENOENT);
	begun(s, "/a", "x");
	begun(s, "/a", NULL);
	begun(s, "/b", NULL);
	begun(s, "/b", "ab");
	assert_int_equal(db_exec(s,
				 "UPDATE run SET id = 'abc' || number || '0000', state = 'done';"
				 "UPDATE run SET name = 'x' WHERE number = 3",
				 &e),
			 0);
	assert_finds(s, "abc20000", "/b", "abc20000");
	assert_finds(s, "abc3", NULL, "abc30000");
	assert_finds(s, "ab", NULL, "abc40000");
	assert_finds(s, "x", "/a", "abc10000");
	assert_finds(s, "x", NULL, "abc30000");
	assert_finds(s, "last", "/a", "abc20000");
	assert_finds(s, NULL, NULL, "abc40000");
	assert_int_equal(store_find(s, "abc", NULL, &run, &e), -ENOTUNIQ);
	assert_contains(e.msg, "abc10000, abc20000");
	assert_int_equal(store_find(s, "last", "/c", &run, &e), -ENOENT);
	assert_int_equal(store_find(s, "", NULL, &run, &e), -ENOENT);
	assert_int_equal(store_find(s, "%", NULL, &run, &e), -ENOENT);
}

TEST(a_name_is_checked_and_held_while_its_run_lives)
{
	static const char *const bad[] = { "", "last", "0123abcd", "-x", ".x", "a:b", "a b", "a/b" };
	AUTO_STORE struct store *first = opened(), *second = opened();
	struct run run = { .name = "job" };
	AUTO_FREE char *too_long = xformat("%065d", 0);

	for (size_t i = 0; i < COUNT(bad); i++)
		assert_int_equal(run_name_check(bad[i], &e), -EINVAL);
	assert_int_equal(run_name_check(too_long, &e), -EINVAL);
	assert_int_equal(run_name_check(too_long + 1, &e), 0);
	begun(first, "/a", "job");
	assert_int_equal(store_begin(second, &run, &e), -EADDRINUSE);
	store_close(TAKE(first));
	assert_int_equal(store_begin(second, &run, &e), 0);
}

static int expect_countdown(void *ctx, const struct run *run)
{
	int *left = ctx;

	assert_made(xformat("n%d", --*left), run->name);
	return *left == 5 ? -ECANCELED : 0;
}

TEST(listing_is_newest_first_across_pages_and_can_stop)
{
	AUTO_STORE struct store *s = opened();
	int left = 140;

	for (int i = 0; i < left; i++) {
		AUTO_FREE char *name = xformat("n%d", i);

		begun(s, "/a", name);
	}
	begun(s, "/b", "other");
	assert_int_equal(store_list(s, "/a", expect_countdown, &left, &e), -ECANCELED);
	assert_int_equal(left, 5);
}

TEST(a_killed_run_reads_as_interrupted)
{
	AUTO_STORE struct store *s = NULL;
	AUTO_RUN struct run run = { 0 };
	AUTO_STRV struct strv locks = { 0 };
	int ends[2];
	char byte;
	pid_t pid;

	assert_int_equal(pipe(ends), 0);
	pid = fork();
	if (pid == 0) {
		const struct event event = { .time = 77, .kind = "run", .source = "host", .fields = "{}" };

		s = store_open(&e);
		if (s && store_begin(s, &run, &e) == 0 && store_append(s, run.id, &event, 1, NULL, &e) == 0 &&
		    write(ends[1], "", 1) == 1)
			sleep(60);
		_exit(1);
	}
	close(ends[1]);
	assert_int_equal(fd_read_exact(ends[0], &byte, 1), 0);
	close(ends[0]);
	s = opened();
	assert_int_equal(state_of(s, "last"), RUN_RUNNING);
	kill(pid, SIGKILL);
	proc_wait(pid);
	assert_int_equal(store_find(s, NULL, NULL, &run, &e), 0);
	assert_true(run.state == RUN_INTERRUPTED && run.exit_code == -1 && run.ended == 77);
	assert_true(dir_list(AT_FDCWD, "state/live", &locks) == 0 && locks.n == 0);
}

static bool record_a_run(size_t bytes)
{
	AUTO_STORE struct store *s = store_open(&e);
	AUTO_FREE char *data = xalloc(bytes);
	struct run run = { 0 };
	struct recorder *r = s && store_begin(s, &run, &e) == 0 ? recorder_new(s, run.id, &e) : NULL;

	if (r)
		recorder_output(r, OUTPUT_STDOUT, data, bytes);
	if (r && recorder_close(r, &e) == 0 && store_end(s, &run, &e) == 0)
		return true;
	print_error("%s\n", e.msg);
	return false;
}

TEST(many_processes_race_to_create_the_store)
{
	AUTO_STORE struct store *s = NULL;
	pid_t pids[12];
	int gate[2];
	char byte;

	assert_int_equal(pipe(gate), 0);
	for (size_t i = 0; i < COUNT(pids); i++)
		if ((pids[i] = fork()) == 0) {
			close(gate[1]);
			_exit(read(gate[0], &byte, 1) == 0 && record_a_run(100000) ? 0 : 1);
		}
	close(gate[0]);
	close(gate[1]);
	for (size_t i = 0; i < COUNT(pids); i++)
		assert_int_equal(proc_wait(pids[i]), 0);
	s = opened();
	assert_int_equal(number(s, "SELECT count(*) FROM run WHERE state = 'done'"), COUNT(pids));
	assert_int_equal(number(s, "SELECT sum(length(data)) FROM event"), COUNT(pids) * 100000);
	assert_int_equal(number(s, "SELECT count(*) FROM migration"), number(s, "PRAGMA user_version"));
	assert_int_equal(number(s, "SELECT journal_mode = 'wal' FROM pragma_journal_mode"), 1);
	assert_int_equal(number(s, "PRAGMA auto_vacuum"), 2);
}

TEST(the_log_stays_bounded_with_and_without_a_reader)
{
	AUTO_STORE struct store *reader = NULL;

	for (int i = 0; i < 60; i++) {
		if (i == 30)
			reader = opened();
		assert_true(record_a_run(i % 30 == 29 ? 8 << 20 : 200000));
		assert_in_range(stat_of("state/wks.db-wal").st_size, 0, i % 30 == 29 ? 6 << 20 : 4 << 20);
	}
	assert_int_equal(number(reader, "SELECT count(*) FROM run"), 60);
}

TEST(the_log_stays_bounded_under_overlapping_writers)
{
	enum { WRITERS = 6 };
	off_t largest = 0;

	store_close(opened());
	for (int i = 0; i < WRITERS; i++)
		if (fork() == 0)
			_exit(!record_a_run(10 << 20));
	for (int left = WRITERS, status; left; usleep(2000)) {
		const off_t size = stat_of("state/wks.db-wal").st_size;

		largest = size > largest ? size : largest;
		if (waitpid(-1, &status, WNOHANG) > 0) {
			assert_int_equal(status, 0);
			left--;
		}
	}
	assert_in_range(largest, 1, 40 << 20);
}

TEST(files_are_private_whatever_the_umask)
{
	const mode_t before = umask(0);
	AUTO_STORE struct store *s = opened();
	const char *const *paths = ARGV("state/wks.db", "state/wks.db-wal", "state/wks.db-shm");

	umask(before);
	begun(s, "/a", NULL);
	assert_int_equal(stat_of("state").st_mode & 0777, 0700);
	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; paths[i]; i++) {
			assert_int_equal(stat_of(paths[i]).st_mode & 0777, 0600);
			chmod(paths[i], 0644);
		}
		store_close(opened());
	}
}

static void assert_refused_untouched(int code, const char *words)
{
	AUTO_BUF struct buf before = { 0 }, after = { 0 };
	struct err ignored;

	file_read(AT_FDCWD, "state/wks.db", SIZE_MAX, &before, &ignored);
	file_read(AT_FDCWD, "state/wks.db-wal", SIZE_MAX, &before, &ignored);
	assert_null(store_open(&e));
	assert_int_equal(e.code, code);
	assert_contains(e.msg, words);
	file_read(AT_FDCWD, "state/wks.db", SIZE_MAX, &after, &ignored);
	file_read(AT_FDCWD, "state/wks.db-wal", SIZE_MAX, &after, &ignored);
	assert_true(before.len && before.len == after.len && memcmp(before.data, after.data, after.len) == 0);
}

TEST(a_newer_store_is_refused_untouched)
{
	struct store *s = opened();

	assert_int_equal(db_exec(s, "PRAGMA user_version = 999", &e), 0);
	store_close(s);
	assert_refused_untouched(-EPROTONOSUPPORT, "newer wks");
}

TEST(a_store_of_the_first_format_opens_whole)
{
	static const char first[] =
		"PRAGMA journal_mode = WAL; PRAGMA application_id = 0x776b7374; PRAGMA user_version = 1;"
		"CREATE TABLE migration (version INTEGER PRIMARY KEY, time, program);"
		"CREATE TABLE run (number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, name, repo, "
		"cwd, branch,"
		" head, command, tier, start, state, started, ended, exit_code, reason, files, insertions,"
		" deletions, commits, artifacts, applied);"
		"CREATE TABLE event (run INTEGER, seq INTEGER, parent, time, kind TEXT, source, fields, "
		"data);"
		"CREATE UNIQUE INDEX event_by_run ON event (run, seq);"
		"INSERT INTO migration VALUES (1, 1, 'wks 0.1.0');"
		"INSERT INTO run VALUES (1, 'aaaa0001', 'old', '/a', '', '', '', '[]', 'ns', 'warm', 'done', "
		"1, 2,"
		" 0, NULL, 0, 0, 0, 0, 0, 0);"
		"INSERT INTO event VALUES (1, 1, NULL, 1, 'net', 'host', '{\"port\":443}', NULL),"
		" (1, 2, NULL, 2, 'db', 'guest', '{\"inserted\":7}', x'7b7d')";
	AUTO_JSON struct json_object *fields = NULL;
	AUTO_BUF struct buf data = { 0 };
	AUTO_STORE struct store *s = NULL;
	sqlite3 *db;

	assert_int_equal(mkdir("state", 0700) | sqlite3_open("state/wks.db", &db), 0);
	assert_int_equal(sqlite3_exec(db, first, NULL, NULL, NULL), SQLITE_OK);
	sqlite3_close(db);
	s = opened();
	assert_finds(s, "old", NULL, "aaaa0001");
	assert_int_equal(store_last_event(s, "aaaa0001", EVENT_DB, &fields, &data, &e), 1);
	assert_int_equal(json_get_int(fields, "inserted"), 7);
	assert_string_equal(data.data, "{}");
	assert_int_equal(number(s, "SELECT port FROM requests WHERE run = 'aaaa0001'"), 443);
	assert_int_equal(number(s, "SELECT count(*) FROM migration"), number(s, "PRAGMA user_version"));
}

TEST(a_foreign_or_damaged_file_is_refused_untouched)
{
	sqlite3 *db;

	assert_int_equal(mkdir("state", 0700) | sqlite3_open("state/wks.db", &db), 0);
	assert_int_equal(sqlite3_exec(db, "CREATE TABLE other (x)", NULL, NULL, NULL), SQLITE_OK);
	sqlite3_close(db);
	assert_refused_untouched(-EBADMSG, "not a record of wks runs");
	assert_int_equal(file_put(AT_FDCWD, "state/wks.db", "these words are no database"), 0);
	assert_refused_untouched(-EBADMSG, "move it away");
}

TEST(moving_the_database_away_starts_a_new_record)
{
	AUTO_STORE struct store *s = NULL;

	assert_true(record_a_run(10));
	assert_int_equal(rename("state/wks.db", "old.db"), 0);
	s = opened();
	assert_int_equal(number(s, "SELECT count(*) FROM run"), 0);
}

static int list_seq(void *ctx, const struct event *event)
{
	buf_printf(ctx, "%d ", (int)event->seq);
	return 0;
}

static void assert_reads(struct store *s, const char *id, struct event_query *query, const char *seqs)
{
	struct buf got = { 0 };

	assert_int_equal(store_events(s, id, query, list_seq, &got, &e), 0);
	assert_made(buf_take(&got), seqs);
}

TEST(events_are_read_by_kind_from_the_end_and_onwards)
{
	AUTO_STORE struct store *s = opened();
	const struct run other = begun(s, "/a", NULL), run = begun(s, "/a", NULL);
	AUTO_STRV struct strv kinds = { 0 };
	struct event_query query = { .kinds = &kinds, .last = 2 };
	const struct event events[] = { { .kind = "net", .source = "host", .fields = "{}" },
					{ .kind = "network", .source = "host", .fields = "{}" } };

	for (int i = 0; i < 3; i++)
		assert_int_equal(store_append(s, run.id, events, 2, NULL, &e) |
					 store_append(s, other.id, events, 1, NULL, &e),
				 0);
	assert_reads(s, run.id, &(struct event_query){ .last = 99 }, "1 2 3 4 5 6 ");
	strv_add(&kinds, "net");
	assert_reads(s, run.id, &query, "3 5 ");
	assert_reads(s, run.id, &query, "");
	assert_int_equal(store_append(s, run.id, events, 2, NULL, &e), 0);
	assert_reads(s, run.id, &query, "7 ");
	assert_int_equal(store_append(s, "00", events, 1, NULL, &e), -ENOENT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCRATCH_TEST(a_run_comes_back_as_it_was_stored),
		SCRATCH_TEST(a_run_is_found_by_id_prefix_name_or_last),
		SCRATCH_TEST(a_name_is_checked_and_held_while_its_run_lives),
		SCRATCH_TEST(listing_is_newest_first_across_pages_and_can_stop),
		SCRATCH_TEST(a_killed_run_reads_as_interrupted),
		SCRATCH_TEST(many_processes_race_to_create_the_store),
		SCRATCH_TEST(the_log_stays_bounded_with_and_without_a_reader),
		SCRATCH_TEST(the_log_stays_bounded_under_overlapping_writers),
		SCRATCH_TEST(files_are_private_whatever_the_umask),
		SCRATCH_TEST(a_newer_store_is_refused_untouched),
		SCRATCH_TEST(a_store_of_the_first_format_opens_whole),
		SCRATCH_TEST(a_foreign_or_damaged_file_is_refused_untouched),
		SCRATCH_TEST(moving_the_database_away_starts_a_new_record),
		SCRATCH_TEST(events_are_read_by_kind_from_the_end_and_onwards),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
