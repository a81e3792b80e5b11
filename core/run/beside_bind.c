#include "run/beside_bind.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "repo/sources.h"

/* An item is a letter for its kind, a stamp of fixed width, and its path from the target's parent. */
enum { STAMP_LEN = 17, RECENT_NS = 20 * 1000 * 1000 };

struct survey {
	const struct bind *bind;
	const char *parent; /* of the target */
	char *source; /* with no symlink in it */
	char *link; /* where the target leads, if it is no copy */
	struct strv items; /* parents first */
	uint64_t bytes;
	int64_t now;
	struct err *e;
};

static uint64_t stamp_of(const struct survey *s, const struct stat *st)
{
	const int64_t changed = timespec_ns(st->st_ctim);
	const uint64_t facts[] = { st->st_ino, (uint64_t)st->st_size, (uint64_t)changed };
	uint64_t stamp = st->st_mode;

	for (size_t i = 0; !S_ISDIR(st->st_mode) && i < COUNT(facts); i++)
		stamp = (stamp ^ stamp >> 29 ^ facts[i]) * 0x100000001b3;
	/* It may change again and keep its times. */
	return !S_ISDIR(st->st_mode) && llabs(s->now - changed) < RECENT_NS ? (uint64_t)s->now : stamp;
}

static int survey_path(struct survey *s, int dir, const char *name, const char *path, int depth)
{
	AUTO_FREE char *inside = xformat("%s/%s", s->parent, path);
	AUTO_STRV struct strv names = { 0 };
	AUTO_FD int fd = -1;
	struct stat st;

	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0 || strv_has(s->bind->taken, inside) ||
	    !(S_ISREG(st.st_mode) || S_ISDIR(st.st_mode) || S_ISLNK(st.st_mode)))
		return 0;
	s->bytes += S_ISREG(st.st_mode) ? (uint64_t)st.st_size : 0;
	if (s->bytes > BIND_BYTES_MAX || s->items.n >= BIND_FILES_MAX || depth > BIND_DEPTH_MAX)
		return err_msg(
			s->e, -EFBIG,
			"it passes the limit of %s, %d files or %d levels; mount less, or make it a volume",
			text_size(BIND_BYTES_MAX).s, BIND_FILES_MAX, BIND_DEPTH_MAX);
	strv_addf(&s->items, "%c%016llx%s", S_ISDIR(st.st_mode) ? 'd' : 'f',
		  (unsigned long long)stamp_of(s, &st), path);
	if (!S_ISDIR(st.st_mode))
		return 0;
	fd = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd >= 0)
		dir_list(fd, ".", &names);
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *child = xformat("%s/%s", path, names.v[i]);

		if (survey_path(s, fd, names.v[i], child, depth + 1) < 0)
			return s->e->code;
	}
	return 0;
}

static void note(const struct beside *b, const struct bind *bind, const char *why)
{
	AUTO_FREE char *text =
		xformat("the mount of %s at %s is left out: %s", bind->source, bind->target, why);
	AUTO_FREE char *shown = text_shown(text);

	if (!bind->quiet)
		progress_note(b->progress, shown);
}

static const char *objection(const struct beside *b, const struct survey *s)
{
	const char *target = s->bind->target;
	struct stat st;

	if (*target != '/' || !path_is_plain(target + 1))
		return "its target is not a plain absolute path";
	for (const char *const *own = ARGV("/proc", "/sys", "/dev", "/run/wks"); *own; own++)
		if (path_within(target, *own))
			return "the sandbox has its own";
	if (!s->source || stat(s->source, &st) < 0)
		return "there is no such file on this host";
	if (!text_is(s->source, s->bind->source))
		return "a symlink has led it elsewhere since you allowed it";
	if (!S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode))
		return "a socket or device cannot be copied";
	if (access(s->source, R_OK) < 0)
		return "you may not read it";
	if (strv_has(s->bind->taken, target) && !text_is(s->source, b->root))
		return "a repo is there";
	return NULL;
}

static int survey(const struct beside *b, const struct site *site, struct survey *s)
{
	const char *target = s->bind->target, *why = objection(b, s), *in_repo;

	if (why) {
		note(b, s->bind, why);
		return 0;
	}
	in_repo = path_within(s->source, b->root);
	if (!in_repo || (*in_repo && !sources_reach(site->mirror, in_repo)))
		return survey_path(s, AT_FDCWD, s->source, path_base(target), 0);
	s->link = *in_repo ? xformat("%s/%s", b->workspace, in_repo) : xstrdup(b->workspace);
	if (!path_within(s->link, target))
		strv_addf(&s->items, "l%016d%s", 0, path_base(target));
	else if (!text_is(s->link, target))
		note(b, s->bind, "it would hide its own source");
	return 0;
}

