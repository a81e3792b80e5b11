#include "guest/files_baseline.h"

#include "base/text.h"

enum { SECOND_NS = 1000000000 };

static int rank(char c)
{
	return c == '/' ? 1 : c ? (uint8_t)c + 1 : 0;
}

int walk_order(const char *a, const char *b)
{
	while (*a && *a == *b) {
		a++;
		b++;
	}
	return rank(*a) - rank(*b);
}

struct stamp stamp_of(const struct node *node, uint64_t cover, int64_t since)
{
	if (S_ISDIR(node->mode))
		return (struct stamp){ .mode = node->mode, .cover = cover };
	if (!S_ISREG(node->mode) && !S_ISLNK(node->mode))
		return (struct stamp){ 0 };
	/* Some file systems keep whole seconds only. */
	if (node->ctime % SECOND_NS == 0)
		since -= since % SECOND_NS;
	/* A write sets both times to the current tick, so it shows unless both stand there already. */
	return (struct stamp){
		.inode = node->inode,
		.size = node->size,
		.mtime = node->mtime,
		.ctime = node->ctime,
		.mode = node->mode,
		.racy = node->mtime == node->ctime && node->mtime >= since,
	};
}

int baseline_open(struct baseline *b, const char *file, struct err *e)
{
	*b = (struct baseline){ .file = file, .in = fopen(file, "re") };
	if (!b->in)
		return errno == ENOENT ? 0 : err_set(e, -errno, "read %s in the sandbox", file);
	baseline_next(b);
	return 0;
}

void baseline_next(struct baseline *b)
{
	uint32_t len;

	b->more = false;
	if (fread(&len, sizeof(len), 1, b->in) != 1) {
		b->damaged = ferror(b->in);
		return;
	}
	b->more = len < PATH_MAX && fread(&b->stamp, sizeof(b->stamp), 1, b->in) == 1 &&
		  fread(b->path, len, 1, b->in) == 1;
	b->damaged = !b->more;
	b->path[b->more ? len : 0] = '\0';
}

void baseline_skip(struct baseline *b, const char *dir)
{
	while (b->more && (text_is(b->path, dir) || path_beneath(b->path, dir)))
		baseline_next(b);
}

static int write_failed(const struct baseline *b, struct err *e)
{
	if (errno == ENOSPC || errno == EDQUOT)
		return err_msg(e, -ENOSPC, "the sandbox's disk is full; raise --disk");
	return err_set(e, -errno, "write %s in the sandbox", b->file);
}

int baseline_rewrite(struct baseline *b, struct err *e)
{
	b->new_file = xformat("%s.%d", b->file, getpid());
	b->out = fopen(b->new_file, "we");
	return b->out ? 0 : write_failed(b, e);
}

void baseline_put(struct baseline *b, const char *path, const struct stamp *stamp)
{
	uint32_t len = (uint32_t)strlen(path);

	fwrite(&len, sizeof(len), 1, b->out);
	fwrite(stamp, sizeof(*stamp), 1, b->out);
	fwrite(path, len, 1, b->out);
}

int baseline_close(struct baseline *b, int result, struct err *e)
{
	if (result == 0 && b->damaged)
		result = err_msg(e, -EIO, "the sandbox's record of its files, %s, is damaged", b->file);
	if (b->in)
		fclose(b->in);
	if (b->out) {
		if (result == 0 &&
		    (fflush(b->out) != 0 || ferror(b->out) || rename(b->new_file, b->file) < 0))
			result = write_failed(b, e);
		fclose(b->out);
		if (result < 0)
			unlink(b->new_file);
	}
	free(b->new_file);
	return result;
}

static void carry_stamp(struct stamp *stamp, int upper, const char *path, enum carry how)
{
	struct node node = { 0 };
	struct stat st;

	if (fstatat(upper, path, &st, AT_SYMLINK_NOFOLLOW) == 0)
		node = node_from_stat(&st);
	if (how == CARRY_OUT && (node.inode != stamp->inode || node.ctime != stamp->ctime))
		stamp->racy = true;
	stamp->inode = node.inode;
	stamp->ctime = node.ctime;
}

int baseline_carry(const char *from, const char *to, const char *upper, enum carry how, struct err *e)
{
	AUTO_FD int top = open(upper, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct baseline b;
	int r;

	if (baseline_open(&b, from, e) < 0)
		return e->code;
	b.file = to;
	for (r = baseline_rewrite(&b, e); r == 0 && b.more; baseline_next(&b)) {
		if (how != CARRY_AS_IS && b.stamp.inode)
			carry_stamp(&b.stamp, top, b.path, how);
		baseline_put(&b, b.path, &b.stamp);
	}
	return baseline_close(&b, r, e);
}
