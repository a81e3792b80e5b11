#include "sandbox/sandbox.h"

#include <sys/file.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "sandbox/ns.h"
#include "sandbox/remains.h"
#include "sandbox/start.h"
#include "sandbox/vm.h"

enum { LAST_WORDS = 1200 };

const struct tier *const tiers[] = { &tier_kvm, &tier_ns, &tier_emulated, NULL };

static bool permits(enum isolation isolation, const struct tier *tier)
{
	if (isolation == ISOLATION_VM)
		return tier->backend == &backend_vm;
	return isolation == ISOLATION_AUTO || text_is(tier->name, isolation_name(isolation));
}

const struct tier *tier_choose(enum isolation isolation, struct err *e)
{
	err_msg(e, -ENOSYS, "this version of wks has no such tier");
	for (const struct tier *const *tier = tiers; *tier; tier++)
		if (permits(isolation, *tier) && (*tier)->probe(e) == 0)
			return *tier;
	err_wrap(e, "cannot use isolation '%s'", isolation_name(isolation));
	return NULL;
}

const char *tier_lacks_root(const struct tier *tier)
{
	return tier->backend->lacks_root ? tier->backend->lacks_root() : NULL;
}

int sandbox_wake(struct sandbox *sb, bool restored, const struct job *kept, struct err *e)
{
	AUTO_STRV struct strv request = { 0 };
	uint8_t entropy[32];

	random_bytes(entropy, sizeof(entropy));
	strv_add(&request, "op=wake");
	strv_addf(&request, "time=%lld", (long long)clock_now());
	strv_addf(&request, "restored=%d", restored);
	if (kept)
		fields_add_bytes(&request, "kept", kept->channels, sizeof(kept->channels));
	fields_add_bytes(&request, "entropy", entropy, sizeof(entropy));
	return link_call(sb->link, &request, sb->spec.tier->boot_ms, e);
}

static int finish_boot(struct sandbox *sb, struct err *e)
{
	AUTO_STRV struct strv workspace = { 0 }, network = { 0 };

	if (!sb->spec.workspace)
		return 0;
	strv_add(&workspace, "op=workspace");
	strv_addf(&workspace, "path=%s", sb->spec.workspace);
	strv_addf(&workspace, "user=%s", sb->spec.user ? sb->spec.user : "root");
	strv_addf(&workspace, "data=%d", sb->spec.data);
	strv_add(&network, "op=network");
	if (link_call(sb->link, &workspace, sb->spec.tier->boot_ms, e) < 0)
		return e->code;
	if (link_call(sb->link, &network, sb->spec.tier->boot_ms, e) < 0)
		strv_addf(&sb->warnings, "the sandbox cannot reach even allowed hosts: %s", e->msg);
	return link_check(sb->link, e);
}

int sandbox_boot(struct sandbox *sb, bool restored, struct err *e)
{
	sb->booted = true;
	/* A machine's first wake waits out the boot, so the time in it is stale. */
	if (sb->spec.tier->backend->needs_kernel && sandbox_wake(sb, false, NULL, e) < 0)
		return e->code;
	return sandbox_wake(sb, restored, NULL, e) < 0 ? e->code : finish_boot(sb, e);
}

void sandbox_explain(struct sandbox *sb, struct err *e)
{
	AUTO_BUF struct buf why = { 0 };
	char said[1 << 16];
	const ssize_t n = read(sb->spec.tier->backend->console(sb), said, sizeof(said));

	if (sb->spec.tier->backend->was_ended && sb->spec.tier->backend->was_ended(sb, e))
		return;
	for (ssize_t i = n > LAST_WORDS ? n - LAST_WORDS : 0; i < n; i++)
		if (said[i] && said[i] != '\r')
			buf_putc(&why, said[i]);
	buf_trim(&why);
	if (why.len)
		err_msg(e, e->code, "%s; its last words were:\n%s", e->msg, why.data);
}

void sandbox_hold_image(struct sandbox *sb)
{
	fd_drop(&sb->image);
	sb->image = sb->spec.image ? open(sb->spec.image, O_RDONLY | O_CLOEXEC) : -1;
	if (sb->image >= 0)
		flock(sb->image, LOCK_SH);
}

struct sandbox *sandbox_new(const struct sandbox_spec *spec, const char *template, struct err *e)
{
	AUTO_SANDBOX struct sandbox *sb = xalloc(sizeof(*sb));
	AUTO_FREE char *store = NULL;