static int send_item(const struct survey *s, const char *item, struct files *guest, struct err *e)
{
	const char *path = item + STAMP_LEN;
	AUTO_FREE char *from = xformat("%s%s", s->source, path + strcspn(path, "/"));
	struct entry entry = { .kind = ENTRY_LINK, .mode = 0777, .mtime = s->now, .path = path };
	char body[PATH_MAX];
	AUTO_FD int fd = -1;
	struct stat st;
	ssize_t len;

	if (s->link)
		return files_store_data(guest, &entry, s->link, strlen(s->link), e);
	len = readlink(from, body, sizeof(body));
	if (len >= 0)
		return files_store_data(guest, &entry, body, (size_t)len, e);
	fd = open(from, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	/* What the user cannot read, a container of theirs could not either. */
	if (fd < 0 || fstat(fd, &st) < 0 || !(S_ISREG(st.st_mode) || S_ISDIR(st.st_mode)))
		return 0;
	entry = (struct entry){ S_ISDIR(st.st_mode) ? ENTRY_DIR : ENTRY_FILE, st.st_mode & 0777,
				timespec_ns(st.st_mtim), (uint64_t)st.st_size, path };
	return files_store_fd(guest, &entry, fd, e);
}

static int send_difference(const struct survey *s, const struct strv *held, struct files *guest,
			   struct err *e)
{
	AUTO_STRV struct strv paths = { 0 };
	bool removed = false;

	for (size_t i = 0; i < s->items.n; i++)
		strv_add(&paths, s->items.v[i] + STAMP_LEN);
	strv_sort(&paths);
	for (size_t i = 0; i < held->n; i++) {
		const struct entry gone = { .kind = ENTRY_GONE, .path = held->v[i] + STAMP_LEN };

		if (strlen(held->v[i]) <= STAMP_LEN || strv_sorted_has(&paths, gone.path))
			continue;
		removed = true;
		if (files_store_data(guest, &gone, NULL, 0, e) < 0)
			return e->code;
	}
	/* A removal takes along the folders that it leaves empty. */
	for (size_t i = 0; i < s->items.n; i++)
		if ((!strv_sorted_has(held, s->items.v[i]) || (removed && *s->items.v[i] == 'd')) &&
		    send_item(s, s->items.v[i], guest, e) < 0)
			return e->code;
	return 0;
}

static bool is_held(const struct strv *items, const struct strv *held)
{
	for (size_t i = 0; i < items->n; i++)
		if (!strv_sorted_has(held, items->v[i]))
			return false;
	return items->n == held->n;
}

int bind_sync(const struct beside *b, const struct bind *bind, struct site *site, struct strv *held,
	      struct err *e)
{
	AUTO_FREE char *parent =
		xstrndup(bind->target, strlen(bind->target) - strlen(path_base(bind->target)));
	const char *in_workspace = path_within(bind->target, b->workspace);
	struct survey s = { bind, parent, realpath(bind->source, NULL), .now = clock_now(), .e = e };
	int r;

	if (*parent)
		parent[strlen(parent) - 1] = '\0';
	r = survey(b, site, &s);
	/* The repo's own file may have been sent over the copy since. */
	if (r == 0 && s.items.n && in_workspace && sources_reach(site->mirror, in_workspace))
		for (size_t i = 0; i < held->n; i++)
			held->v[i][0] = '?';
	if (r == 0 && s.items.n && in_workspace && !strv_has(&site->copies, in_workspace))
		strv_add(&site->copies, in_workspace);
	if (r == 0 && !is_held(&s.items, held)) {
		r = files_store_begin_as(site->files, *parent ? parent : "/", bind->owner, e);
		if (r == 0)
			r = files_store_finish(site->files, send_difference(&s, held, site->files, e), e);
		strv_free(held);
		strv_add_all(held, strv_items(&s.items));
		strv_sort(held);
	}
	strv_free(&s.items);
	free(s.source);
	free(s.link);
	return r < 0 ? err_wrap(e, "cannot copy the mount %s", bind->source) : 0;
}
