/* What a sandbox costs the host. What cannot be read counts as nothing. */
#include <string.h>

#include "base/fs.h"
#include "sandbox/sandbox.h"

enum { DEPTH_MAX = 64 };

static void read_proc(const char *path, struct buf *out)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd >= 0)
		fd_slurp(fd, 1 << 16, out);
}

static uint64_t memory_of(long pid)
{
	AUTO_FREE char *path = xformat("/proc/%ld/smaps_rollup", pid);
	AUTO_BUF struct buf text = { 0 };
	const char *line;

	read_proc(path, &text);
	line = strstr(buf_str(&text), "\nPss:");
	return line ? strtoull(line + strlen("\nPss:"), NULL, 10) * 1024 : 0;
}

static uint64_t memory_of_family(long pid, int depth)
{
	AUTO_FREE char *path = xformat("/proc/%ld/task/%ld/children", pid, pid);
	AUTO_BUF struct buf text = { 0 };
	AUTO_STRV struct strv children = { 0 };
	uint64_t sum = memory_of(pid);

	read_proc(path, &text);
	buf_trim(&text);
	strv_split(&children, buf_str(&text), text.len, ' ');
	for (size_t i = 0; text.len && depth < DEPTH_MAX && i < children.n; i++)
		sum += memory_of_family(strtol(children.v[i], NULL, 10), depth + 1);
	return sum;
}

static uint64_t blocks_of(int parent, const char *name, int depth)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_FD int dir = -1;
	struct stat st;
	uint64_t sum;

	if (fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;
	sum = (uint64_t)st.st_blocks * 512;
	if (S_ISDIR(st.st_mode) && depth < DEPTH_MAX)
		dir = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (dir >= 0)
		dir_list(dir, ".", &names);
	for (size_t i = 0; i < names.n; i++)
		sum += blocks_of(dir, names.v[i], depth + 1);
	return sum;
}

struct sandbox_cost sandbox_cost(const struct sandbox *sb)
{
	AUTO_FREE char *store = sandbox_store(sb);

	return (struct sandbox_cost){
		.memory = memory_of(getpid()) + memory_of_family(sb->spec.tier->backend->process(sb), 0),
		.disk = blocks_of(AT_FDCWD, store, 0),
	};
}
