#include "guest/files_request.h"

#include <sys/xattr.h>

#include "base/clock.h"
#include "base/text.h"

enum { TICKS_PER_SIGN_OF_LIFE = 8192 };

struct loan {
	struct loan *earlier;
	char *path;
	mode_t mode, lent_mode;
};

struct node node_from_stat(const struct stat *st)
{
	return (struct node){
		.mode = st->st_mode,
		.inode = st->st_ino,
		.size = (uint64_t)st->st_size,
		.mtime = timespec_ns(st->st_mtim),
		.ctime = timespec_ns(st->st_ctim),
	};
}

bool within_git(const char *path)
{
	return text_is(path_base(path), ".git") || text_after(path, ".git/") || strstr(path, "/.git/");
}

bool path_beneath(const char *path, const char *dir)
{
	const char *rest = text_after(path, dir);

	return rest && *rest == '/';
}

char *child_path(const char *dir, const char *name)
{
	AUTO_BUF struct buf path = { 0 };

	buf_puts(&path, dir);
	if (*dir)
		buf_putc(&path, '/');
	buf_puts(&path, name);
	return buf_take(&path);
}

/* False when nothing can lie beneath path. */
static bool lend(struct request *q, const char *path)
{
	struct stat st;
	mode_t wanted;

	if (fstatat(q->root, path, &st, AT_SYMLINK_NOFOLLOW) < 0 || S_ISLNK(st.st_mode))
		return false;
	wanted = st.st_mode | (S_ISDIR(st.st_mode) ? 0700 : 0400);
	if (wanted != st.st_mode && fchmodat(q->root, path, wanted & 07777, 0) == 0) {
		struct loan *loan = xalloc(sizeof(*loan));

		*loan = (struct loan){ q->loans, xstrdup(path), st.st_mode, wanted };
		q->loans = loan;
	}
	return S_ISDIR(st.st_mode);
}

