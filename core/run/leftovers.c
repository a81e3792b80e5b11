#include "run/leftovers.h"

#include <limits.h>
#include <signal.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "trace/forget.h"

static void list_state(const char *folder, struct strv *paths)
{
	AUTO_FREE char *dir = place_path(PLACE_STATE, folder);

	dir_list_paths(dir, paths);
}

static void each_of_runs(void (*found)(void *ctx, const char *path), void *ctx)
{
	AUTO_STRV struct strv paths = { 0 };

	list_state("sockets", &paths);
	list_state("live", &paths);
	for (size_t i = 0; i < paths.n; i++) {
		const char *id = path_base(paths.v[i]);
		AUTO_FD int bar = -1;

		if (store_has_process(id))
			continue;
		/* Or the run might be just beginning, or be resumed meanwhile. */
		bar = store_bar_claims();
		if (bar != -EWOULDBLOCK && !store_has_process(id))
			found(ctx, paths.v[i]);
	}
}

void leftovers_each(void (*found)(void *ctx, const char *path), void *ctx)
{
	AUTO_STRV struct strv slots = { 0 }, warm = { 0 };

	each_of_runs(found, ctx);
	list_state("pool", &slots);
	for (size_t i = 0; i < slots.n; i++)
		dir_list_paths(slots.v[i], &warm);
	/* To connect would be to claim the sandbox. */
	for (size_t i = 0; i < warm.n; i++) {
		uint64_t pid;

		if (parse_count(path_base(warm.v[i]), INT_MAX, &pid) && pid && kill((pid_t)pid, 0) < 0)
			found(ctx, warm.v[i]);
	}
}

static void remove_one(void *ctx, const char *path)
{
	(void)ctx;
	unlink(path);
}

void leftovers_sweep(void)
{
	leftovers_each(remove_one, NULL);
}
