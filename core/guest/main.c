/* The guest's init: one loop that serves the host's stream and reaps children. */
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <termios.h>

#include "base/text.h"
#include "guest/guest.h"
#include "guest/notify.h"
#include "wire/mcp.h"

enum { FIXED_FDS = 2 + NETWORK_FDS + PROBE_FDS };

static struct mux *mux;
static bool frozen;

static int freeze(const struct strv *request, struct err *e)
{
	const bool live = fields_number(request, "live");

	frozen = true;
	mux_hold(mux, true);
	if (live && !guest_has_kernel)
		still_begin();
	if (live && workspace_pack(e) < 0)
		return e->code;
	if (!live || guest_has_kernel)
		sync();
	return 0;
}

static int thaw(const struct strv *request, struct err *e)
{
	(void)request;
	frozen = false;
	mux_hold(mux, false);
	workspace_unpack(false, e);
	still_end();
	return 0;
}

static int write_out(const struct strv *request, struct err *e)
{
	(void)request;
	(void)e;
	sync();
	return 0;
}

static int runs(const struct strv *request, struct err *e)
{
	return job_runs((uint32_t)fields_number(request, "channel"))
		       ? 0
		       : err_msg(e, -ESRCH, "the command has ended");
}

static int wake(const struct strv *request, struct err *e)
{
	uint32_t kept[JOB_CHANNEL_COUNT] = { 0 };

	fields_bytes(request, "kept", kept, sizeof(kept));
	frozen = false;
	mux_restart(mux, kept, COUNT(kept));
	jobs_keep_only(kept[0]);
	if (identity_renew(request, e) < 0)
		return e->code;
	/* Before containers start again, or their processes would be unknown. */
	if (guest_has_kernel && fields_number(request, "restored"))
		probe_load();
	return fields_number(request, "restored") ? workspace_unpack(true, e) : 0;
}

static int seal(const struct strv *request, struct err *e)
{
	probe_load();
	return workspace_seal(request, e);
}

static void on_message(void *ctx, const struct strv *request)
{
	static const struct {
		const char *op;
		int (*run)(const struct strv *request, struct err *e);
	} handlers[] = {
		{ "wake", wake },
		{ "workspace", workspace_mount },
		{ "folders", workspace_folders },
		{ "network", network_start },
		{ "seal", seal },
		{ "freeze", freeze },
		{ "thaw", thaw },
		{ "runs", runs },
		{ "sync", write_out },
	};
	AUTO_STRV struct strv answer = { 0 };
	const char *op = strv_getenv(request, "op");
	struct err e;
	int r = err_msg(&e, -ENOSYS, "unknown request");

	(void)ctx;
	if (text_is(op, "clock")) {
		identity_set_clock(request, &e);
		return;
	}
	for (size_t i = 0; i < COUNT(handlers); i++)
		if (text_is(op, handlers[i].op))
			r = handlers[i].run(request, &e);
	if (r < 0)
		strv_addf(&answer, "error=%s", e.msg);
	mux_message(mux, &answer);
}

static void on_open(void *ctx, uint32_t channel, const struct strv *request)
{
	const char *op = strv_getenv(request, "op");

	(void)ctx;
	if (text_is(op, "exec"))
		job_start(mux, channel, request);
	else if (text_is(op, "files"))
		workspace_serve(mux, channel);
	else if (text_is(op, "dial"))
		network_dial(mux, channel, request);
	else if (text_is(op, "probe"))
		probe_open(mux, channel);
}

static void reap(int signals)
{
	struct signalfd_siginfo info;
	int status;
	pid_t pid;

	if (read(signals, &info, sizeof(info)) < 0)
		return;
	shield_serve();
	while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
		if (shield_waited(pid, status))
			continue;
		workspace_reaped(pid);
		probe_reaped(pid, status);
		jobs_reaped(pid, status);
	}
}

static int serve(int stream, const sigset_t *children, struct err *e)
{
	const struct mux_events events = { .message = on_message, .open = on_open };
	const int signals = signalfd(-1, children, SFD_CLOEXEC | SFD_NONBLOCK);

	signal(SIGPIPE, SIG_IGN);
	if (signals < 0)
		return err_set(e, -errno, "signalfd");
	mux = mux_new(stream, MUX_GUEST, &events, e);
	if (!mux)
		return e->code;
	for (;;) {
		struct pollfd p[FIXED_FDS + JOBS_MAX];
		const bool was_frozen = frozen;
		int wait_ms = frozen ? -1 : jobs_finish(mux), busy = mux_pump(mux, e);
		size_t jobs = jobs_waiting(p + FIXED_FDS);

		if (busy < 0)
			return busy;
		p[0] = (struct pollfd){ .fd = mux_fd(mux), .events = POLLIN };
		/* A process that has stopped for the shield must stay still for a snapshot. */
		p[1] = (struct pollfd){ .fd = frozen && !guest_has_kernel ? -1 : signals, .events = POLLIN };
		network_waiting(p + 2);
		wait_ms = probe_waiting(p + 2 + NETWORK_FDS, wait_ms);
		if (poll(p, FIXED_FDS + jobs, busy || was_frozen > frozen ? 0 : wait_ms) < 0)
			continue;
		jobs_serve(p + FIXED_FDS, jobs);
		network_serve(mux, p + 2);
		if (p[1].revents)
			reap(signals);
		probe_serve(p + 2 + NETWORK_FDS);
	}
}

int main(int argc, char **argv)
{
	sigset_t children;
	struct err e;
	int stream;

	if (getpid() != 1 && argc > 1 && text_after(argv[1], MCP_CONNECT))
		return mcp_main(argc, argv);
	if (getpid() != 1 && argc == 2 && file_exists(AT_FDCWD, GUEST_BOOT_ID))
		return export_main(argv[1]);
	if (getpid() != 1) {
		fputs("This is the init of a wks sandbox, and runs only there.\n", stderr);
		return 2;
	}
	umask(022);
	/* Before any thread starts, since one that did not block it would swallow it. */
	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	sigprocmask(SIG_BLOCK, &children, NULL);
	stream = argc == 2 && text_is(argv[1], GUEST_SHARED_KERNEL) ? boot_in_namespaces() : boot_machine(&e);
	if (stream >= 0)
		serve(stream, &children, &e);
	fprintf(stderr, "wks-init: %s\n", e.msg);
	tcdrain(STDERR_FILENO);
	return 1;
}