void loan_take(struct request *q, const char *path)
{
	AUTO_FREE char *part = xstrdup(path);

	lend(q, ".");
	for (char *slash = strchr(part, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		if (!lend(q, part))
			return;
		*slash = '/';
	}
	lend(q, part);
}

int loans_return(struct request *q, int result)
{
	while (q->loans) {
		struct loan *loan = q->loans;
		struct stat st;

		if (fstatat(q->root, loan->path, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
		    st.st_mode == loan->lent_mode &&
		    fchmodat(q->root, loan->path, loan->mode & 07777, 0) < 0 && errno != ENOENT &&
		    result == 0)
			result = err_set(&q->e, -errno, "restore the mode of %s in the sandbox", loan->path);
		q->loans = loan->earlier;
		free(loan->path);
		free(loan);
	}
	return result;
}

int request_open(struct request *q, int top, const char *path, int flags)
{
	int fd = open_beneath(top, *path ? path : ".", flags, 0);

	if (fd != -EACCES)
		return fd;
	loan_take(q, path);
	return open_beneath(top, *path ? path : ".", flags, 0);
}

int request_stat(struct request *q, int top, const char *path, struct node *out)
{
	AUTO_FD int fd = open_beneath(top, path, O_PATH | O_NOFOLLOW, 0);
	struct stat st;

	*out = (struct node){ 0 };
	if (fd == -EACCES) {
		AUTO_FREE char *parent = path_parent(path);

		loan_take(q, parent);
		fd = open_beneath(top, path, O_PATH | O_NOFOLLOW, 0);
	}
	if (errno_is_absence(fd))
		return 0;
	if (fd < 0 || fstat(fd, &st) < 0)
		return err_set(&q->e, fd < 0 ? fd : -errno, "look at %s in the sandbox", path);
	*out = node_from_stat(&st);
	return 0;
}

uint64_t folder_cover(int fd)
{
	static const char *const marks[] = { "trusted.overlay.opaque", "user.overlay.opaque",
					     "trusted.overlay.redirect", "user.overlay.redirect" };
	char names[1024], value[PATH_MAX];
	ssize_t names_len = flistxattr(fd, names, sizeof(names));
	uint64_t hash = 0;

	if (names_len < 0 && errno != ERANGE)
		return 0;
	for (size_t i = 0; i < COUNT(marks); i++) {
		ssize_t len;

		if (names_len >= 0 && !memmem(names, (size_t)names_len, marks[i], strlen(marks[i])))
			continue;
		len = fgetxattr(fd, marks[i], value, sizeof(value));
		/* An opaque mark of "x" only says that the folder may hold whiteouts. */
		if (len <= 0 || (text_ends(marks[i], "opaque") && value[0] != 'y'))
			continue;
		hash += i + 1;
		for (ssize_t at = 0; at < len; at++)
			hash = (hash ^ (uint8_t)value[at]) * 0x100000001b3;
	}
	return hash;
}

static bool is_match(const struct request *q, const char *dir, const char *name)
{
	AUTO_FREE char *path = child_path(dir, name);

	return globs_cover(&q->words, path);
}

static int folder_add(struct request *q, int fd, const char *path, const struct dirent64 *d,
		      enum folder_detail detail, struct folder *out)
{
	bool unwanted = detail == FOLDER_MATCHES && d->d_type != DT_DIR && !is_match(q, path, d->d_name);
	struct stat st;

	if (unwanted && d->d_type != DT_UNKNOWN)
		return 0;
	if (fstatat(fd, d->d_name, &st, AT_SYMLINK_NOFOLLOW) < 0) {
		if (errno == EACCES)
			loan_take(q, path);
		if (fstatat(fd, d->d_name, &st, AT_SYMLINK_NOFOLLOW) < 0)
			return errno == ENOENT ? 0 : err_set(&q->e, -errno, "look at %s/%s", path, d->d_name);
	}
	if (unwanted && !S_ISDIR(st.st_mode))
		return 0;
	if (out->n == out->cap) {
		out->cap = out->cap * 2 + 8;
		out->nodes = xresize(out->nodes, out->cap, sizeof(*out->nodes));
	}
	out->nodes[out->n] = node_from_stat(&st);
	out->nodes[out->n++].name = xstrdup(d->d_name);
	return 0;
}

static int by_name(const void *a, const void *b)
{
	return strcmp(((const struct node *)a)->name, ((const struct node *)b)->name);
}

int folder_read(struct request *q, int top, const char *path, enum folder_detail detail, struct folder *out)
{
	enum { BATCH = 32 * 1024 };
	AUTO_FD int fd = request_open(q, top, path, O_RDONLY | O_DIRECTORY);
	AUTO_FREE char *batch = xresize(NULL, BATCH, 1);
	size_t path_len = strlen(path);
	ssize_t len;

	if (fd < 0)
		return errno_is_absence(fd) ? 0 : err_set(&q->e, fd, "open the sandbox's folder %s", path);
	if (detail == FOLDER_WITH_COVER)
		out->cover = folder_cover(fd);
	while ((len = getdents64(fd, batch, BATCH)) > 0) {
		for (ssize_t at = 0; at < len;) {
			const struct dirent64 *d = (const void *)(batch + at);

			at += d->d_reclen;
			if (text_is(d->d_name, ".") || text_is(d->d_name, "..") ||
			    path_len + 1 + strlen(d->d_name) >= PATH_MAX)
				continue;
			if (answer_go_on(q) < 0 || folder_add(q, fd, path, d, detail, out) < 0)
				return q->e.code;
		}
	}
	if (len < 0 && errno != ENOENT)
		return err_set(&q->e, -errno, "read the sandbox's folder %s", path);
	if (out->n > 1)
		qsort(out->nodes, out->n, sizeof(*out->nodes), by_name);
	return 0;
}

void folder_free(struct folder *folder)
{
	for (size_t i = 0; i < folder->n; i++)
		free(folder->nodes[i].name);
	free(folder->nodes);
	*folder = (struct folder){ 0 };
}

int answer_wanted(struct request *q)
{
	struct records *s = q->stream;
	bool flushed = s->flushes != q->flushes_seen;

	q->flushes_seen = s->flushes;
	/* In the middle of an answer, the host sends nothing but a cancel. */
	if (s->broken || (flushed && records_waiting(s)))
		return err_msg(&q->e, -ECANCELED, "the request was cancelled");
	return 0;
}

int answer_go_on(struct request *q)
{
	if (++q->ticks % TICKS_PER_SIGN_OF_LIFE == 0) {
		records_put_text(q->stream, RECORD_BUSY, "");
		records_flush(q->stream);
	}
	return answer_wanted(q);
}

int answer_entry(struct request *q, enum entry_kind kind, const char *path, const struct node *node)
{
	struct entry entry = { .kind = kind, .path = path };

	if (answer_go_on(q) < 0)
		return q->e.code;
	if (kind != ENTRY_GONE) {
		entry.mode = node->mode;
		entry.mtime = node->mtime;
		entry.size = S_ISDIR(node->mode) ? 0 : node->size;
	}
	records_put(q->stream, RECORD_ENTRY, &entry);
	return 0;
}

int answer_node(struct request *q, const char *path, const struct node *node)
{
	if (S_ISREG(node->mode))
		return answer_entry(q, ENTRY_FILE, path, node);
	if (S_ISLNK(node->mode))
		return answer_entry(q, ENTRY_LINK, path, node);
	return answer_entry(q, S_ISDIR(node->mode) ? ENTRY_DIR : ENTRY_GONE, path, node);
}
