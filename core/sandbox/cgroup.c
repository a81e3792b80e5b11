#include "sandbox/cgroup.h"

#include <inttypes.h>
#include <signal.h>

#include "base/fs.h"
#include "base/text.h"

#define ROOT "/sys/fs/cgroup"

enum { PERIOD_US = 100000 };

static const char *const names[CONTROLLERS] = { "memory", "cpu", "pids" };

static void read_text(const char *dir, const char *name, struct buf *out)
{
	AUTO_FREE char *path = xformat("%s/%s", dir, name);
	struct err e;

	file_read(AT_FDCWD, path, 1 << 16, out, &e);
}

static bool put(const char *dir, const char *name, const char *text)
{
	AUTO_FREE char *path = xformat("%s/%s", dir, name);

	return file_put(AT_FDCWD, path, text) == 0;
}

static bool put_number(const char *dir, const char *name, uint64_t value)
{
	AUTO_FREE char *text = xformat("%" PRIu64, value);

	return put(dir, name, text);
}

static bool lists(const char *list, size_t len, char between, const char *word)
{
	AUTO_STRV struct strv words = { 0 };

	strv_split(&words, list, len, between);
	return strv_has(&words, word);
}

/* Our own cgroup's folder in the hierarchy that has this controller. */
static char *own_dir(const char *controller, bool *unified)
{
	AUTO_BUF struct buf text = { 0 };
	AUTO_STRV struct strv lines = { 0 };
	const char *fallback = NULL;

	read_text("/proc/self", "cgroup", &text);
	strv_split(&lines, buf_str(&text), text.len, '\n');
	*unified = false;
	for (size_t i = 0; i < lines.n; i++) {
		const char *list = strchr(lines.v[i], ':'), *path = list ? strchr(list + 1, ':') : NULL;

		if (path && path == list + 1)
			fallback = path + 1;
		else if (path && lists(list + 1, (size_t)(path - list - 1), ',', controller))
			return xformat(ROOT "/%s%s", controller, path + 1);
	}
	*unified = true;
	return fallback ? xformat(ROOT "%s", text_is(fallback, "/") ? "" : fallback) : NULL;
}

static bool has_limit(const char *dir, const char *name)
{
	AUTO_BUF struct buf text = { 0 };

	read_text(dir, name, &text);
	return text.len && !text_after(text.data, "max");
}

/* Version 2 has no processes in inner nodes, so the sandbox goes under the nearest ancestor that is ours, but
 * never out from under a limit that the caller was given. */
static char *delegated_ancestor(const char *own)
{
	AUTO_FREE char *dir = xstrdup(own);

	for (;;) {
		AUTO_FREE char *procs = xformat("%s/cgroup.procs", dir);

		if (access(procs, W_OK) < 0)
			return NULL;
		/* Memory comes first: a node that refuses it has processes, and must not get the others. */
		if (put(dir, "cgroup.subtree_control", "+memory"))
			break;
		if (text_is(dir, ROOT) || has_limit(dir, "memory.max") || has_limit(dir, "memory.high") ||
		    has_limit(dir, "cpu.max"))
			return NULL;
		dir[path_base(dir) - dir - 1] = '\0';
	}
	put(dir, "cgroup.subtree_control", "+cpu");
	put(dir, "cgroup.subtree_control", "+pids");
	return TAKE(dir);
}

/* Those of supervisors that were killed. */
static void remove_stale(const char *parent)
{
	AUTO_STRV struct strv children = { 0 };

	dir_list(AT_FDCWD, parent, &children);
	for (size_t i = 0; i < children.n; i++) {
		const char *owner = text_after(children.v[i], "wks-");
		const long pid = owner ? strtol(owner, NULL, 10) : 0;

		if (pid > 0 && kill((pid_t)pid, 0) < 0 && errno == ESRCH) {
			AUTO_FREE char *path = xformat("%s/%s", parent, children.v[i]);

			rmdir(path);
		}
	}
}

static bool set_limit(const char *dir, enum controller controller, bool unified, uint64_t limit)
{
	AUTO_FREE char *quota = xformat("%" PRIu64 " %d", limit * PERIOD_US, PERIOD_US);

	if (controller == CONTROL_PIDS)
		return put_number(dir, "pids.max", limit);
	if (controller == CONTROL_CPU)
		return unified ? put(dir, "cpu.max", quota)
			       : put_number(dir, "cpu.cfs_quota_us", limit * PERIOD_US);
	if (!put_number(dir, unified ? "memory.max" : "memory.limit_in_bytes", limit))
		return false;
	/* Swap would be a way round it. A kernel that does not count swap has no such file. */
	put_number(dir, unified ? "memory.swap.max" : "memory.memsw.limit_in_bytes", unified ? 0 : limit);
	return true;
}

void cgroup_make(struct cgroup *g, const uint64_t limits[CONTROLLERS])
{
	static unsigned serial;

	*g = (struct cgroup){ 0 };
	serial++;
	for (enum controller c = 0; c < CONTROLLERS; c++) {
		bool unified = false, made;
		AUTO_FREE char *own = limits[c] ? own_dir(names[c], &unified) : NULL, *dir = NULL;
		AUTO_FREE char *parent = own && unified ? delegated_ancestor(own) : TAKE(own);

		if (!parent || access(parent, W_OK) < 0)
			continue;
		remove_stale(parent);
		dir = xformat("%s/wks-%d-%u", parent, getpid(), serial);
		made = mkdir(dir, 0755) == 0;
		if (set_limit(dir, c, unified, limits[c]))
			g->dirs[c] = TAKE(dir);
		else if (made)
			rmdir(dir);
	}
}

int cgroup_join(const struct cgroup *g)
{
	for (enum controller c = 0; c < CONTROLLERS; c++)
		if (g->dirs[c] && !put(g->dirs[c], "cgroup.procs", "0"))
			return -errno;
	return 0;
}

bool cgroup_ran_out_of_memory(const struct cgroup *g)
{
	AUTO_BUF struct buf text = { 0 };
	const char *count;

	if (!g->dirs[CONTROL_MEMORY])
		return false;
	read_text(g->dirs[CONTROL_MEMORY], "memory.events", &text);
	read_text(g->dirs[CONTROL_MEMORY], "memory.oom_control", &text);
	count = strstr(buf_str(&text), "\noom_kill ");
	return count && strtol(count + strlen("\noom_kill "), NULL, 10) > 0;
}

void cgroup_remove(struct cgroup *g)
{
	for (enum controller c = 0; c < CONTROLLERS; c++) {
		if (g->dirs[c])
			rmdir(g->dirs[c]);
		free(TAKE(g->dirs[c]));
	}
}
