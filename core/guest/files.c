/* files.c: the file service's loop, and the requests that only read. */
#include "guest/files.h"

#include <fnmatch.h>

#include "base/text.h"
#include "guest/files_request.h"

/* Whether the glob can cover anything beneath dir. It errs towards yes. */
static bool glob_reaches(const char *glob, const char *dir)
{
	AUTO_STRV struct strv want = { 0 }, have = { 0 };

	strv_split(&want, glob, strlen(glob), '/');
	strv_split(&have, dir, strlen(dir), '/');
	for (size_t w = text_after(glob, "./") ? 1 : 0, h = 0; want.n > 1 && w < want.n && h < have.n;
	     w++, h++) {
		if (text_is(want.v[w], "**"))
			return true;
		if (fnmatch(want.v[w], have.v[h], 0) != 0)
			return false;
	}
	return true;
}

static bool worth_searching(const struct request *q, const char *dir)
{
	if (text_is(path_base(dir), ".git") && !within_git(q->root_path))
		return false;
	for (size_t i = 0; i < q->words.n; i++)
		if (glob_reaches(q->words.v[i], dir))
			return true;
	return false;
}

static int list_folder(struct request *q, const char *dir)
{
	AUTO_FOLDER struct folder folder = { 0 };
	int r = q->root < 0 ? 0 : folder_read(q, q->root, dir, FOLDER_MATCHES, &folder);

	for (size_t i = 0; r == 0 && i < folder.n; i++) {
		const struct node *node = &folder.nodes[i];
		AUTO_FREE char *path = child_path(dir, node->name);

		if (S_ISREG(node->mode) || S_ISLNK(node->mode))
			r = answer_node(q, path, node);
		else if (S_ISDIR(node->mode) && worth_searching(q, path))
			r = list_folder(q, path);
	}
	return r;
}

/* Sends no more than `size` bytes, so that a file that keeps growing does not hold the answer up. */
static int send_body(struct request *q, const char *path, int fd, uint64_t size)
{
	int r = 0;

	while (r == 0 && size) {
		ssize_t n = records_put_chunk(q->stream, fd, size);

		if (n == 0)
			break;
		r = n < 0 ? err_set(&q->e, (int)n, "read %s in the sandbox", path) : answer_wanted(q);
		size -= (uint64_t)n;
	}
	records_end_body(q->stream, r == 0);
	return r;
}

static int send_link(struct request *q, const char *path, const struct node *node)
{
	char target[PATH_MAX];
	ssize_t len = readlinkat(q->root, path, target, sizeof(target));

	if (len < 0)
		return answer_entry(q, ENTRY_GONE, path, node);
	if (answer_node(q, path, node) < 0)
		return q->e.code;
	records_put_body(q->stream, target, (size_t)len);
	return 0;
}

static int fetch_one(struct request *q, const char *path)
{
	/* Opening comes first, as nearly all paths are readable files. A FIFO does not block it. */
	const int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY;
	AUTO_FD int fd = q->root < 0 ? -ENOENT : open_beneath(q->root, path, flags, 0);
	struct node node = { 0 };
	struct stat st;

	if (fd >= 0 && fstat(fd, &st) == 0)
		node = node_from_stat(&st);
	else if (fd != -ENOENT && request_stat(q, q->root, path, &node) < 0)
		return q->e.code;
	if (S_ISLNK(node.mode))
		return send_link(q, path, &node);
	if (!S_ISREG(node.mode))
		return answer_node(q, path, &node);
	if (fd < 0)
		fd = request_open(q, q->root, path, flags);
	if (errno_is_absence(fd))
		return answer_entry(q, ENTRY_GONE, path, &node);
	if (fd < 0)
		return err_set(&q->e, fd, "read %s in the sandbox", path);
	return answer_node(q, path, &node) < 0 ? q->e.code : send_body(q, path, fd, node.size);
}

static int serve_fetch(struct request *q)
{
	for (size_t i = 0; i < q->words.n; i++)
		if (fetch_one(q, q->words.v[i]) < 0)
			return q->e.code;
	return 0;
}

static int read_words(struct request *q)
{
	struct record record;

	while (records_get(q->stream, &record) == 0 && record.type == RECORD_WORD)
		strv_add(&q->words, record.entry.path);
	return record.type == RECORD_END ? 0 : records_break(q->stream, -EBADMSG);
}

static int serve(struct request *q, enum record_type type)
{
	bool only_reads = type == RECORD_LIST || type == RECORD_FETCH || type == RECORD_TREE;

	if (type == RECORD_STORE || type == RECORD_STORE_AS)
		return serve_store(q);
	if ((only_reads || type == RECORD_MARK) && read_words(q) < 0)
		return -EBADMSG;
	if (!only_reads)
		q->root_path = q->service->workspace;
	q->root = open(q->root_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	/* To a reader, a root that is not there is an empty one. */
	if (q->root < 0 && !(only_reads && errno_is_absence(-errno)))
		return err_set(&q->e, -errno, "open %s in the sandbox", q->root_path);
	switch (type) {
	case RECORD_MARK_ALL:
		return serve_mark_all(q);
	case RECORD_MARK:
		return serve_mark(q);
	case RECORD_CHANGES:
		return serve_changes(q);
	case RECORD_LIST:
		return list_folder(q, "");
	case RECORD_TREE:
		return q->root < 0 ? 0 : serve_tree(q);
	case RECORD_FETCH:
		return serve_fetch(q);
	default:
		return records_break(q->stream, -EBADMSG);
	}
}

void files_serve(const struct file_service *service, int fd)
{
	struct records stream;
	struct record record;

	records_open(&stream, fd, -1);
	while (records_get(&stream, &record) == 0) {
		AUTO_FREE char *root = xstrdup(record.entry.path);
		struct request q = { .service = service, .stream = &stream, .root_path = root, .root = -1 };
		const struct files_owner owner = { (uid_t)(record.entry.size >> 32),
						   (gid_t)record.entry.size };
		int r;

		if (record.type == RECORD_CANCEL)
			continue;
		q.owner = record.type == RECORD_STORE_AS ? &owner : NULL;
		q.flushes_seen = stream.flushes;
		r = loans_return(&q, serve(&q, record.type));
		fd_drop(&q.root);
		strv_free(&q.words);
		records_put(&stream, RECORD_VERDICT,
			    &(struct entry){ .size = (uint64_t)-r, .path = r ? q.e.msg : "" });
		records_flush(&stream);
	}
	records_close(&stream);
}
