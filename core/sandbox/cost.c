/* What a sandbox costs the host. What cannot be read counts as nothing. */
#include <string.h>
#include <sys/mman.h>

#include "base/fs.h"
#include "sandbox/sandbox.h"
#include "sandbox/userns.h"

enum { DEPTH_MAX = 64, TREE_DEPTH_MAX = 512 };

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

/* With that of the children that it has waited for. */
static uint64_t cpu_ms_of(long pid)
{
	enum { FIRST_TIME = 12, TIMES = 4 }; /* among the words from the ")" that ends its name */
	AUTO_FREE char *path = xformat("/proc/%ld/stat", pid);
	AUTO_BUF struct buf text = { 0 };
	AUTO_STRV struct strv words = { 0 };
	uint64_t ticks = 0;
	const char *rest;

	read_proc(path, &text);
	rest = strrchr(buf_str(&text), ')');
	if (rest)
		strv_split(&words, rest, strlen(rest), ' ');
	for (size_t i = FIRST_TIME; i < words.n && i < FIRST_TIME + TIMES; i++)
		ticks += strtoull(words.v[i], NULL, 10);
	return ticks * 1000 / (uint64_t)sysconf(_SC_CLK_TCK);
}

static void list_children(long pid, struct strv *out)
{
	AUTO_FREE char *tasks = xformat("/proc/%ld/task", pid);
	AUTO_STRV struct strv threads = { 0 };

	dir_list(AT_FDCWD, tasks, &threads);
	for (size_t i = 0; i < threads.n; i++) {
		AUTO_FREE char *path = xformat("%s/%s/children", tasks, threads.v[i]);
		AUTO_BUF struct buf text = { 0 };

		read_proc(path, &text);
		buf_trim(&text);
		strv_split(out, buf_str(&text), text.len, ' ');
	}
}

static void add_family(struct sandbox_load *sum, long pid, int depth)
{
	AUTO_STRV struct strv children = { 0 };

	sum->memory += memory_of(pid);
	sum->cpu_ms += cpu_ms_of(pid);
	if (depth < DEPTH_MAX)
		list_children(pid, &children);
	for (size_t i = 0; i < children.n; i++)
		add_family(sum, strtol(children.v[i], NULL, 10), depth + 1);
}

struct sandbox_load sandbox_load(const struct sandbox *sb)
{
	struct sandbox_load sum = { memory_of(getpid()), cpu_ms_of(getpid()) };

	add_family(&sum, sb->spec.tier->backend->process(sb), 0);
	return sum;
}

struct tally {
	const char *path;
	uint64_t bytes;
	bool denied, gives_up; /* at the first denial */
};

static void add_tree(struct tally *t, int parent, const char *name, int depth)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_FD int dir = -1;
	struct stat st;

	if (fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) < 0) {
		t->denied |= errno == EACCES;
		return;
	}
	/* Each name of a file bears its share. */
	t->bytes += (uint64_t)st.st_blocks * 512 / (S_ISDIR(st.st_mode) || !st.st_nlink ? 1 : st.st_nlink);
	if (!S_ISDIR(st.st_mode) || depth == TREE_DEPTH_MAX)
		return;
	dir = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	t->denied |= dir < 0 && errno == EACCES;
	if (dir >= 0)
		dir_list(dir, ".", &names);
	for (size_t i = 0; i < names.n && !(t->denied && t->gives_up); i++)
		add_tree(t, dir, names.v[i], depth + 1);
}

uint64_t tree_blocks(int dir, const char *name)
{
	struct tally t = { 0 };

	add_tree(&t, dir, name, 0);
	return t.bytes;
}

static int add_inside(void *ctx, struct err *e)
{
	struct tally *t = ctx;

	(void)e;
	closefrom(STDERR_FILENO + 1); /* or the caller's sockets would stay open for as long */
	add_tree(t, AT_FDCWD, t->path, 0);
	return 0;
}

uint64_t tree_measure(const char *path)
{
	struct tally ours = { .gives_up = true }, *theirs;
	struct err ignored;

	add_tree(&ours, AT_FDCWD, path, 0);
	if (!ours.denied)
		return ours.bytes;
	theirs = mmap(NULL, sizeof(*theirs), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (theirs == MAP_FAILED)
		return tree_blocks(AT_FDCWD, path);
	theirs->path = path;
	if (userns_run(&(struct userns_child){ .run = add_inside, .ctx = theirs }, &ignored) == 0)
		ours.bytes = theirs->bytes;
	else
		ours.bytes = tree_blocks(AT_FDCWD, path);
	munmap(theirs, sizeof(*theirs));
	return ours.bytes;
}

struct sandbox_cost sandbox_cost(const struct sandbox *sb)
{
	AUTO_FREE char *store = sandbox_store(sb);

	return (struct sandbox_cost){
		.memory = sandbox_load(sb).memory,
		.disk = tree_blocks(AT_FDCWD, store),
	};
}
