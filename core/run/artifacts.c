#include "run/artifacts.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"

enum {
	NAMES_MAX = 32 << 20, /* bytes in all the paths of one run */
	FOLDER_COST = 4096, /* folders count towards the limit, or deep empty trees could fill the disk */
};

struct harvest {
	struct files *guest;
	const struct strv *globs;
	bool *matched; /* for each glob */
	struct strv paths;
	size_t names_len;
	uint64_t over_count, over_size, links; /* what was left out, and why */
	char *first_over_size;
	int dest;
	uint64_t room, seen, kept;
	const struct progress *progress;
};

static int consider(void *ctx, const struct entry *entry, struct err *e)
{
	struct harvest *h = ctx;
	bool wanted = false;

	(void)e;
	for (size_t i = 0; i < h->globs->n; i++)
		if ((!wanted || !h->matched[i]) && glob_covers(h->globs->v[i], entry->path))
			wanted = h->matched[i] = true;
	h->links += wanted && entry->kind == ENTRY_LINK;
	if (!wanted || entry->kind != ENTRY_FILE)
		return 0;
	if (h->paths.n == ARTIFACTS_MAX || h->names_len > NAMES_MAX) {
		h->over_count++;
		return 0;
	}
	h->names_len += strlen(entry->path);
	strv_add(&h->paths, entry->path);
	return 0;
}

/* dest is ours alone and we put no symlink in it, so plain paths stay beneath it. */
static int make_parents(struct harvest *h, const char *path)
{
	AUTO_FREE char *part = xstrdup(path);

	for (char *slash = strchr(part, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		if (!file_exists(h->dest, part)) {
			if (h->room < FOLDER_COST)
				return -EFBIG;
			if (mkdirat(h->dest, part, 0700) < 0)
				return -errno;
			h->room -= FOLDER_COST;
		}
		*slash = '/';
	}
	return 0;
}

static int save(struct harvest *h, const struct entry *entry, struct err *e)
{
	const struct timespec times[2] = { { .tv_nsec = UTIME_OMIT }, timespec_from_ns(entry->mtime) };
	const int flags = O_WRONLY | O_CREAT | O_TRUNC;
	const mode_t mode = entry->mode & 0111 ? 0700 : 0600;
	AUTO_FD int fd = open_beneath(h->dest, entry->path, flags, mode);
	uint64_t size;
	int r;

	if (fd == -ENOENT) {
		r = make_parents(h, entry->path);
		fd = r < 0 ? r : open_beneath(h->dest, entry->path, flags, mode);
	}
	if (fd < 0)
		return err_set(e, fd, "keep the artifact %s", entry->path);
	r = files_body_to_fd(h->guest, fd, h->room, &size, e);
	h->room -= size;
	if (r < 0) {
		unlinkat(h->dest, entry->path, 0);
		return r;
	}
	fchmod(fd, mode);
	futimens(fd, times);
	h->kept++;
	return 0;
}

static int keep(void *ctx, const struct entry *entry, struct err *e)
{
	struct harvest *h = ctx;
	int r;

	progress_step(h->progress, "keeping artifacts", h->seen++, h->paths.n);
	if (entry->kind != ENTRY_FILE)
		return 0;
	r = entry->size > h->room ? -EFBIG : save(h, entry, e);
	if (r != -EFBIG)
		return r;
	if (!h->over_size++)
		h->first_over_size = xstrdup(entry->path);
	return 0;
}

static void note(const struct harvest *h, char *text)
{
	progress_note(h->progress, text);
	free(text);
}

static void note_gaps(const struct harvest *h, uint64_t limit)
{
	for (size_t i = 0; i < h->globs->n; i++)
		if (!h->matched[i])
			note(h, xformat("no file matches the artifact pattern '%s'", h->globs->v[i]));
	if (h->links)
		note(h, xformat("only regular files are kept as artifacts; symlinks left out: %" PRIu64,
				h->links));
	if (h->over_count)
		note(h, xformat("too many artifacts (the limit is %d); files left out: %" PRIu64
				". Narrow the pattern, or pack them with tar",
				ARTIFACTS_MAX, h->over_count));
	if (h->over_size)
		note(h, xformat("artifacts are limited to %s; files left out: %" PRIu64 ", starting with %s",
				text_size(limit).s, h->over_size, h->first_over_size));
}

int artifacts_collect(struct files *guest, const char *guest_root, const struct strv *globs,
		      const char *dest_dir, uint64_t limit, uint64_t *count, const struct progress *progress,
		      struct err *e)
{
	AUTO_FREE bool *matched = xalloc(globs->n + 1);
	struct harvest h = {
		.guest = guest,
		.globs = globs,
		.matched = matched,
		.dest = -1,
		.room = limit,
		.progress = progress,
	};
	int r = globs->n ? files_list(guest, guest_root, globs, consider, &h, e) : 0;

	strv_sort(&h.paths);
	if (r == 0 && h.paths.n) {
		r = dir_make(AT_FDCWD, dest_dir, 0700, e);
		h.dest = r < 0 ? r : dir_open(AT_FDCWD, dest_dir, e);
		r = h.dest < 0 ? h.dest : files_fetch(guest, guest_root, &h.paths, keep, &h, e);
		progress_step(progress, NULL, 0, 0);
	}
	if (r == 0)
		note_gaps(&h, limit);
	*count = h.kept;
	fd_drop(&h.dest);
	strv_free(&h.paths);
	free(h.first_over_size);
	return r;
}

static void measure(int top, const char *dir, struct artifacts_size *size)
{
	AUTO_STRV struct strv names = { 0 };

	dir_list(top, *dir ? dir : ".", &names);
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *path = xformat("%s%s%s", dir, *dir ? "/" : "", names.v[i]);
		struct stat st;

		if (fstatat(top, path, &st, AT_SYMLINK_NOFOLLOW) < 0)
			continue;
		size->files += S_ISREG(st.st_mode);
		size->bytes += S_ISDIR(st.st_mode) ? FOLDER_COST : (uint64_t)st.st_size;
		if (S_ISDIR(st.st_mode))
			measure(top, path, size);
	}
}

struct artifacts_size artifacts_measure(const char *dir)
{
	struct artifacts_size size = { 0 };
	struct err ignored;
	AUTO_FD int top = dir_open(AT_FDCWD, dir, &ignored);

	if (top >= 0)
		measure(top, "", &size);
	return size;
}
