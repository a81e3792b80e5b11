/* What the kvm tier asks of QEMU, which holds where no guest can be started; and QMP, with a scripted peer.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <poll.h>

#include "base/fs.h"
#include "base/sock.h"
#include "base/text.h"
#include "sandbox/qmp.h"
#include "sandbox/vm.h"

#define GREETING "{\"QMP\": {\"version\": {}, \"capabilities\": [\"oob\"]}}\r\n{\"return\": {}}\r\n"
#define STOP "{\"timestamp\": {\"seconds\": 1, \"microseconds\": 2}, \"event\": \"STOP\"}\r\n"
#define STATUS(name) "{\"return\": {\"status\": \"" name "\"}, \"id\": \"query-status\"}\r\n"
#define MIGRATION(status) "{\"event\": \"MIGRATION\", \"data\": {\"status\": \"" status "\"}}\r\n"
#define DONE "{\"return\": {}}\r\n"

#define KVM_MACHINE \
	QEMU " -nodefaults -no-user-config -display none -nic none -no-reboot" \
	     " -M microvm,rtc=on,pit=on,pic=on,memory-backend=ram -accel kvm,kernel-irqchip=split" \
	     " -cpu host,migratable=on,vmx=off,svm=off,pmu=off -smp 2 -m 1024M" \
	     " -object memory-backend-file,id=ram,size=1024M,mem-path=/proc/self/fd/0,"

static void kvm_needs_the_hardware(void **state)
{
	(void)state;
	assert_true(cpu_can_virtualise("processor\t: 0\nflags\t\t: fpu vmx sse\n"));
	assert_true(cpu_can_virtualise("processor\t: 0\nflags\t\t: fpu svm\n"));
	assert_false(cpu_can_virtualise("processor\t: 0\nflags\t\t: fpu svm_lock\nvmx flags\t: vmx ept\n"));
	assert_false(cpu_can_virtualise(""));
}

static char *command_for(const struct tier *tier, bool clone)
{
	const struct sandbox_spec spec = { .tier = tier, .cpus = 2, .memory = 1 << 30 };
	const struct vm_devices devices = { 4, 5, 6, 3, 7, clone ? 0 : 10, 8, 9, clone ? 10 : 0 };
	AUTO_STRV struct strv argv = { 0 };

	vm_command(&spec, &devices, &argv);
	return strv_join(&argv, " ");
}

static void kvm_differs_only_in_its_cpu_and_its_clock(void **state)
{
	static const char *const machines[] = {
		KVM_MACHINE "share=on,dump=off -kernel /proc/self/fd/7 -initrd /proc/self/fd/10 -append"
			    " console=ttyS0 loglevel=1 reboot=t panic=-1 audit=0 pci=off cryptomgr.notests",
		KVM_MACHINE "share=off,dump=off -S -incoming defer -kernel /proc/self/fd/7",
	};

	(void)state;
	for (size_t clone = 0; clone < COUNT(machines); clone++) {
		AUTO_FREE char *kvm = command_for(&tier_kvm, clone),
			       *emulated = command_for(&tier_emulated, clone);
		AUTO_FREE char *wanted = xformat("%s%s", machines[clone], strstr(emulated, " -add-fd"));

		assert_string_equal(kvm, wanted);
		assert_int_equal(strstr(emulated, "tsc_early_khz=") != NULL, !clone);
		assert_null(strstr(emulated, "kvm"));
	}
}

/* Whether a template is still good after the line that starts so has changed. */
static bool survives(const char *line, bool accelerated)
{
	char cpuinfo[] =
		"processor\t: 0\ncpu family\t: 25\nmodel\t\t: 1\nmodel name\t: AMD EPYC\nstepping\t: 1\n"
		"microcode\t: 0xa0011d1\ncpu MHz\t\t: 2445.406\nflags\t\t: fpu svm\nbugs\t\t: srso\n"
		"address sizes\t: 48 bits physical, 48 bits virtual\n";
	struct digest before, after;

	digest_start(&before);
	cpu_fingerprint(&before, cpuinfo, accelerated);
	strchr(strstr(cpuinfo, line), '\n')[-1]++;
	digest_start(&after);
	cpu_fingerprint(&after, cpuinfo, accelerated);
	return text_is(digest_end(&before).hex, digest_end(&after).hex);
}

static void another_cpu_needs_another_template(void **state)
{
	(void)state;
	for (const char *const *line = ARGV("cpu family", "model\t", "model name", "stepping"); *line; line++)
		assert_false(survives(*line, true) || survives(*line, false));
	for (const char *const *line = ARGV("microcode", "flags", "bugs", "address sizes"); *line; line++)
		assert_true(!survives(*line, true) && survives(*line, false));
	assert_true(survives("cpu MHz", true));
}

