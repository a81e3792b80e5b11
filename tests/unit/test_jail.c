#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/fs.h"
#include "base/proc.h"
#include "base/text.h"
#include "sandbox/jail.h"

static char folder[] = "/tmp/wks-jail-XXXXXX";
static char *private_file;

static int set_up(void **state)
{
	(void)state;
	if (!mkdtemp(folder))
		return -1;
	private_file = xformat("%s/private", folder);
	return file_put(AT_FDCWD, private_file, "private\n");
}

static int tear_down(void **state)
{
	(void)state;
	free(private_file);
	return tree_remove(AT_FDCWD, folder);
}

/* The private file is its stdin, read-only. Returns its status, and its output in *said. */
static int jailed(const char *const *argv, bool reopen, struct buf *said)
{
	struct jail jail = { .argv = argv, .rdwr_is_stdin = true };
	AUTO_FD int in = open(private_file, O_RDONLY | O_CLOEXEC), out = -1;
	struct err e;
	int ends[2];
	pid_t pid;

	if (jail_probe(&e) < 0) {
		print_message("skipped: %s\n", e.msg);
		skip();
	}
	assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
	out = ends[0];
	jail_pass(&jail, in, reopen ? private_file : NULL);
	jail_pass(&jail, ends[1], NULL);
	jail_pass(&jail, ends[1], NULL);
	pid = jail_start(&jail, &e);
	close(ends[1]);
	if (pid < 0)
		fail_msg("%s", e.msg);
	buf_cut(said, 0);
	fd_slurp(out, 1 << 16, said);
	return proc_wait(pid);
}

static void it_reads_only_the_files_that_it_is_given(void **state)
{
	AUTO_BUF struct buf said = { 0 };

	(void)state;
	assert_int_equal(jailed(ARGV("cat", "/proc/self/fd/0"), true, &said), 0);
	assert_string_equal(said.data, "private\n");
	assert_int_equal(jailed(ARGV("cat", "/proc/self/fd/0"), false, &said), 1);
	assert_int_equal(jailed(ARGV("cat", private_file), false, &said), 1);
	assert_int_not_equal(jailed(ARGV("ls", folder), false, &said), 0);
}

static void a_read_only_file_stays_as_it_is(void **state)
{
	AUTO_BUF struct buf said = { 0 }, content = { 0 };
	struct err e;

	(void)state;
	assert_int_not_equal(jailed(ARGV("sh", "-c", "echo x >/proc/self/fd/0"), true, &said), 0);
	assert_int_not_equal(jailed(ARGV("sh", "-c", "echo x >&0"), true, &said), 0);
	assert_int_not_equal(jailed(ARGV("chmod", "777", "/proc/self/fd/0"), true, &said), 0);
	assert_int_equal(file_read(AT_FDCWD, private_file, 100, &content, &e), 0);
	assert_string_equal(content.data, "private\n");
}

static void it_starts_no_process_and_signals_no_other(void **state)
{
	AUTO_BUF struct buf said = { 0 };

	(void)state;
	assert_int_equal(jailed(ARGV("sh", "-c", "kill -0 $$"), false, &said), 0);
	assert_int_not_equal(jailed(ARGV("sh", "-c", "kill -0 $PPID"), false, &said), 0);
	assert_int_not_equal(jailed(ARGV("sh", "-c", "(:) && :"), false, &said), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_reads_only_the_files_that_it_is_given),
		cmocka_unit_test(a_read_only_file_stays_as_it_is),
		cmocka_unit_test(it_starts_no_process_and_signals_no_other),
	};

	return cmocka_run_group_tests(tests, set_up, tear_down);
}
