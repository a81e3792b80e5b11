/* Beside the backend's files, a snapshot has `needs`, the paths in the cache that it depends on, one a line;
 * and if it has memory, `fingerprint`, which stands for all that the memory is only good with. */
#include <string.h>

#include "base/fs.h"
#include "base/text.h"
#include "sandbox/start.h"

static struct digest_text fingerprint(const struct sandbox_spec *spec)
{
	struct digest d;

	digest_start(&d);
	digest_file_stamp(&d, "/proc/self/exe");
	digest_text(&d, spec->tier->name);
	digest_number(&d, spec->cpus);
	digest_number(&d, spec->memory);
	spec->tier->backend->fingerprint(&d, spec->tier->accelerated);
	return digest_end(&d);
}

static int call(struct sandbox *sb, const char *op, const char *key, uint32_t value, struct err *e)
{
	AUTO_STRV struct strv request = { 0 };

	strv_addf(&request, "op=%s", op);
	strv_addf(&request, "%s=%u", key, value);
	return link_call(sb->link, &request, FREEZE_MS, e);
}

static int thaw(struct sandbox *sb, struct err *e)
{
	return sandbox_idle(sb, false, e) < 0 ? e->code : call(sb, "thaw", "live", 1, e);
}

static int complete(const struct sandbox *sb, const char *dir, bool memory, struct err *e)
{
	const struct digest_text print = fingerprint(&sb->spec);
	AUTO_FD int fd = dir_open(AT_FDCWD, dir, e);

	if (fd < 0 || (memory && file_replace(fd, "fingerprint", print.hex, strlen(print.hex), 0600, e) < 0))
		return e->code;
	return syncfs(fd) < 0 ? err_set(e, -errno, "write out %s", dir) : 0;
}

int sandbox_snapshot(struct sandbox *sb, const char *dir, unsigned how, struct err *e)
{
	const struct backend *backend = sb->spec.tier->backend;
	const bool memory = how & SNAPSHOT_MEMORY && backend->needs_kernel, last = how & SNAPSHOT_LAST;
	struct err later;
	int r;

	if (sb->template <0)
		return err_msg(e, -EINVAL, "only a template's clone can be saved");
	if (dir_make(AT_FDCWD, dir, 0700, e) < 0)
		return e->code;
	r = call(sb, "freeze", "live", 1, e) < 0 ? e->code : backend->save(sb, dir, memory, e);
	if (r == 0 && last)
		r = complete(sb, dir, memory, e);
	if (r < 0)
		thaw(sb, &later);
	else if (!last)
		r = thaw(sb, e) < 0 ? e->code : complete(sb, dir, memory, e);
	return r < 0 ? sandbox_blame(sb, e) : 0;
}

static bool memory_is_of_use(const struct sandbox_spec *spec, const char *dir)
{
	AUTO_FREE char *path = xformat("%s/fingerprint", dir);
	AUTO_BUF struct buf saved = { 0 };
	struct err e;

	return file_read(AT_FDCWD, path, sizeof(struct digest_text), &saved, &e) == 0 &&
	       text_is(buf_str(&saved), fingerprint(spec).hex);
}

static int go_on(struct sandbox *sb, struct rejoin *rejoin, struct err *e)
{
	if (!rejoin || call(sb, "runs", "channel", rejoin->job.channels[0], e) < 0)
		return sandbox_wake(sb, true, NULL, e);
	if (link_rejoin(sb->link, &rejoin->job, rejoin->taps, e) == 0 &&
	    sandbox_wake(sb, true, &rejoin->job, e) == 0)
		return 0;
	link_untap(sb->link, &rejoin->job);
	job_close(&rejoin->job);
	return e->code;
}

static struct sandbox *load(const struct sandbox_spec *spec, const char *dir, bool memory,
			    struct rejoin *rejoin, struct err *e)
{
	AUTO_SANDBOX struct sandbox *sb = sandbox_new(spec, NULL, e);
	int stream;

	if (!sb)
		return NULL;
	stream = spec->tier->backend->load(sb, dir, memory, e);
	sandbox_hold_image(sb);
	if (stream >= 0)
		sb->link = link_new(stream, e);
	if (sb->link && (memory ? go_on(sb, rejoin, e) : sandbox_boot(sb, true, e)) == 0)
		return TAKE(sb);
	sandbox_explain(sb, e);
	return NULL;
}

struct sandbox *sandbox_restore(const struct sandbox_spec *spec, const char *dir, struct rejoin *rejoin,
				struct err *e)
{
	struct sandbox *sb = memory_is_of_use(spec, dir) ? load(spec, dir, true, rejoin, e) : NULL;

	return sb ? sb : load(spec, dir, false, NULL, e);
}