/* Returns our end of a monitor at which `script` has been said. */
static int scripted(const char *script, int *qemu)
{
	int ours;

	assert_int_equal(sock_pair(&ours, qemu), 0);
	assert_int_equal(fd_write_all(*qemu, script, strlen(script)), 0);
	return ours;
}

static void events_may_come_before_their_answer(void **state)
{
	AUTO_FD int qemu = -1;
	struct qmp q = { .fd = scripted(GREETING STOP MIGRATION("setup") MIGRATION("completed") DONE,
					&qemu) };
	struct err e;

	(void)state;
	assert_int_equal(qmp_run(&q, "migrate", NULL, -1, &e), 0);
	fd_drop(&qemu);
	assert_int_equal(qmp_await_migration(&q, &e), 0);
	assert_int_equal(qmp_await_stop(&q, &e), 0);
	assert_int_equal(qmp_await_stop(&q, &e), -EPIPE);
	qmp_close(&q);
}

static void a_refusal_names_its_own_command(void **state)
{
	AUTO_FD int qemu = -1;
	struct qmp q = { .fd = scripted(GREETING
					"{\"id\": \"cont\", \"error\": {\"desc\": \"no\"}}\r\n" DONE DONE,
					&qemu) };
	struct err e;

	(void)state;
	assert_int_equal(qmp_post(&q, "cont", NULL, -1, &e), 0);
	assert_int_equal(qmp_run(&q, "stop", NULL, -1, &e), -EIO);
	assert_string_equal(e.msg, "QEMU refused cont: no");
	assert_int_equal(qmp_run(&q, "stop", NULL, -1, &e), 0);
	qmp_close(&q);
}

static void a_failed_migration_says_why(void **state)
{
	AUTO_FD int qemu = -1;
	struct qmp q = { .fd = scripted(
				 GREETING DONE MIGRATION("failed") "{\"return\": {\"status\": \"failed\", "
								   "\"error-desc\": \"Broken pipe\"}}\r\n",
				 &qemu) };
	struct err e;

	(void)state;
	assert_int_equal(qmp_run(&q, "migrate", NULL, -1, &e), 0);
	assert_int_equal(qmp_await_migration(&q, &e), -EIO);
	assert_string_equal(e.msg, "QEMU could not move the machine's state: Broken pipe");
	qmp_close(&q);
}

/* Has QEMU say `script`, and waits until it has been asked that many things. With no `console`, that is full.
 */
static void watch(const char *script, size_t commands, struct buf *asked, struct buf *console)
{
	AUTO_FD int qemu = -1, said = -1;
	struct vm_watch *w;
	struct err e;
	int words;

	assert_int_equal(sock_pair(&said, &words), 0);
	fd_nonblock(words);
	while (!console && write(words, "x", 1) > 0)
		;
	w = vm_watch_start(scripted(script, &qemu), words, &e);
	assert_non_null(w);
	while (commands) {
		char c;

		assert_int_equal(fd_wait(qemu, POLLIN, 60000), 1);
		assert_int_equal(fd_read_exact(qemu, &c, 1), 0);
		buf_putc(asked, c);
		commands -= c == '\n';
	}
	vm_watch_end(w);
	if (console)
		assert_int_equal(fd_slurp(said, 1000, console), 0);
}

static void a_guest_that_kvm_gave_up_on_is_ended(void **state)
{
	AUTO_BUF struct buf asked = { 0 }, console = { 0 };

	(void)state;
	watch(GREETING STATUS("inmigrate") STOP STATUS("paused") STOP STATUS("postmigrate") STOP, 5, &asked,
	      &console);
	assert_null(strstr(buf_str(&asked), "quit"));
	assert_int_equal(console.len, 0);
	/* The halt may come between a question and an answer that is stale by then. */
	watch(GREETING STOP STATUS("running") STATUS("internal-error"), 4, &asked, &console);
	assert_non_null(strstr(buf_str(&asked), "{\"execute\":\"quit\""));
	assert_non_null(strstr(buf_str(&console), "halted the machine (internal-error)"));
}

static void a_full_console_does_not_hold_up_that_end(void **state)
{
	AUTO_BUF struct buf asked = { 0 };

	(void)state;
	watch(GREETING STATUS("internal-error"), 3, &asked, NULL);
	assert_non_null(strstr(buf_str(&asked), "{\"execute\":\"quit\""));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(kvm_needs_the_hardware),
		cmocka_unit_test(kvm_differs_only_in_its_cpu_and_its_clock),
		cmocka_unit_test(another_cpu_needs_another_template),
		cmocka_unit_test(events_may_come_before_their_answer),
		cmocka_unit_test(a_refusal_names_its_own_command),
		cmocka_unit_test(a_failed_migration_says_why),
		cmocka_unit_test(a_guest_that_kvm_gave_up_on_is_ended),
		cmocka_unit_test(a_full_console_does_not_hold_up_that_end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
