/* cmd_artifacts.c: lists the files that a run kept, or copies them out. */
#include <stdio.h>

#include "base/fs.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/landing.h"

enum { CLASHES_NAMED = 10, COMPARE_CHUNK = 32 * 1024 };

static int find_files(int top, const char *dir, struct strv *paths, struct err *e)
{
	AUTO_STRV struct strv names = { 0 };
	int r = dir_list(top, *dir ? dir : ".", &names);

	if (r < 0)
		return err_set(e, r, "read the artifacts in '%s'", dir);
	for (size_t i = 0; r == 0 && i < names.n; i++) {
		AUTO_FREE char *path = xformat("%s%s%s", dir, *dir ? "/" : "", names.v[i]);
		struct stat st;

		if (fstatat(top, path, &st, AT_SYMLINK_NOFOLLOW) < 0)
			r = err_set(e, -errno, "read the artifact %s", path);
		else if (S_ISDIR(st.st_mode))
			r = find_files(top, path, paths, e);
		else if (S_ISREG(st.st_mode))
			strv_own(paths, TAKE(path));
	}
	return r;
}

static bool same_content(int kept, int dest, const char *path)
{
	AUTO_FD int a = open_beneath(kept, path, O_RDONLY, 0),
		    b = open_beneath(dest, path, O_RDONLY | O_NONBLOCK, 0);
	char ours[COMPARE_CHUNK], theirs[COMPARE_CHUNK];
	ssize_t n;

	if (a < 0 || b < 0)
		return false;
	while ((n = fd_read_some(a, ours, sizeof(ours))) > 0)
		if (fd_read_exact(b, theirs, (size_t)n) < 0 || memcmp(ours, theirs, (size_t)n) != 0)
			return false;
	return n == 0 && fd_read_some(b, theirs, 1) == 0;
}

enum verdict { TO_COPY, ALREADY_THERE, DIFFERS };

static int judge(int kept, int dest, const char *path, struct err *e)
{
	AUTO_FD int fd = open_beneath(dest, path, O_PATH | O_NOFOLLOW, 0);
	struct stat st;

	if (landing_enters_git(path))
		return err_msg(e, -EPERM,
			       "the artifact %s would land in a .git folder, which wks never writes to",
			       path);
	if (fd == -ENOENT)
		return TO_COPY;
	if (fd == -ELOOP || fd == -ENOTDIR)
		return err_msg(e, fd, "a %s is in the way of %s; name another folder",
			       fd == -ELOOP ? "symlink" : "file", path);
	if (fd < 0 || fstat(fd, &st) < 0)
		return err_set(e, fd < 0 ? fd : -errno, "look at %s", path);
	if (S_ISDIR(st.st_mode))
		return err_msg(e, -EISDIR, "a folder is in the way of %s; name another folder", path);
	return S_ISREG(st.st_mode) && same_content(kept, dest, path) ? ALREADY_THERE : DIFFERS;
}

static int copy_one(int kept, int dest, const char *path)
{
	AUTO_FD int from = open_beneath(kept, path, O_RDONLY, 0);
	struct landing l;
	struct stat st;
	int r;

	if (from < 0)
		return from;
	if (fstat(from, &st) < 0)
		return -errno;
	r = landing_begin(&l, dest, path, st.st_mode & S_IXUSR, NULL);
	return landing_end(&l, r < 0 ? r : fd_copy(from, l.fd));
}

