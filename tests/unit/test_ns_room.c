#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <poll.h>
#include <signal.h>
#include <string.h>

#include "base/fs.h"
#include "base/proc.h"
#include "sandbox/ns_room.h"

/* A process stands for the sandbox. Returns whether the guard ended it within wait_ms. */
static bool is_ended(uint64_t limit, off_t size, int wait_ms, struct err *e)
{
	char store[] = "/tmp/wks-room-XXXXXX";
	AUTO_FREE char *path = xformat("%s/file", mkdtemp(store));
	pid_t init = proc_start(&(struct proc){ .argv = ARGV("sleep", "600") }, e);
	struct room_guard *g = room_guard_new(store, limit, 0, init, e);
	AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600), gone = proc_pidfd(init);
	bool ended;

	assert_non_null(g);
	assert_int_equal(posix_fallocate(fd, 0, size), 0);
	ended = fd_wait(gone, POLLIN, wait_ms) > 0;
	assert_int_equal(room_guard_stop(g, e), ended);
	assert_true(file_exists(AT_FDCWD, path));
	room_guard_free(g);
	proc_end(&init);
	tree_remove(AT_FDCWD, store);
	return ended;
}

static void a_sandbox_is_ended_only_past_its_limit(void **state)
{
	struct err e;

	(void)state;
	assert_false(is_ended(8 << 20, 7 << 20, 200, &e));
	assert_true(is_ended(8 << 20, 9 << 20, 60000, &e));
	assert_non_null(strstr(e.msg, "past its disk limit of 8"));
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(a_sandbox_is_ended_only_past_its_limit) };

	signal(SIGPIPE, SIG_IGN);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
