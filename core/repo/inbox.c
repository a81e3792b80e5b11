#include "repo/inbox.h"

#include <stdio.h>

#include "base/fs.h"
#include "base/text.h"
#include "sandbox/scratch.h"

/* A repository may be shared between users. `git prune` knows the prefix. */
static char *inbox_path(const char *common_dir)
{
	return xformat("%s/objects/tmp_wks-%u", common_dir, geteuid());
}

/* A pack counts as there once its index is, so those go last. */
static int move_folder(int from, int to, const char *folder)
{
	AUTO_STRV struct strv names = { 0 };
	int r;

	if (!file_exists(to, folder) && renameat(from, folder, to, folder) == 0)
		return 0;
	r = dir_list(from, folder, &names);
	for (int indexes = 0; indexes < 2; indexes++)
		for (size_t i = 0; r == 0 && i < names.n; i++) {
			AUTO_FREE char *path = xformat("%s/%s", folder, names.v[i]);

			if (text_ends(path, ".idx") == indexes && !file_exists(to, path) &&
			    renameat(from, path, to, path) < 0)
				r = -errno;
		}
	return r;
}

static int deliver(const struct scratch *work, const char *common_dir, struct err *e)
{
	AUTO_FREE char *objects = xformat("%s/objects", common_dir);
	AUTO_FD int to = dir_open(AT_FDCWD, objects, e);
	AUTO_STRV struct strv folders = { 0 };
	int r = to < 0 ? to : dir_list(work->lock, ".", &folders);

	for (size_t i = 0; r == 0 && i < folders.n; i++)
		if (!text_is(folders.v[i], "info"))
			r = move_folder(work->lock, to, folders.v[i]);
	return r < 0 ? err_set(e, r, "add objects to %s", objects) : 0;
}

static int receive_in(const char *inbox, const struct git *git, const char *common_dir,
		      const char *const *args, struct err *e)
{
	static const char borrowed[] = "../..\n";
	AUTO_SCRATCH struct scratch work = { 0 };
	AUTO_FREE char *variable = NULL;
	AUTO_BUF struct buf out = { 0 };
	const char *env[2] = { NULL };
	struct git diverted = *git;

	if (scratch_new_in(&work, inbox, e) < 0 || dir_make(work.lock, "info", 0700, e) < 0 ||
	    file_replace(work.lock, "info/alternates", borrowed, sizeof(borrowed) - 1, 0600, e) < 0)
		return err_wrap(e, "cannot write to %s", common_dir);
	variable = xformat("GIT_OBJECT_DIRECTORY=%s", work.path);
	env[0] = variable;
	diverted.env = env;
	if (git_check(&diverted, args, NULL, &out, e) < 0)
		return err_wrap(e, "cannot write to %s", common_dir);
	return deliver(&work, common_dir, e);
}

int inbox_receive(const struct git *git, const char *common_dir, const char *const *args, struct err *e)
{
	AUTO_FREE char *inbox = inbox_path(common_dir);
	AUTO_BUF struct buf out = { 0 };
	const int r = receive_in(inbox, git, common_dir, args, e);

	rmdir(inbox);
	/* The packs may have been moved to another disk. */
	if (r == -EXDEV && lseek(git->in, 0, SEEK_SET) == 0)
		return git_check(git, args, NULL, &out, e);
	return r;
}

void inbox_sweep(const char *common_dir)
{
	AUTO_FREE char *inbox = inbox_path(common_dir);

	scratch_sweep_in(inbox);
	rmdir(inbox);
}