static int copy_all(int kept, const struct strv *paths, const char *dir, bool force, struct err *e)
{
	AUTO_STRV struct strv wanted = { 0 };
	AUTO_FD int dest = dir_make(AT_FDCWD, dir, 0777, e) < 0 ? e->code : dir_open(AT_FDCWD, dir, e);
	size_t clashes = 0;

	if (dest < 0)
		return dest;
	for (size_t i = 0; i < paths->n; i++) {
		int verdict = judge(kept, dest, paths->v[i], e);

		if (verdict < 0)
			return err_wrap(e, "nothing was copied to %s", dir);
		if (verdict == DIFFERS && !force && clashes++ < CLASHES_NAMED)
			say("%s/%s exists and differs", dir, paths->v[i]);
		if (verdict != ALREADY_THERE)
			strv_add(&wanted, paths->v[i]);
	}
	if (clashes)
		return err_msg(
			e, -EEXIST,
			"nothing was copied: %zu %s be overwritten; add --force, or name another folder",
			clashes, clashes == 1 ? "file would" : "files would");
	for (size_t i = 0; i < wanted.n; i++) {
		int r = copy_one(kept, dest, wanted.v[i]);

		if (r < 0)
			return err_set(e, r, "write %s/%s", dir, wanted.v[i]);
	}
	if (wanted.n == paths->n)
		say("copied %zu %s to %s", wanted.n, wanted.n == 1 ? "file" : "files", dir);
	else
		say("copied %zu of %zu to %s; the rest were there already", wanted.n, paths->n, dir);
	return 0;
}

static void print_list(int kept, const struct strv *paths, bool as_json)
{
	AUTO_JSON struct json_object *list = json_object_new_array();

	for (size_t i = 0; i < paths->n; i++) {
		AUTO_FREE char *shown = text_shown(paths->v[i]);
		struct json_object *item;
		struct stat st;

		if (fstatat(kept, paths->v[i], &st, AT_SYMLINK_NOFOLLOW) < 0)
			continue;
		if (!as_json) {
			printf("%9s  %s\n", text_size((uint64_t)st.st_size).s, shown);
			continue;
		}
		item = json_object_new_object();
		json_set_text(item, "path", paths->v[i]);
		json_set_int(item, "size", st.st_size);
		json_set_bool(item, "executable", st.st_mode & 0100);
		json_object_array_add(list, item);
	}
	if (as_json)
		print_json(list);
}

static int serve(const struct args *args, const struct run *run, const char *dir, struct err *e)
{
	AUTO_FREE char *place = run_path(run->id, "artifacts");
	AUTO_FD int kept = dir_open(AT_FDCWD, place, e);
	AUTO_STRV struct strv paths = { 0 };

	if (kept != -ENOENT && (kept < 0 || find_files(kept, "", &paths, e) < 0))
		return e->code;
	if (!paths.n) {
		err_msg(e, -ENOENT,
			run->state == RUN_RUNNING
				? "run %s is still going; artifacts are kept when it ends"
				: "run %s kept no artifacts; name them with: wks run --artifact GLOB",
			run->id);
		if (dir)
			return e->code;
		say("%s", e->msg);
	}
	if (dir && copy_all(kept, &paths, dir, args_has(args, "force"), e) < 0)
		return e->code;
	if (!dir || args_has(args, "json"))
		print_list(kept, &paths, args_has(args, "json"));
	return 0;
}

static int run_artifacts(const struct args *args, struct err *e)
{
	const char *word = args->words.n ? args->words.v[0] : NULL;
	const char *dir = args->words.n > 1 ? args->words.v[1] : NULL;
	struct store *store = NULL;
	struct run run = { 0 };
	int r;

	/* A lone word that can only be a path is the folder. */
	if (word && !dir && (strchr(word, '/') || text_is(word, ".") || text_is(word, "..")))
		dir = TAKE(word);
	if (dir && !*dir)
		return args_refuse(args, "the folder's name is empty");
	r = open_run(word, &store, &run, e);
	if (r < 0 && word && !dir && file_exists(AT_FDCWD, word))
		return err_msg(e, r, "%s; to copy into that folder, type: wks artifacts last %s", e->msg,
			       word);
	if (r < 0)
		return r;
	store_close(store);
	r = serve(args, &run, dir, e);
	run_free(&run);
	return r;
}

const struct command cmd_artifacts = {
	.name = "artifacts",
	.usage = "[RUN] [DIR]",
	.summary = "List the files that a run kept, or copy them into DIR",
	.flags = (const struct flag[]){ { "force", 'f', NULL, "Overwrite files in DIR that differ" },
					{ "json", 0, NULL, "Print the list as JSON" },
					{ 0 } },
	.max_words = 2,
	.run = run_artifacts,
};
