/* cmd_cp.c: wks cp, between the host and a live sandbox. */
#include "base/clock.h"
#include "base/text.h"
#include "cli/landing.h"
#include "cli/live.h"
#include "wire/files.h"

static const uint64_t COPY_MAX = 64ULL << 30;

struct copy {
	struct files *guest;
	enum entry_kind kind; /* of the path that was last looked at */
	struct strv paths;
	int dest;
	const char *rename_to; /* for a single file */
	uint64_t left;
};

/* RUN:PATH has a colon before any slash; ./a:b is a file. */
static const char *path_in_run(const char *word)
{
	const size_t len = strcspn(word, ":/");

	return word[len] == ':' ? word + len + 1 : NULL;
}

static char *without_last_slashes(char *path)
{
	for (size_t len = strlen(path); len > 1 && path[len - 1] == '/'; len--)
		path[len - 1] = '\0';
	return path;
}

static int note_kind(void *ctx, const struct entry *entry, struct err *e)
{
	(void)e;
	((struct copy *)ctx)->kind = entry->kind;
	return 0;
}

static int fetch_named(struct copy *c, const char *path, entry_fn *fn, struct err *e)
{
	AUTO_FREE char *parent = path_parent(path);
	AUTO_STRV struct strv name = { 0 };

	strv_add(&name, path_base(path));
	return files_fetch(c->guest, parent, &name, fn, c, e);
}

static int look(struct copy *c, const char *path, struct err *e)
{
	c->kind = ENTRY_DIR;
	return path_is_plain(path_base(path)) ? fetch_named(c, path, note_kind, e) : 0;
}

static int note_path(void *ctx, const struct entry *entry, struct err *e)
{
	(void)e;
	if (!landing_enters_git(entry->path))
		strv_add(&((struct copy *)ctx)->paths, entry->path);
	return 0;
}

static int land(void *ctx, const struct entry *entry, struct err *e)
{
	struct copy *c = ctx;
	const char *path = c->rename_to ? c->rename_to : entry->path;
	AUTO_BUF struct buf target = { 0 };
	struct landing l;
	uint64_t size = 0;
	int r;

	if (entry->kind != ENTRY_FILE && entry->kind != ENTRY_LINK)
		return 0;
	if (entry->kind == ENTRY_LINK && files_body_to_buf(c->guest, &target, PATH_MAX, e) < 0)
		return e->code;
	r = landing_begin(&l, c->dest, path, entry->mode & S_IXUSR,
			  entry->kind == ENTRY_LINK ? buf_str(&target) : NULL);
	if (r == 0 && entry->kind == ENTRY_FILE)
		r = files_body_to_fd(c->guest, l.fd, c->left, &size, e);
	c->left -= size;
	r = landing_end(&l, r);
	return r < 0 ? err_set(e, r, "write %s", path) : 0;
}

static int copy_out(struct copy *c, const char *from, const char *to, struct err *e)
{
	AUTO_FREE char *target = NULL, *folder = NULL;
	AUTO_STRV struct strv all = { 0 };
	AUTO_FD int dest = -1;
	struct stat st;

	if (look(c, from, e) < 0)
		return e->code;
	if (c->kind == ENTRY_GONE)
		return err_msg(e, -ENOENT, "the sandbox has no %s", from);
	if ((stat(to, &st) == 0 && S_ISDIR(st.st_mode)) || text_ends(to, "/"))
		target = xformat("%s/%s", to, path_is_plain(path_base(from)) ? path_base(from) : ".");
	else
		target = xstrdup(to);
	folder = c->kind == ENTRY_DIR ? xstrdup(target) : path_parent(target);
	c->dest = dest = dir_make(AT_FDCWD, folder, 0777, e) < 0 ? e->code : dir_open(AT_FDCWD, folder, e);
	if (dest < 0)
		return dest;
	if (c->kind != ENTRY_DIR) {
		c->rename_to = path_base(target);
		return fetch_named(c, from, land, e);
	}
	strv_add(&all, "*");
	return files_list(c->guest, from, &all, note_path, c, e) < 0
		       ? e->code
		       : files_fetch(c->guest, from, &c->paths, land, c, e);
}