	sb->spec = *spec;
	sb->image = -1;
	sandbox_hold_image(sb);
	sb->template = template ? dir_open(AT_FDCWD, template, e) : -1;
	if (template && (sb->template <0 || flock(sb->template, LOCK_SH) < 0)) {
		err_set(e, -errno, "open %s", template);
		return NULL;
	}
	if (scratch_new(&sb->dir, e) < 0)
		return NULL;
	store = sandbox_store(sb);
	return dir_make(AT_FDCWD, store, 0700, e) < 0 ? NULL : TAKE(sb);
}

struct sandbox *sandbox_start(const struct sandbox_spec *spec, const char *template, struct err *e)
{
	AUTO_SANDBOX struct sandbox *sb = sandbox_new(spec, template, e);
	/* A machine's clone goes on where its template stopped. Any other guest starts anew. */
	const bool booted = template && spec->tier->backend->needs_kernel;
	int stream;

	if (!sb)
		return NULL;
	stream = spec->tier->backend->start(sb, template, e);
	if (stream >= 0)
		sb->link = link_new(stream, e);
	if (sb->link && (booted ? sandbox_wake(sb, false, NULL, e) : sandbox_boot(sb, false, e)) == 0)
		return TAKE(sb);
	sandbox_explain(sb, e);
	err_wrap(e, "cannot start the %s sandbox", spec->tier->name);
	return NULL;
}

static int order(struct sandbox *sb, const char *op, struct err *e)
{
	AUTO_STRV struct strv request = { 0 };

	strv_addf(&request, "op=%s", op);
	return link_call(sb->link, &request, FREEZE_MS, e) < 0 ? sandbox_blame(sb, e) : 0;
}

int sandbox_seal(struct sandbox *sb, struct err *e)
{
	sb->sealed = true;
	return order(sb, "seal", e);
}

int sandbox_sync(struct sandbox *sb, struct err *e)
{
	return sb->spec.tier->backend->needs_kernel ? order(sb, "sync", e) : 0;
}

static int name_template(const struct sandbox *sb, struct err *e)
{
	AUTO_FREE char *path = scratch_path(&sb->dir, "store/" TEMPLATE_ID);
	uint8_t random[16];
	char id[2 * sizeof(random) + 1];

	random_bytes(random, sizeof(random));
	text_hex(random, sizeof(random), id);
	return file_replace(AT_FDCWD, path, id, 2 * sizeof(random), 0600, e);
}

int sandbox_freeze(struct sandbox *sb, struct err *e)
{
	if ((!sb->sealed && sandbox_seal(sb, e) < 0) || order(sb, "freeze", e) < 0)
		return e->code;
	return sb->spec.tier->backend->freeze(sb, e) < 0 ? e->code : name_template(sb, e);
}

static void tell_time(struct sandbox *sb)
{
	AUTO_STRV struct strv request = { 0 };

	strv_add(&request, "op=clock");
	strv_addf(&request, "time=%lld", (long long)clock_now());
	link_tell(sb->link, &request);
}

int sandbox_watch_clock(void)
{
	const struct itimerspec never = { .it_value.tv_sec = INT64_MAX / 1000000000 };
	AUTO_FD int fd = timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK);

	if (timerfd_settime(fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, NULL) < 0)
		return -1;
	return fd_take(&fd);
}

void sandbox_follow_clock(struct sandbox *sb, int watch)
{
	uint64_t ticks;

	fd_read_some(watch, &ticks, sizeof(ticks));
	if (sb->spec.tier->backend->needs_kernel)
		tell_time(sb);
}

int sandbox_idle(struct sandbox *sb, bool idle, struct err *e)
{
	const struct backend *backend = sb->spec.tier->backend;

	if (backend->idle && backend->idle(sb, idle, e) < 0)
		return e->code;
	if (backend->idle && !idle)
		tell_time(sb);
	return link_check(sb->link, e);
}

char *sandbox_store(const struct sandbox *sb)
{
	return scratch_path(&sb->dir, "store");
}

unsigned sandbox_strain(const struct sandbox *sb, unsigned strain)
{
	const struct backend *backend = sb->spec.tier->backend;

	return strain | (backend->ran_out_of_memory && backend->ran_out_of_memory(sb) ? STRAIN_MEMORY : 0U);
}

int sandbox_blame(struct sandbox *sb, struct err *e)
{
	if (link_check(sb->link, e) < 0)
		sandbox_explain(sb, e);
	return e->code;
}

void sandbox_free(struct sandbox *sb)
{
	if (!sb)
		return;
	sb->spec.tier->backend->stop(sb);
	link_free(sb->link);
	scratch_free(&sb->dir);
	fd_drop(&sb->template);
	fd_drop(&sb->image);
	strv_free(&sb->warnings);
	strv_free(&sb->paths);
	free(sb);
}