/* What the user names is followed if it is a symlink; what lies beneath it is not. */
static int send_tree(struct files *guest, const char *from, const char *as, bool named, struct err *e)
{
	struct entry entry = { .path = as, .mtime = clock_now() };
	AUTO_STRV struct strv names = { 0 };
	AUTO_FD int fd = -1;
	char target[PATH_MAX];
	struct stat st;
	ssize_t len;

	if (fstatat(AT_FDCWD, from, &st, named ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
		return err_set(e, -errno, "read %s", from);
	entry.mode = st.st_mode & 0777;
	entry.size = (uint64_t)st.st_size;
	entry.kind = S_ISLNK(st.st_mode) ? ENTRY_LINK : S_ISDIR(st.st_mode) ? ENTRY_DIR : ENTRY_FILE;
	if (S_ISLNK(st.st_mode)) {
		len = readlink(from, target, sizeof(target));
		return len < 0 ? err_set(e, -errno, "read %s", from)
			       : files_store_data(guest, &entry, target, (size_t)len, e);
	}
	if (!S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode))
		return named ? err_msg(e, -EINVAL, "%s is neither a file nor a folder", from) : 0;
	fd = open(from, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return err_set(e, -errno, "read %s", from);
	if (S_ISREG(st.st_mode))
		return files_store_fd(guest, &entry, fd, e);
	dir_list(fd, ".", &names);
	if (files_store_data(guest, &entry, NULL, 0, e) < 0)
		return e->code;
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *child = xformat("%s/%s", from, names.v[i]),
			       *child_as = xformat("%s/%s", as, names.v[i]);

		if (send_tree(guest, child, child_as, false, e) < 0)
			return e->code;
	}
	return 0;
}

static int copy_in(struct copy *c, const char *from, const char *to, struct err *e)
{
	AUTO_FREE char *real = realpath(from, NULL), *source = without_last_slashes(xstrdup(from)),
		       *root = NULL;
	const char *name;

	if (!real)
		return err_set(e, -errno, "read %s", from);
	if (look(c, to, e) < 0)
		return e->code;
	name = c->kind != ENTRY_DIR ? path_base(to)
				    : path_base(path_is_plain(path_base(source)) ? source : real);
	root = c->kind == ENTRY_DIR ? xstrdup(to) : path_parent(to);
	if (files_store_begin(c->guest, root, e) < 0 || send_tree(c->guest, from, name, true, e) < 0)
		return e->code;
	return files_store_end(c->guest, e);
}

static int run_cp(const struct args *args, struct err *e)
{
	const char *from = args->words.v[0], *to = args->words.v[1];
	const char *named = path_in_run(from) ? from : to, *inside = path_in_run(named);
	AUTO_MESSAGE struct message answer = { 0 };
	AUTO_FREE char *word = NULL, *path = NULL;
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	struct copy c = { .left = COPY_MAX };
	int r;

	if (!inside || (path_in_run(from) && path_in_run(to)))
		return args_refuse(
			args,
			"exactly one of the two is a sandbox's file, written RUN:PATH as in last:out.txt");
	word = xstrndup(named, (size_t)(inside - named - 1));
	if (open_run(*word ? word : NULL, &store, &run, e) < 0 || run_wake(args, store, &run, e) < 0 ||
	    run_order(&run, "files", NULL, &answer, e) < 0)
		return e->code;
	if (!answer.fd_count)
		return err_msg(e, -EPROTO, "run %s gave no way to its files", run.id);
	path = without_last_slashes(
		*inside == '/' ? xstrdup(inside)
			       : xformat("%s/%s", json_get_text(answer.json, "workspace"), inside));
	c.guest = files_new(fd_take(&answer.fds[0]));
	r = named == from ? copy_out(&c, path, to, e) : copy_in(&c, from, path, e);
	files_free(c.guest);
	strv_free(&c.paths);
	return r;
}

const struct command cmd_cp = {
	.name = "cp",
	.usage = "SRC DST",
	.summary = "Copy a file or folder to or from a sandbox, as RUN:PATH",
	.min_words = 2,
	.max_words = 2,
	.run = run_cp,
};
